//! The `bayplan` program. Results go to standard output, and notes and errors to standard error.
//!
//! It is a library so that the Python package can hold it too. That API is internal to bayplan, and
//! may change in any release.

mod arguments;
mod commands;
mod display;
mod image_flags;
mod input_shapes;
mod inputs;
mod made_up;
mod output_files;
mod profile;
mod summary;
mod text_flags;
mod tile_flags;
mod trace_flag;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser};

/// Compiles and runs ONNX models in planned memory.
#[derive(Parser)]
#[command(name = "bayplan", version)]
enum Command {
    /// Run a model, and print or save its outputs
    Run(commands::run::Arguments),
    /// Go on from a prompt with a language model
    Generate(commands::generate::Arguments),
    /// Talk with a language model
    Chat(commands::chat::Arguments),
    /// Time a model
    Bench(commands::bench::Arguments),
    /// Show where every byte of a run lives
    Plan(commands::plan::Arguments),
    /// Describe a model, and say whether it compiles
    Inspect(commands::inspect::Arguments),
    /// Run folders in ONNX's test layout, and compare the outputs
    Test(commands::test::Arguments),
    /// Stream a .npy file that is too large for memory through a model, without seams
    Tile(commands::tile::Arguments),
    /// List the GPU adapters that `--target gpu` can use
    Devices(commands::devices::Arguments),
    /// Find the fastest tiles for a model on a GPU, and keep them in the cache
    #[cfg(feature = "gpu")]
    Tune(commands::tune::Arguments),
    /// Compile for Tensil's FPGA accelerator, and emulate it, with the flags of `tensil`
    #[command(subcommand)]
    Tcu(commands::tcu::Command),
    /// Print a script with which a shell completes this program's arguments
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Takes the arguments with the program's name first, and returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let out: &mut dyn Write = &mut io::stdout().lock();
    let outcome = match Command::parse_from(arguments) {
        Command::Run(arguments) => arguments.execute(out),
        Command::Generate(arguments) => arguments.execute(out),
        Command::Chat(arguments) => arguments.execute(out),
        Command::Bench(arguments) => arguments.execute(out),
        Command::Plan(arguments) => arguments.execute(out),
        Command::Inspect(arguments) => arguments.execute(out),
        Command::Test(arguments) => arguments.execute(out),
        Command::Tile(arguments) => arguments.execute(),
        Command::Devices(arguments) => arguments.execute(out),
        #[cfg(feature = "gpu")]
        Command::Tune(arguments) => arguments.execute(out),
        Command::Tcu(command) => command.execute(out),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "bayplan", &mut script);
            out.write_all(&script).map_err(Into::into)
        }
    };
    let Err(error) = outcome.and(out.flush().map_err(Into::into)) else { return 0 };
    // A reader such as `head` that has seen enough needs no message.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        eprintln!("error: {}", display::lines(&format!("{error:#}")));
    }
    1
}

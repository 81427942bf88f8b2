//! The `bayplan` program. Results go to standard output, and notes and errors to standard error.

mod arguments;
mod commands;
mod display;
mod image_flags;
mod input_shapes;
mod inputs;
mod made_up;
mod profile;
mod trace_flag;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Compiles and runs ONNX models in planned memory.
#[derive(Parser)]
#[command(name = "bayplan", version)]
enum Command {
    /// Run a model, and print or save its outputs
    Run(commands::run::Arguments),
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
    /// Compile for Tensil's FPGA accelerator, and emulate it, with the flags of `tensil`
    #[command(subcommand)]
    Tcu(commands::tcu::Command),
}

fn main() -> ExitCode {
    let out: &mut dyn Write = &mut io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Run(arguments) => arguments.execute(out),
        Command::Bench(arguments) => arguments.execute(out),
        Command::Plan(arguments) => arguments.execute(out),
        Command::Inspect(arguments) => arguments.execute(out),
        Command::Test(arguments) => arguments.execute(out),
        Command::Tile(arguments) => arguments.execute(),
        Command::Devices(arguments) => arguments.execute(out),
        Command::Tcu(command) => command.execute(out),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` that has seen enough needs no message.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        eprintln!("error: {}", display::lines(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}

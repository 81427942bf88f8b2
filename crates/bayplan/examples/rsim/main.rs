//! A buffer that grows by a row in each step, which every device then needs.
//!
//! Compare `cargo run --release --example rsim` with the same under `BAYPLAN_GROWTH=exact
//! BAYPLAN_LOOKAHEAD=none`.

mod radiosity;
#[path = "../simulation/mod.rs"]
mod simulation;

use std::num::NonZeroU16;
use std::process::ExitCode;

use clap::Parser;

/// Simulates light between patches, over time.
#[derive(Debug, Parser)]
#[command(name = "rsim")]
struct Arguments {
    /// Patches
    #[arg(long, value_name = "N", default_value = "1024")]
    size: NonZeroU16,
    /// Time steps
    #[arg(long, value_name = "N", default_value = "500")]
    steps: NonZeroU16,
    #[command(flatten)]
    simulation: simulation::Common,
}

fn main() -> ExitCode {
    let Arguments { size, steps, simulation } = Arguments::parse();
    let (size, steps) = (size.get().into(), steps.get().into());
    simulation::exit(simulation.run(|queue| radiosity::submit(queue, size, steps)))
}

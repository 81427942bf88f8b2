//! Times rten or tract on one model, and prints what `bayplan bench --json` would.

mod with_rten;
mod with_tract;

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bayplan_tensor::Tensor;
use bayplan_tensor::files::npz;
use clap::{Parser, ValueEnum};

type Inputs = [(String, Tensor)];

/// Runs a loaded model once, on inputs that it holds in its engine's own types.
type Run = Box<dyn FnMut() -> Result<()>>;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    peer: Peer,
    model: PathBuf,

    /// An .npz file
    #[arg(long)]
    inputs: PathBuf,

    #[arg(long)]
    threads: usize,

    #[arg(long)]
    seconds: f64,

    /// Compile for the inputs' shapes alone, where tract cannot leave the model's axes free
    #[arg(long)]
    fix_shapes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Rten,
    Tract,
}

fn main() -> Result<()> {
    let Arguments { peer, model, inputs, threads, seconds, fix_shapes } = Arguments::parse();
    let inputs = npz::read(File::open(inputs)?)?;
    let (mut run, load_ms) = timed(|| match peer {
        Peer::Rten => with_rten::load(&model, &inputs, threads),
        Peer::Tract => with_tract::load(&model, &inputs, threads, fix_shapes),
    })?;
    drop(inputs);
    let ((), first_ms) = timed(&mut run)?;

    let (start, mut timings) = (Instant::now(), Vec::new());
    while timings.is_empty() || start.elapsed().as_secs_f64() < seconds {
        timings.push(timed(&mut run)?.1);
    }
    timings.sort_by(f64::total_cmp);
    let runs = timings.len();
    let figures = serde_json::json!({
        "median_ms": timings[runs / 2], "min_ms": timings[0], "p90_ms": timings[runs * 9 / 10],
        "runs_per_s": 1e3 * runs as f64 / timings.iter().sum::<f64>(),
        "load_ms": load_ms, "first_ms": first_ms, "runs": runs,
    });
    println!("{figures}");
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64() * 1e3))
}

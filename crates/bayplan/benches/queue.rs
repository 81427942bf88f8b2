//! What the queue costs. `bench/queue_costs.py` runs both parts.

#[path = "../examples/wave_sim/wave.rs"]
mod wave;

use std::time::Instant;

use bayplan::queue::{Growth, Options, Queue, Result};
use clap::{Parser, Subcommand};
use rayon::prelude::*;

#[derive(Debug, Parser)]
struct Arguments {
    #[command(subcommand)]
    part: Option<Part>,
    /// Cargo passes this
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Debug, Subcommand)]
enum Part {
    /// Builds node 0's three graphs for the 203 tasks of 200 steps, and runs nothing
    Schedule { nodes: usize, devices: usize, growth: Growth },
    /// Runs the simulation with the queue and with rayon, in turns
    Run { size: usize, steps: usize, rounds: usize },
}

fn main() -> Result<()> {
    match Arguments::parse().part.unwrap_or(Part::Run { size: 4096, steps: 100, rounds: 7 }) {
        Part::Schedule { nodes, devices, growth } => {
            schedule(&Options::new().dry_run(nodes).devices(devices).growth(growth))
        }
        Part::Run { size, steps, rounds } => race(size, steps, rounds),
    }
}

fn schedule(options: &Options) -> Result<()> {
    let mut queue = Queue::new(options)?;
    wave::submit(&mut queue, 512, 200)?;
    queue.wait()
}

fn race(size: usize, steps: usize, rounds: usize) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let start = Instant::now();
        let found = with_queue(size, steps)?;
        ours.push(start.elapsed());
        let start = Instant::now();
        let expected = with_rayon(size, steps);
        theirs.push(start.elapsed());
        assert!(found == expected, "the results differ");
    }
    let [ours, theirs] =
        [ours, theirs].map(|mut times| times.select_nth_unstable(rounds / 2).1.as_secs_f64());
    let ratio = ours / theirs;
    println!(
        "{size}x{size}, {steps} steps: {ours:.3} s, and {theirs:.3} s with rayon: {ratio:.2}x"
    );
    Ok(())
}

fn with_queue(size: usize, steps: usize) -> Result<Vec<f32>> {
    let mut queue = Queue::new(&Options::new())?;
    let heights = wave::submit(&mut queue, size, steps)?;
    queue.fence(&heights)?.wait()
}

fn with_rayon(size: usize, steps: usize) -> Vec<f32> {
    fn update(
        now: &[f32],
        past: &mut [f32],
        size: usize,
        rule: impl Fn(f32, f32, f32) -> f32 + Copy + Sync,
    ) {
        past.par_chunks_mut(size).enumerate().for_each(|(y, past)| {
            let rows = [y.saturating_sub(1), y, (y + 1).min(size - 1)];
            wave::update_row(rows.map(|y| &now[y * size..][..size]), past, rule);
        });
    }
    let (mut now, mut past) = (vec![0.0; size * size], vec![0.0; size * size]);
    now.par_chunks_mut(size).enumerate().for_each(|(y, row)| {
        row.iter_mut().enumerate().for_each(|(x, height)| *height = wave::droplet([y, x], size));
    });
    update(&now, &mut past, size, |now, _, curvature| now + 0.5 * curvature);
    for _ in 0..steps {
        update(&now, &mut past, size, wave::leapfrog);
        std::mem::swap(&mut now, &mut past);
    }
    now
}

//! A wave spreads from a drop of water. Each device first writes its own rows, and later also reads
//! one more on each side.
//!
//! Run it with `cargo run --release --example wave_sim -- --devices 4 --png wave.png`.

#[path = "../simulation/mod.rs"]
mod simulation;
mod wave;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bayplan::queue::Mapper;
use clap::Parser;
use image::{ImageFormat, ImageResult, Rgb, RgbImage};

/// Simulates a wave on a square grid.
#[derive(Debug, Parser)]
#[command(name = "wave_sim")]
struct Arguments {
    /// The grid's side
    #[arg(long, value_name = "N", default_value = "512")]
    size: NonZeroU32,
    /// Time steps
    #[arg(long, value_name = "N", default_value_t = 400)]
    steps: usize,
    /// Draw the last step
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
    #[command(flatten)]
    simulation: simulation::Common,
}

fn main() -> ExitCode {
    let Arguments { size, steps, png, simulation } = Arguments::parse();
    simulation::exit(simulation.run(|queue| {
        let heights = wave::submit(queue, size.get() as usize, steps)?;
        if let Some(path) = png {
            queue.once("draw", heights.read(Mapper::all()), move |heights| {
                let heights = heights.as_slice().ok_or("the grid has gaps")?;
                draw(heights, size.get(), &path)
                    .map_err(|it| format!("`{}`: {it}", path.display()).into())
            })?;
        }
        Ok(heights)
    }))
}

/// Crests are red, and troughs blue.
fn draw(heights: &[f32], size: u32, path: &Path) -> ImageResult<()> {
    let highest = heights.iter().fold(f32::MIN_POSITIVE, |highest, it| it.abs().max(highest));
    let picture = RgbImage::from_fn(size, size, |x, y| {
        let height = heights[y as usize * size as usize + x as usize] / highest;
        let pale = (255.0 * (1.0 - height.abs())) as u8;
        Rgb(if height > 0.0 { [255, pale, pale] } else { [pale, pale, 255] })
    });
    picture.save_with_format(path, ImageFormat::Png)
}

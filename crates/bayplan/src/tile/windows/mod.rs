//! Overlapping windows, blended.
//!
//! A tile is a box of the outputs, and runs every window that reaches into it. Tiles that follow each
//! other along the first axis hand on their sums, so only those side by side repeat windows. Each
//! element adds its windows in the same order however it is tiled, and so has the same bits.

mod blender;
mod geometry;
mod slide;
mod sums;

use std::ops::Range;

use bayplan_arrays::boxes::{self, Ranges, shape_of};
use bayplan_tensor::shape::{Dims, element_bytes, unravel};

use self::blender::Blender;
pub(super) use self::geometry::Geometry;
use self::geometry::Port;
use super::tiling::{Ends, MUCH_WORK, Summary, Tiling, Worker, gcd, round_grain};
use crate::parts::{Room, arena_bytes};
use crate::{Result, TensorInfo};

pub(super) struct BlendedWindows {
    blocks: Blocks,
    summary: Summary,
    /// All that the plan counts, but the arena.
    buffer_bytes: usize,
}

/// Tiles of one shape.
struct Blocks {
    geometry: Geometry,
    /// Along each slide, in elements of the largest input.
    lengths: Vec<usize>,
}

impl BlendedWindows {
    pub fn plan(geometry: Geometry, ends: Ends<'_>) -> Result<Self> {
        let shapes: Vec<_> = geometry.inputs.iter().map(|port| port.shape).collect();
        let (arena, room) =
            (arena_bytes(&geometry.function, &shapes)?, Room::of(&geometry.function)?);
        let units: Vec<_> =
            (0..geometry.slides.len()).map(|slide| unit(&geometry, slide, ends)).collect();
        let widest = geometry.slides.iter().zip(&units).enumerate().map(|(at, (slide, &unit))| {
            let rounded = unit * slide.window.div_ceil(unit).next_power_of_two();
            if at <= geometry.rolling { rounded.min(slide.len) } else { slide.len }
        });
        let mut blocks = Blocks { lengths: widest.collect(), geometry };
        let ample = blocks.buffer_bytes(ends).saturating_add(arena);
        while blocks.buffer_bytes(ends).saturating_add(arena) > room.bytes {
            let Blocks { geometry, lengths } = &mut blocks;
            let windows = |&at: &usize| lengths[at] as f64 / geometry.slides[at].window as f64;
            // Without a limit, it is not worth running each window many times over.
            let can_shrink =
                |at: &usize| lengths[*at] > units[*at] && (room.is_limit || windows(at) > 4.0);
            match (0..units.len())
                .filter(can_shrink)
                .max_by(|a, b| windows(a).total_cmp(&windows(b)))
            {
                Some(at) => {
                    let grain = round_grain(lengths[at] / 4, units[at]);
                    lengths[at] = (lengths[at] - 1) / grain * grain;
                }
                None if room.is_limit => {
                    return Err(room.refusal(blocks.buffer_bytes(ends).saturating_add(arena)));
                }
                None => break,
            }
        }
        let (buffer_bytes, work_ratio) = (blocks.buffer_bytes(ends), blocks.work_ratio());
        let summary = Summary {
            tiles: blocks.counts().iter().product(),
            reads: blocks.geometry.inputs.iter().map(|port| blocks.largest_read(port)).collect(),
            work_ratio,
            ample_bytes: (work_ratio >= MUCH_WORK).then_some(ample),
            spare_bytes: room.bytes.saturating_sub(buffer_bytes.saturating_add(arena)),
        };
        Ok(Self { blocks, summary, buffer_bytes })
    }
}

/// The least length of a tile along a slide that ends on an element and a chunk of every output.
fn unit(geometry: &Geometry, slide: usize, ends: Ends<'_>) -> usize {
    let along = |output: usize| {
        let Port { shape, axes } = &geometry.outputs[output];
        axes[slide].map_or((0, 1), |axis| (axis, shape[axis]))
    };
    let window = geometry.slides[slide].window;
    // One window is never cut, so the padding before it cannot shift the chunks against the tiles.
    if geometry.slides[slide].count == 1 {
        return window;
    }
    let steps = (0..geometry.outputs.len()).map(|output| along(output).1).fold(window, gcd);
    window / steps * ends.least_grain(|output| (along(output).0, along(output).1 / steps))
}

impl Blocks {
    fn counts(&self) -> Vec<usize> {
        self.geometry
            .slides
            .iter()
            .zip(&self.lengths)
            .map(|(slide, &len)| slide.len.div_ceil(len))
            .collect()
    }

    fn range(&self, slide: usize, place: usize) -> Range<usize> {
        let len = self.lengths[slide];
        place * len..self.geometry.slides[slide].len.min((place + 1) * len)
    }

    /// A tile's range on each slide. The rolling one changes fastest.
    fn tile(&self, number: usize) -> Ranges {
        let (mut counts, rolling) = (self.counts(), self.geometry.rolling);
        let along_rolling = std::mem::replace(&mut counts[rolling], 1);
        let mut places = unravel(number / along_rolling, &counts);
        places[rolling] = number % along_rolling;
        places.iter().enumerate().map(|(slide, &place)| self.range(slide, place)).collect()
    }

    /// A tile, and what its windows add to the tiles after it.
    fn with_overhang(&self, mut tile: Ranges) -> Ranges {
        let rolling = self.geometry.rolling;
        tile[rolling].end =
            tile[rolling].start + self.lengths[rolling] + self.geometry.slides[rolling].window;
        tile
    }

    fn largest_read(&self, port: &Port) -> Dims {
        let slides = self.geometry.slides.iter().zip(&self.lengths);
        let reach = slides.map(|(slide, len)| 0..slide.len.min(len + 2 * (slide.window - 1)));
        shape_of(&self.geometry.place(port, &Vec::from_iter(reach)))
    }

    fn buffer_bytes(&self, ends: Ends<'_>) -> usize {
        let Geometry { function, inputs, outputs, .. } = &self.geometry;
        let tile: Ranges = self.lengths.iter().map(|&len| 0..len).collect();
        let held = self.with_overhang(tile.clone());
        let window = |(port, info): (&Port, &TensorInfo)| {
            port.shape.iter().product::<usize>() * element_bytes(info.element_type())
        };
        let windows = inputs
            .iter()
            .zip(function.inputs())
            .chain(outputs.iter().zip(function.outputs()))
            .map(window);
        let sums = outputs.iter().map(|port| {
            let (held, sliding) = (self.geometry.place(port, &held), port.axes.iter().flatten());
            let totals =
                sliding.clone().map(|&axis| held[axis].len()).fold(1, usize::saturating_mul);
            let weights: usize = sliding.map(|&axis| port.shape[axis]).product();
            boxes::volume(&held)
                .saturating_add(totals)
                .saturating_add(weights)
                .saturating_mul(size_of::<f32>())
        });
        let staging = ends.staging_bytes(
            |input| self.largest_read(&inputs[input]),
            |output| shape_of(&self.geometry.place(&outputs[output], &tile)),
        );
        windows.chain(sums).fold(staging, usize::saturating_add)
    }

    fn work_ratio(&self) -> f64 {
        let ratio = |(at, count): (usize, usize)| {
            let slide = &self.geometry.slides[at];
            let runs: usize =
                (0..count).map(|place| slide.over(&self.range(at, place)).len()).sum();
            if at == self.geometry.rolling { 1.0 } else { runs as f64 / slide.count as f64 }
        };
        self.counts().into_iter().enumerate().map(ratio).product()
    }
}

impl Tiling for BlendedWindows {
    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn read(&self, tile: usize, input: usize) -> Ranges {
        let geometry = &self.blocks.geometry;
        let reach = geometry.slides.iter().zip(self.blocks.tile(tile)).map(|(slide, range)| {
            let windows = slide.over(&range);
            slide.range(windows.start).start..slide.range(windows.end - 1).end
        });
        geometry.place(&geometry.inputs[input], &Vec::from_iter(reach))
    }

    fn kept(&self, tile: usize, output: usize) -> Ranges {
        let geometry = &self.blocks.geometry;
        geometry.place(&geometry.outputs[output], &self.blocks.tile(tile))
    }

    fn grain(&self, output: usize, axis: usize) -> Option<usize> {
        let Blocks { geometry, lengths } = &self.blocks;
        let port = &geometry.outputs[output];
        let at = port.axes.iter().position(|&own| own == Some(axis))?;
        (lengths[at] < geometry.slides[at].len)
            .then(|| geometry.slides[at].position(lengths[at], port.shape[axis]))
    }

    fn worker(&self, cache_bytes: usize) -> Result<Worker<'_>> {
        let mut blender = Blender::new(&self.blocks, self.buffer_bytes + cache_bytes)?;
        Ok(Box::new(move |tile, pieces, emit| blender.run(tile, pieces, emit)))
    }
}

//! Tiles with halos, which give the result of the whole run.

use std::ops::Range;

use bayplan_arrays::boxes::{self, Ranges, shape_of};
use bayplan_tensor::shape::element_bytes;

use super::tiling::{Ends, LITTLE_WORK, MUCH_WORK, Summary, Tiling, Worker, round_grain};
use crate::Result;
use crate::parts::{Grid, Planner, Whole, Workspace};

/// How much more work tiles may take, so that the chunks of the outputs can be larger.
const CHUNK_TOLERANCE: f64 = 1.03;

pub(super) struct ExactTiles {
    whole: Whole,
    grid: Grid,
    summary: Summary,
    staging_bytes: usize,
}

impl ExactTiles {
    pub fn plan(whole: Whole, ends: Ends<'_>, nodes: usize) -> Result<Self> {
        let staging = |tile: &[Range<usize>]| {
            ends.staging_bytes(
                |at| shape_of(&whole.read(at, tile)),
                |at| shape_of(&whole.computed(at, tile)),
            )
        };
        let mut planner = Planner::new(&whole, &staging)?;
        let is_chunked = ends.targets().any(|(_, target)| target.is_chunked());
        // The chunks follow the tiles, and must not depend on the number of nodes.
        let workers = if is_chunked { 1 } else { nodes };
        let least = whole
            .cuts
            .iter()
            .map(|cut| ends.least_grain(|at| (cut.outputs[at].axis, cut.outputs[at].step)));
        let least: Vec<_> = least.collect();
        let undivided = |grains: Vec<usize>| Grid::undivided(whole.all_steps(), grains);
        let mut grid = planner.plan(undivided(least.clone()), workers)?;
        if is_chunked && grid.len() > 1 {
            let coarser = [1, 2, 4, 8].into_iter().filter_map(|chunks| {
                let grain = |(cut, &unit)| round_grain(grid.tile_steps(cut) / chunks, unit);
                let start = undivided(least.iter().enumerate().map(grain).collect());
                planner.plan(start, workers).ok()
            });
            let most = grid.work_ratio(&whole) * CHUNK_TOLERANCE;
            let coarser = { coarser }.find(|it| it.work_ratio(&whole) <= most);
            grid = coarser.unwrap_or(grid);
        }
        let (largest, work_ratio) = (grid.largest(&whole), grid.work_ratio(&whole));
        let ample_bytes =
            (work_ratio >= MUCH_WORK).then(|| planner.bytes_for(undivided(least), LITTLE_WORK));
        let summary = Summary {
            tiles: grid.len(),
            reads: (0..whole.inputs.len())
                .map(|input| shape_of(&whole.read(input, &largest)))
                .collect(),
            work_ratio,
            ample_bytes: ample_bytes.transpose()?,
            spare_bytes: planner.spare_bytes(&grid)?,
        };
        let staging_bytes = staging(&largest);
        Ok(Self { whole, grid, summary, staging_bytes })
    }
}

impl Tiling for ExactTiles {
    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn read(&self, tile: usize, input: usize) -> Ranges {
        self.whole.read(input, &self.grid.tile(tile))
    }

    fn kept(&self, tile: usize, output: usize) -> Ranges {
        self.whole.kept(output, &self.grid.tile(tile))
    }

    fn grain(&self, output: usize, axis: usize) -> Option<usize> {
        let cut = self.whole.cuts.iter().position(|cut| cut.outputs[output].axis == axis)?;
        Some(self.grid.grain(cut)? * self.whole.cuts[cut].outputs[output].step)
    }

    fn worker(&self, cache_bytes: usize) -> Result<Worker<'_>> {
        let mut workspace =
            Workspace::new(&self.whole, &self.grid, self.staging_bytes + cache_bytes)?;
        Ok(Box::new(move |tile, pieces, emit| {
            let read = |input: usize, part: &[Range<usize>], bytes: &mut [u8]| {
                let (values, held) = (pieces[input].values.view(), &pieces[input].part);
                boxes::copy(
                    part,
                    element_bytes(values.element_type()),
                    (values.as_bytes(), held),
                    (bytes, part),
                );
                Ok(())
            };
            workspace.run(&self.grid.tile(tile), read, emit)
        }))
    }
}

//! How a product of given sizes is shared among workgroups, and the estimate that chooses that.

use std::fmt;

use super::{QUAD_BYTES, Tile};
use crate::{Abilities, AdapterKind, Settings};

/// With this many workgroups for each processor, cutting the depth further gains nothing.
const ENOUGH_TURNS: usize = 16;

/// The sizes of a stack of products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Extent {
    pub matrices: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl Extent {
    /// Those of the result.
    pub fn quads(self) -> usize {
        self.matrices * self.rows * self.columns.div_ceil(4)
    }
}

/// How a product is shared among workgroups. One with few tiles also has its depth cut into parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cut {
    pub tile: Tile,
    pub row_tiles: usize,
    pub column_tiles: usize,
    pub parts: usize,
    pub part_depth: usize,
}

/// Round guesses at a GPU's size, since wgpu does not tell it.
struct Machine {
    processors: usize,
    bytes_per_nanosecond: f64,
}

impl Machine {
    fn of(kind: AdapterKind) -> Self {
        let (processors, bytes_per_nanosecond) = match kind {
            AdapterKind::Discrete | AdapterKind::Other => (96, 1000.0),
            AdapterKind::Integrated => (12, 100.0),
            AdapterKind::Software => (4, 20.0),
        };
        Self { processors, bytes_per_nanosecond }
    }
}

impl Cut {
    /// The one with the best estimate.
    pub fn choose(extent: Extent, tiles: &[Tile], settings: &Settings) -> Self {
        let cuts = tiles.iter().flat_map(|&tile| {
            settings.depth_parts.iter().map(move |&parts| Self::new(extent, tile, parts))
        });
        let abilities = &settings.abilities;
        let best = cuts.min_by_key(|cut| {
            (cut.faults(extent, abilities), cut.nanoseconds(extent, abilities.kind) as u64)
        });
        best.expect("every adapter has room for the smallest tile")
    }

    /// The cuts in one tile that are worth timing: `count` with the best estimates, and the one
    /// with the fewest parts.
    pub fn likeliest(extent: Extent, tile: Tile, count: usize, settings: &Settings) -> Vec<Self> {
        let abilities = &settings.abilities;
        let cuts = settings.depth_parts.iter().map(|&parts| Self::new(extent, tile, parts));
        let mut cuts = Vec::from_iter(cuts.filter(|cut| cut.fits(extent, abilities)));
        cuts.dedup_by_key(|cut| cut.parts);
        let enough = ENOUGH_TURNS * Machine::of(abilities.kind).processors;
        let mut others = cuts.split_off(cuts.len().min(1));
        others.retain(|cut| cut.groups(extent) <= enough);
        others.sort_by_key(|cut| cut.nanoseconds(extent, abilities.kind) as u64);
        cuts.extend(others.into_iter().take(count));
        cuts
    }

    pub fn new(extent: Extent, tile: Tile, parts: usize) -> Self {
        let part_depth = extent.depth.div_ceil(parts).max(1).next_multiple_of(tile.slice);
        Self {
            tile,
            row_tiles: extent.rows.div_ceil(tile.rows()),
            column_tiles: extent.columns.div_ceil(tile.columns()),
            parts: extent.depth.div_ceil(part_depth).max(1),
            part_depth,
        }
    }

    pub fn groups(&self, extent: Extent) -> usize {
        extent.matrices * self.row_tiles * self.column_tiles * self.parts
    }

    pub fn scratch_bytes(&self, extent: Extent) -> usize {
        if self.parts > 1 { self.parts * extent.quads() * QUAD_BYTES } else { 0 }
    }

    pub fn iterations(&self) -> usize {
        let Tile { each, slice, unrolled, tensor_cores, .. } = self.tile;
        let (slices, steps) = (self.part_depth / slice, self.tile.steps());
        if tensor_cores.is_none() {
            return slices * (steps / unrolled + 2);
        }
        // Only software has a limit, and there none of these loops is unrolled.
        let fragments = each[0] * each[1];
        slices * (steps * 20 * (fragments + 1) + 150) + 100 * fragments
    }

    /// Whether it keeps to the adapter's limits.
    pub fn fits(&self, extent: Extent, abilities: &Abilities) -> bool {
        self.faults(extent, abilities) == [false; 2]
    }

    fn faults(&self, extent: Extent, abilities: &Abilities) -> [bool; 2] {
        [
            self.scratch_bytes(extent) > abilities.binding_bytes,
            self.iterations() > abilities.iterations / 2,
        ]
    }

    /// Only the order of these estimates counts. The constants are round guesses, and the rates are
    /// those of one processor.
    fn nanoseconds(&self, extent: Extent, kind: AdapterKind) -> f64 {
        const TERMS_PER_NANOSECOND: f64 = 200.0;
        /// A thread with this many sums spends as long on loads as on arithmetic.
        const BALANCED_SUMS: f64 = 16.0;
        const COOPERATIVE_TERMS_PER_NANOSECOND: f64 = 1000.0;
        /// Tensor cores spend much of their time waiting for their operands.
        const FETCHES_PER_NANOSECOND: f64 = 25.0;
        const SLICE_LATENCY: f64 = 600.0;
        const DISPATCH_LATENCY: f64 = 4000.0;

        let (tile, machine) = (self.tile, Machine::of(kind));
        let turns = self.groups(extent).div_ceil(machine.processors) as f64;
        let terms = (tile.rows() * tile.columns()) as f64;
        let per_depth = if tile.tensor_cores.is_some() {
            let fetches = (tile.rows() + tile.columns()) as f64;
            terms / COOPERATIVE_TERMS_PER_NANOSECOND + fetches / FETCHES_PER_NANOSECOND
        } else {
            let sums = terms / tile.threads() as f64;
            terms / TERMS_PER_NANOSECOND * (1.0 + BALANCED_SUMS / sums)
        };
        let work = turns * per_depth * self.part_depth as f64;
        let latency = (self.part_depth / tile.slice) as f64 * SLICE_LATENCY;
        let meeting =
            DISPATCH_LATENCY + self.scratch_bytes(extent) as f64 / machine.bytes_per_nanosecond;
        work.max(latency) + if self.parts > 1 { meeting } else { 0.0 }
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tiles of {}x{}", self.tile.rows(), self.tile.columns())?;
        if self.tile.tensor_cores.is_some() {
            f.write_str(" on tensor cores")?;
        }
        if self.parts > 1 { write!(f, " in {} parts", self.parts) } else { Ok(()) }
    }
}

//! The shapes in which a workgroup can take a product, and which to take for given sizes.

use std::fmt;

use crate::shader::ShaderBuilder;
use crate::{Abilities, Settings};

const QUAD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Threads across the columns, a multiple of 8, and down the rows, a multiple of 4.
    pub threads: [usize; 2],
    /// The quads of columns and the rows that each thread sums.
    pub each: [usize; 2],
    /// The depth that is taken through workgroup memory at a time.
    pub slice: usize,
    /// With room for two slices, a slice takes one barrier and not two.
    pub buffers: usize,
    /// The quads of a slice's depth that one turn of the inner loop takes.
    pub unrolled: usize,
}

const TILES: [Tile; 4] = [
    Tile { threads: [16, 16], each: [2, 8], slice: 16, buffers: 1, unrolled: 1 },
    Tile { threads: [16, 8], each: [1, 8], slice: 16, buffers: 1, unrolled: 1 },
    Tile { threads: [8, 8], each: [1, 4], slice: 32, buffers: 1, unrolled: 1 },
    Tile { threads: [16, 4], each: [1, 1], slice: 32, buffers: 1, unrolled: 1 },
];

impl Tile {
    /// Those that fit the adapter.
    pub(crate) fn all(abilities: &Abilities) -> Vec<Self> {
        TILES
            .into_iter()
            .filter(|tile| tile.workgroup_bytes() <= abilities.workgroup_bytes)
            .collect()
    }

    pub fn workgroup_bytes(&self) -> usize {
        (self.rows() * (self.slice / 4 + 1) + self.slice * self.columns() / 4)
            * self.buffers
            * QUAD_BYTES
    }

    pub fn threads(&self) -> usize {
        self.threads[0] * self.threads[1]
    }

    pub fn rows(&self) -> usize {
        self.threads[1] * self.each[1]
    }

    pub fn columns(&self) -> usize {
        self.threads[0] * self.each[0] * 4
    }

    pub(super) fn add_to<'a>(&self, shader: ShaderBuilder<'a>) -> ShaderBuilder<'a> {
        let fetches = |lines: usize| (lines * self.slice / 4).div_ceil(self.threads());
        shader
            .constant("ACROSS", self.threads[0])
            .constant("QUADS", self.each[0])
            .constant("ROWS", self.each[1])
            .constant("SLICE_QUADS", self.slice / 4)
            .constant("BUFFERS", self.buffers)
            .constant("UNROLLED", self.unrolled)
            .constant("LHS_FETCHES", fetches(self.rows()))
            .constant("RHS_FETCHES", fetches(self.columns()))
    }
}

/// The sizes of a stack of products.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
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
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    tile: Tile,
    /// The tile's, among those of the settings.
    pub position: usize,
    pub row_tiles: usize,
    pub column_tiles: usize,
    pub parts: usize,
    pub part_depth: usize,
}

impl Cut {
    pub fn choose(extent: Extent, settings: &Settings) -> Self {
        let tiles = settings.tiles.iter().enumerate();
        let cuts = tiles.flat_map(|(position, &tile)| {
            settings.depth_parts.iter().map(move |&parts| Self::new(extent, tile, position, parts))
        });
        let Abilities { binding_bytes, iterations, .. } = settings.abilities;
        let faults = |cut: &Self| {
            (cut.scratch_bytes(extent) > binding_bytes, cut.iterations() > iterations / 2)
        };
        let best = cuts.min_by_key(|cut| (faults(cut), cut.nanoseconds(extent) as u64));
        best.expect("every adapter has room for the smallest tile")
    }

    fn new(extent: Extent, tile: Tile, position: usize, parts: usize) -> Self {
        let part_depth = extent.depth.div_ceil(parts).max(1).next_multiple_of(tile.slice);
        Self {
            tile,
            position,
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
        self.part_depth / self.tile.slice * (self.tile.slice / 4 / self.tile.unrolled + 2)
    }

    /// Only the order of these estimates counts. The constants are round guesses for a large card.
    fn nanoseconds(&self, extent: Extent) -> f64 {
        const PROCESSORS: usize = 132;
        const TERMS_PER_NANOSECOND: f64 = 200.0;
        /// A thread with this many sums spends as long on loads as on arithmetic.
        const BALANCED_SUMS: f64 = 16.0;
        const SLICE_LATENCY: f64 = 600.0;
        const DISPATCH_LATENCY: f64 = 4000.0;
        const BYTES_PER_NANOSECOND: f64 = 1000.0;

        let tile = self.tile;
        let turns = self.groups(extent).div_ceil(PROCESSORS) as f64;
        let sums = (tile.each[0] * 4 * tile.each[1]) as f64;
        let terms = (tile.rows() * tile.columns() * self.part_depth) as f64;
        let work = turns * terms / TERMS_PER_NANOSECOND * (1.0 + BALANCED_SUMS / sums);
        let latency = (self.part_depth / tile.slice) as f64 * SLICE_LATENCY;
        let meeting = DISPATCH_LATENCY + self.scratch_bytes(extent) as f64 / BYTES_PER_NANOSECOND;
        work.max(latency) + if self.parts > 1 { meeting } else { 0.0 }
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tiles of {}x{}", self.tile.rows(), self.tile.columns())?;
        if self.parts > 1 { write!(f, " in {} parts", self.parts) } else { Ok(()) }
    }
}

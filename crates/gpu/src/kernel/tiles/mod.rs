//! The shapes in which a workgroup can take a product.

mod cut;

use std::fmt;

pub(crate) use cut::{Cut, Extent};

use super::Selector;
use crate::shader::ShaderBuilder;
use crate::tensor_cores::FRAGMENT_SIDE;
use crate::{Abilities, TensorCores};

const QUAD_BYTES: usize = 16;

/// A *worker* is a thread, which sums quads of four columns. On tensor cores it is a subgroup, which
/// sums fragments of 16x16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Workers across the columns and down the rows. For threads they are multiples of 8 and of 4.
    pub workers: [usize; 2],
    /// The quads or fragments that each worker sums, across and down.
    pub each: [usize; 2],
    /// The depth that is taken through workgroup memory at a time.
    pub slice: usize,
    /// With room for two slices, a slice takes one barrier and not two.
    pub buffers: usize,
    /// The quads or fragments of a slice's depth that one turn of the inner loop takes.
    pub unrolled: usize,
    pub tensor_cores: Option<TensorCores>,
}

/// The workers, what each sums, the slice, the buffers and the unrolling.
type Shape = ([usize; 2], [usize; 2], usize, usize, usize);

/// Those among which the estimate chooses. The last is for products of a few rows.
const PLAIN: &[Shape] = &[
    ([16, 16], [2, 8], 16, 1, 1),
    ([16, 8], [1, 8], 16, 1, 1),
    ([8, 8], [1, 4], 32, 1, 1),
    ([16, 4], [1, 1], 32, 1, 1),
];

/// Those that a product takes only if tuning has found them faster.
const MORE_PLAIN: &[Shape] = &[
    ([16, 16], [2, 8], 8, 2, 2),
    ([16, 16], [2, 8], 16, 2, 4),
    ([16, 8], [2, 8], 16, 2, 4),
    ([8, 16], [2, 8], 16, 2, 4),
    ([8, 8], [2, 8], 16, 2, 4),
    ([16, 16], [1, 4], 16, 2, 4),
    ([16, 8], [1, 4], 32, 2, 4),
    ([8, 16], [1, 2], 64, 1, 4),
];

const COOPERATIVE: &[Shape] =
    &[([2, 4], [4, 2], 32, 1, 2), ([2, 2], [2, 2], 32, 1, 2), ([2, 2], [1, 1], 64, 1, 4)];

const MORE_COOPERATIVE: &[Shape] = &[
    ([2, 4], [4, 2], 32, 2, 2),
    ([2, 2], [4, 4], 32, 1, 2),
    ([4, 2], [4, 4], 32, 1, 2),
    ([2, 2], [4, 2], 32, 2, 2),
    ([2, 2], [2, 4], 32, 2, 2),
    ([2, 2], [2, 2], 64, 1, 4),
    ([4, 1], [1, 1], 64, 2, 4),
];

impl Tile {
    /// Those that fit the adapter, for its threads or for `tensor_cores`, and that need no tuning.
    pub fn defaults(abilities: &Abilities, tensor_cores: Option<TensorCores>) -> Vec<Self> {
        let shapes = if tensor_cores.is_some() { COOPERATIVE } else { PLAIN };
        Self::fitting(shapes, abilities, tensor_cores)
    }

    /// The [`defaults`](Self::defaults), and then the others that tuning tries.
    pub fn candidates(abilities: &Abilities, tensor_cores: Option<TensorCores>) -> Vec<Self> {
        let more = if tensor_cores.is_some() { MORE_COOPERATIVE } else { MORE_PLAIN };
        [Self::defaults(abilities, tensor_cores), Self::fitting(more, abilities, tensor_cores)]
            .concat()
    }

    fn fitting(
        shapes: &[Shape],
        abilities: &Abilities,
        tensor_cores: Option<TensorCores>,
    ) -> Vec<Self> {
        let tile = |&(workers, each, slice, buffers, unrolled): &Shape| {
            // A software adapter takes seconds to compile a long loop.
            let unrolled = if abilities.is_software { 1 } else { unrolled };
            Self { workers, each, slice, buffers, unrolled, tensor_cores }
        };
        let fits = |tile: &Self| {
            tile.workgroup_bytes() <= abilities.workgroup_bytes
                && tile.threads() <= abilities.workgroup_threads
        };
        shapes.iter().map(tile).filter(fits).collect()
    }

    pub fn workgroup_bytes(&self) -> usize {
        let (rows, columns, slice) = (self.rows(), self.columns(), self.slice);
        if self.tensor_cores.is_none() {
            return (rows * (slice / 4 + 1) + slice * columns / 4) * self.buffers * QUAD_BYTES;
        }
        let halves = (rows * (slice + 8) + slice * (columns + 8)) * self.buffers;
        let floats = self.workers[0] * self.workers[1] * FRAGMENT_SIDE * (FRAGMENT_SIDE + 4);
        2 * halves + 4 * floats
    }

    pub fn threads(&self) -> usize {
        self.workers[0] * self.workers[1] * self.tensor_cores.map_or(1, |it| it.threads)
    }

    pub fn rows(&self) -> usize {
        self.workers[1] * self.each[1] * self.tensor_cores.map_or(1, |_| FRAGMENT_SIDE)
    }

    pub fn columns(&self) -> usize {
        self.workers[0] * self.each[0] * self.unit()
    }

    /// The columns of a quad or a fragment, which is also the depth that a step of the loop takes.
    fn unit(&self) -> usize {
        self.tensor_cores.map_or(4, |_| FRAGMENT_SIDE)
    }

    fn steps(&self) -> usize {
        self.slice / self.unit()
    }

    /// A product's shader, without its operands and its ending. Its items are lines of the result.
    pub(super) fn shader<'a>(&self, cx: &'a Selector<'_>) -> ShaderBuilder<'a> {
        let threads = self.threads();
        let fetches = |lines: usize| (lines * self.slice / 4).div_ceil(threads);
        let [columns, rows] = self.each;
        let shader = match self.tensor_cores {
            None => (cx.shader(include_str!("../wgsl/product.wgsl"), threads))
                .constant("QUADS", columns)
                .constant("SLICE_QUADS", self.steps())
                .constant("RHS_FETCHES", fetches(self.columns())),
            Some(cores) => {
                let shader = cx.shader(include_str!("../wgsl/product_cooperative.wgsl"), threads);
                (cores.add_to(shader, &cx.settings.abilities))
                    .constant("COLUMNS", columns)
                    .constant("FRAGMENTS", columns * rows)
                    .constant("DOWN", self.workers[1])
                    .constant("STEPS", self.steps())
                    .constant("RHS_FETCHES", fetches(self.columns() / 2))
                    .constant("STORES", FRAGMENT_SIDE * FRAGMENT_SIDE / 4 / cores.threads)
            }
        };
        let tile_rows = self.rows() as i64;
        (shader.with(include_str!("../wgsl/product_tile.wgsl")))
            .taking(move |it, groups| {
                let (stripes, tiles) = (groups / it.number("column_tiles"), it.number("row_tiles"));
                let rows = (stripes % tiles).runs_of(tile_rows).within(it.number("rows"));
                stripes / tiles / it.number("parts") * it.number("lines_per_matrix") + rows
            })
            .constant("ACROSS", self.workers[0])
            .constant("ROWS", rows)
            .constant("BUFFERS", self.buffers)
            .constant("UNROLLED", self.unrolled)
            .constant("LHS_FETCHES", fetches(self.rows()))
    }
}

/// No two candidates print the same.
impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns, slice) = (self.rows(), self.columns(), self.slice);
        let workers = self.workers[0] * self.workers[1];
        let kind = if self.tensor_cores.is_some() { "subgroups" } else { "threads" };
        write!(f, "{rows}x{columns}x{slice} by {workers} {kind}")?;
        if self.buffers > 1 { f.write_str(", double-buffered") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{AdapterKind, Settings};

    fn abilities(kind: AdapterKind, workgroup_bytes: usize, workgroup_threads: usize) -> Abilities {
        Abilities { kind, workgroup_bytes, workgroup_threads, ..Abilities::of_a_large_card() }
    }

    #[test]
    fn candidates_have_their_own_names_and_keep_to_the_limits() {
        for (bytes, threads) in [(16 << 10, 256), (32 << 10, 256), (64 << 10, 1024)] {
            let abilities = abilities(AdapterKind::Discrete, bytes, threads);
            for cores in [None, Some(TensorCores { side: 16, threads: 64 })] {
                let tiles = Tile::candidates(&abilities, cores);
                assert!(!Tile::defaults(&abilities, cores).is_empty());
                assert_eq!(
                    HashSet::<_>::from_iter(tiles.iter().map(Tile::to_string)).len(),
                    tiles.len()
                );
                assert!(
                    tiles.iter().all(|it| it.workgroup_bytes() <= bytes && it.threads() <= threads)
                );
            }
        }
    }

    #[test]
    fn a_card_gets_more_workgroups_than_an_integrated_gpu() {
        let extent = Extent { matrices: 1, rows: 196, columns: 256, depth: 2304 };
        let [card, integrated] = [AdapterKind::Discrete, AdapterKind::Integrated].map(|kind| {
            let settings = Settings::new(abilities(kind, 48 << 10, 1024));
            Cut::choose(extent, &settings.tiles, &settings).groups(extent)
        });
        assert!(card >= 64 && card > 2 * integrated, "{card} and {integrated}");
    }
}

//! How a product is cut into tasks for threads, and each task into strips that fit the caches.

use std::ops::Range;

use tinyvec::ArrayVec;

use super::pack::panel_width;
use super::sparse;
use super::tile::{FEW_ROWS, MAX_ROWS};
use crate::{Cpu, Isa};

/// The depth of a strip, at most. Its part of a panel comes from the L2 cache as fast as tiles use
/// it, and a shallower one would only load and store the sums more often.
pub(super) const BLOCK_DEPTH: usize = 768;

/// The rows of a task, at most. A block of their depth should stay in the L2 cache. Products that
/// are no deeper than `SHALLOW` take twice as many, since starting a strip is a larger share there.
pub(super) const BLOCK_ROWS: usize = 144;
const SHALLOW: usize = 96;

/// With fewer rows than this, unpacking the codes is too large a share of a task.
const MIN_OWN_ROWS: usize = 48;

/// A task's table and spare floats take no more than this, unless one tile alone needs more.
const TABLE_BYTES: usize = 128 << 10;

/// Enough tasks that threads finish at about the same time.
const TASKS_PER_THREAD: usize = 6;

/// The same where the time goes into reading codes, whose streams should be long.
const STREAMING_TASKS_PER_THREAD: usize = 2;

/// The most panels that are read side by side.
const STREAMS: usize = 4;

/// The sums of those panels should stay in the L1 cache.
const STREAM_SUMS_BYTES: usize = 16 << 10;

/// Blocks of the depth begin at multiples of this, so that none cuts a step of codes.
const DEPTH_GRAIN: usize = 32;

/// A task of fewer multiplications is not worth handing to another thread.
const MIN_TASK_WORK: usize = 1 << 16;

/// How the results of a batch of products lie in the output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Batching {
    /// One after another, sharing a bias.
    Stacked,
    /// As ranges of columns, like the groups of a convolution.
    SideBySide,
}

/// How tiles get at the right operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// It is `f32`.
    Floats,
    /// It is encoded, and each block is expanded to `f32` first.
    Expanded,
    /// It is encoded, and is decoded in registers. There must be few rows, of one segment.
    Streamed,
    /// It is integer codes, and the left operand has been rounded to bytes.
    Bytes,
}

impl Reading {
    /// Whether tiles read the codes themselves, and leave their sums in scratch.
    pub(super) fn is_direct(self) -> bool {
        matches!(self, Self::Streamed | Self::Bytes)
    }
}

/// The panels that a task reads side by side, if it reads the codes directly.
///
/// Memory delivers several long streams faster than one, so the panels of a set lie far apart.
pub(super) fn distant_sets(
    panels: Range<usize>,
    abreast: usize,
) -> impl Iterator<Item = ArrayVec<[usize; STREAMS]>> {
    let (Range { start, end }, distance) = (panels.clone(), panels.len() / abreast);
    let rest = start + distance * abreast;
    let whole =
        (start..start + distance).map(move |first| (first..rest).step_by(distance).collect());
    whole.chain((rest < end).then(|| (rest..end).collect()))
}

/// The extents of a batch of products.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub batches: usize,
    pub batching: Batching,
    pub rows: usize,
    pub columns: usize,
    pub segments: usize,
    pub segment_len: usize,
    /// The floats that `Operands::locate` may need for segments that it has to put together.
    pub spare_per_row: usize,
    pub spare_per_task: usize,
    /// Whether the left operand is likely to have many zeros, and the right one is packed and finite.
    pub may_skip_zeros: bool,
    pub reading: Reading,
}

/// Segments, and the part of each: several whole ones, or a part of one.
pub(super) type DepthBlock = (Range<usize>, Range<usize>);

/// Part `index` of `0..total`, cut into `parts` that are as equal as can be.
pub(super) fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}

/// Whether skipping zeros can pay. Narrower vectors come with more multipliers than loads.
pub fn can_skip_zeros(isa: Isa, segment_len: usize, columns: usize) -> bool {
    isa.lanes() >= 8 && segment_len >= sparse::PIECE_DEPTH / 2 && columns >= sparse::COLUMNS
}

impl Shape {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        cpu.threads.count() * self.scratch_parts(cpu.isa).iter().sum::<usize>()
    }

    pub(super) fn depth(&self) -> usize {
        self.segments * self.segment_len
    }

    pub(super) fn row_stride(&self) -> usize {
        match self.batching {
            Batching::Stacked => self.columns,
            Batching::SideBySide => self.columns * self.batches,
        }
    }

    fn tiles_per_task(&self) -> usize {
        let row_bytes =
            self.segments * size_of::<*const f32>() + self.spare_per_row * size_of::<f32>();
        let most = if self.depth() <= SHALLOW { 2 * BLOCK_ROWS } else { BLOCK_ROWS };
        let rows = most.min(TABLE_BYTES / row_bytes).min(self.rows);
        rows.div_ceil(MAX_ROWS).max(1)
    }

    /// Whether tasks look for zeros to skip.
    pub(super) fn looks_for_zeros(&self, isa: Isa) -> bool {
        self.may_skip_zeros
            && can_skip_zeros(isa, self.segment_len, self.columns)
            && self.rows > MAX_ROWS
            && !self.reading.is_direct()
    }

    /// How many panels a task reads side by side, if it reads the codes directly.
    pub(super) fn streams(&self, isa: Isa) -> usize {
        let rows = self.tiles_per_task() * MAX_ROWS;
        (STREAM_SUMS_BYTES / (rows * panel_width(isa) * size_of::<f32>())).clamp(1, STREAMS)
    }

    /// The bytes of one thread's table, masks of zeros, spare floats, waiting sums, and block of
    /// freshly packed weights.
    pub(super) fn scratch_parts(&self, isa: Isa) -> [usize; 5] {
        let (rows, depth) = (self.tiles_per_task() * MAX_ROWS, self.depth().min(BLOCK_DEPTH));
        let (masks, sums, block) = if self.looks_for_zeros(isa) {
            let segments = self.segments.min(BLOCK_DEPTH / self.segment_len).max(1);
            let pieces = self.segment_len.min(BLOCK_DEPTH).div_ceil(sparse::PIECE_DEPTH);
            let block = if self.reading == Reading::Floats { 0 } else { depth * sparse::COLUMNS };
            (rows * segments * pieces, rows * sparse::COLUMNS, block)
        } else if self.reading.is_direct() {
            (0, self.streams(isa) * rows * panel_width(isa), 0)
        } else {
            (0, 0, depth * panel_width(isa))
        };
        [
            rows * self.segments * size_of::<*const f32>(),
            masks * size_of::<u64>(),
            (rows * self.spare_per_row + self.spare_per_task) * size_of::<f32>(),
            sums * size_of::<f32>(),
            block * size_of::<f32>(),
        ]
        .map(|bytes| bytes.next_multiple_of(64))
    }

    /// For [`Reading::Bytes`], the rows of a task. Threads get rows of their own if there are enough,
    /// since each then finds its part of the left operand in its own cache.
    pub fn byte_group_rows(&self, threads: usize) -> usize {
        let tiles = self.rows.div_ceil(MAX_ROWS);
        let groups =
            tiles.div_ceil(self.tiles_per_task()).max(threads.min(self.rows / MIN_OWN_ROWS));
        self.rows.div_ceil(groups.max(1)).max(1)
    }

    /// The rows of one of a product's `row_blocks`.
    pub(super) fn task_rows(
        &self,
        threads: usize,
        tile_rows: usize,
        row_blocks: usize,
        block: usize,
    ) -> Range<usize> {
        let (units, height) = match self.reading {
            Reading::Bytes => (block..block + 1, self.byte_group_rows(threads)),
            _ => (share(self.rows.div_ceil(tile_rows), row_blocks, block), tile_rows),
        };
        units.start * height..self.rows.min(units.end * height)
    }

    /// Into how many parts the rows and the panels of each product are cut.
    pub(super) fn task_grid(&self, threads: usize, panels: usize) -> (usize, usize) {
        let tiles = self.rows.div_ceil(MAX_ROWS);
        let row_blocks = match self.reading {
            Reading::Bytes => self.rows.div_ceil(self.byte_group_rows(threads)),
            _ => tiles.div_ceil(self.tiles_per_task()),
        };
        if threads == 1 {
            return (row_blocks, 1);
        }
        // Reading a weight takes as long as several multiplications.
        let work = (self.rows.max(FEW_ROWS + 1) * self.columns).saturating_mul(self.depth());
        let is_streaming = self.reading.is_direct() && self.rows <= MAX_ROWS;
        let per_thread = if is_streaming { STREAMING_TASKS_PER_THREAD } else { TASKS_PER_THREAD };
        let wanted = (threads * per_thread).div_ceil(self.batches).min(work / MIN_TASK_WORK);
        // The longer side is cut first, so that it is the smaller operand that all threads read.
        if self.rows > self.columns && self.reading != Reading::Bytes {
            let row_blocks = row_blocks.max(wanted.min(tiles));
            (row_blocks, (wanted / row_blocks).clamp(1, panels))
        } else {
            (row_blocks, wanted.div_ceil(row_blocks).clamp(1, panels))
        }
    }

    /// The rows of the right operand that a block of the depth takes.
    pub(super) fn rows_of_weights(
        &self,
        segments: &Range<usize>,
        depth: &Range<usize>,
    ) -> Range<usize> {
        let start = segments.start * self.segment_len + depth.start;
        start..start + segments.len() * depth.len()
    }

    pub(super) fn depth_blocks(&self) -> impl Iterator<Item = DepthBlock> {
        let Self { segments, segment_len, .. } = *self;
        let groups = segments.div_ceil((BLOCK_DEPTH / segment_len.max(1)).max(1));
        let is_whole = self.reading == Reading::Bytes;
        let parts = if is_whole { 1 } else { segment_len.div_ceil(BLOCK_DEPTH).max(1) };
        (0..groups * parts).map(move |index| {
            let grains = share(segment_len.div_ceil(DEPTH_GRAIN), parts, index % parts);
            let depth = grains.start * DEPTH_GRAIN..segment_len.min(grains.end * DEPTH_GRAIN);
            (share(segments, groups, index / parts), depth)
        })
    }
}

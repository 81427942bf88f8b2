//! Cuts a product into tasks for threads, and each task into strips that fit the caches.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::Epilogue;
use super::pack::{Matrix, packed_len, panel_width};
use super::tile::{MAX_ROWS, Strip};
use crate::isa::vectorize;
use crate::{Cpu, Isa, Operand, unary};

/// The depth of a strip, at most. Its part of a panel should stay in the L1 cache.
const BLOCK_DEPTH: usize = 384;

/// The rows of a task, at most. A block of their depth should stay in the L2 cache.
const BLOCK_ROWS: usize = 144;

/// A task's table and spare floats take no more than this, unless one tile alone needs more.
const TABLE_BYTES: usize = 128 << 10;

/// Enough tasks that threads finish at about the same time.
const TASKS_PER_THREAD: usize = 6;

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

/// The extents of a batch of products.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub batches: usize,
    pub batching: Batching,
    pub rows: usize,
    pub columns: usize,
    pub segments: usize,
    pub segment_len: usize,
    /// The floats that [`Operands::locate`] may need for segments that it has to put together.
    pub spare_per_row: usize,
    pub spare_per_task: usize,
}

pub(crate) enum Rhs<'a> {
    Packed(&'a [f32]),
    /// Packed a block at a time, just before use. It must have one segment.
    Stored(Matrix<'a>),
}

pub(crate) trait Operands: Sync {
    /// Pushes every segment of each of the left operand's `rows`, in order.
    fn locate<'a>(
        &'a self,
        batch: usize,
        rows: Range<usize>,
        spare: &'a mut [f32],
        table: &mut RowTable<'a>,
    );

    fn rhs(&self, batch: usize) -> Rhs<'_>;
}

/// Pointers to segments, each known to be long enough and to outlive the table.
pub(crate) struct RowTable<'a> {
    pointers: &'a mut [*const f32],
    filled: usize,
    segment_len: usize,
    segments: PhantomData<&'a [f32]>,
}

impl<'a> RowTable<'a> {
    /// Adds the segment that `from` starts with.
    #[inline]
    pub fn push(&mut self, from: &'a [f32]) {
        self.pointers[self.filled] = from[..self.segment_len].as_ptr();
        self.filled += 1;
    }
}

/// The scratch that [`multiply`] needs.
pub(crate) fn scratch_bytes(cpu: &Cpu, shape: &Shape) -> usize {
    cpu.threads.count() * shape.scratch_parts(cpu.isa).iter().sum::<usize>()
}

pub(crate) fn multiply(
    cpu: &Cpu,
    shape: &Shape,
    operands: &impl Operands,
    epilogue: &Epilogue<'_>,
    scratch: &mut [u8],
    output: &mut [f32],
) {
    assert_eq!(output.len(), shape.batches * shape.rows * shape.columns);
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == shape.row_stride()));
    assert!(!matches!(epilogue.residual, Some(Operand::Slice(all)) if all.len() != output.len()));
    if output.is_empty() {
        return;
    }
    let panels = shape.columns.div_ceil(panel_width(cpu.isa));
    let (row_blocks, panel_blocks) = shape.task_grid(cpu.threads.count(), panels);
    let job = Job { isa: cpu.isa, shape, epilogue, output: output.as_mut_ptr() };
    let scratch = &mut scratch[..scratch_bytes(cpu, shape)];
    cpu.threads.for_each_task(
        shape.batches * row_blocks * panel_blocks,
        scratch,
        |task, scratch| {
            let (block, panel_block) = (task / panel_blocks, task % panel_blocks);
            let tiles = share(shape.rows.div_ceil(MAX_ROWS), row_blocks, block % row_blocks);
            let rows = tiles.start * MAX_ROWS..shape.rows.min(tiles.end * MAX_ROWS);
            let panels = share(panels, panel_blocks, panel_block);
            // SAFETY: tasks differ in their batch, rows or panels, so no two share an output element.
            unsafe { job.run_task(operands, block / row_blocks, rows, panels, scratch) };
        },
    );
}

/// Part `index` of `0..total`, cut into `parts` that are as equal as can be.
fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    total * index / parts..total * (index + 1) / parts
}

impl Shape {
    fn depth(&self) -> usize {
        self.segments * self.segment_len
    }

    fn row_stride(&self) -> usize {
        match self.batching {
            Batching::Stacked => self.columns,
            Batching::SideBySide => self.columns * self.batches,
        }
    }

    fn tiles_per_task(&self) -> usize {
        let row_bytes =
            self.segments * size_of::<*const f32>() + self.spare_per_row * size_of::<f32>();
        let rows = BLOCK_ROWS.min(TABLE_BYTES / row_bytes).min(self.rows);
        rows.div_ceil(MAX_ROWS).max(1)
    }

    /// The bytes of one thread's table, spare floats and freshly packed block.
    fn scratch_parts(&self, isa: Isa) -> [usize; 3] {
        let rows = self.tiles_per_task() * MAX_ROWS;
        [
            rows * self.segments * size_of::<*const f32>(),
            (rows * self.spare_per_row + self.spare_per_task) * size_of::<f32>(),
            self.depth().min(BLOCK_DEPTH) * panel_width(isa) * size_of::<f32>(),
        ]
        .map(|bytes| bytes.next_multiple_of(64))
    }

    /// Into how many parts the rows and the panels of each product are cut.
    fn task_grid(&self, threads: usize, panels: usize) -> (usize, usize) {
        let tiles = self.rows.div_ceil(MAX_ROWS);
        let row_blocks = tiles.div_ceil(self.tiles_per_task());
        if threads == 1 {
            return (row_blocks, 1);
        }
        let work = (self.rows * self.columns).saturating_mul(self.depth());
        let wanted = (threads * TASKS_PER_THREAD).div_ceil(self.batches).min(work / MIN_TASK_WORK);
        // The longer side is cut first, so that it is the smaller operand that all threads read.
        if self.rows > self.columns {
            let row_blocks = row_blocks.max(wanted.min(tiles));
            (row_blocks, (wanted / row_blocks).clamp(1, panels))
        } else {
            (row_blocks, wanted.div_ceil(row_blocks).clamp(1, panels))
        }
    }

    /// The depth in blocks: several whole segments, or a part of one.
    fn depth_blocks(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let Self { segments, segment_len, .. } = *self;
        let groups = segments.div_ceil((BLOCK_DEPTH / segment_len.max(1)).max(1));
        let parts = segment_len.div_ceil(BLOCK_DEPTH).max(1);
        (0..groups * parts).map(move |index| {
            (share(segments, groups, index / parts), share(segment_len, parts, index % parts))
        })
    }
}

struct Job<'a> {
    isa: Isa,
    shape: &'a Shape,
    epilogue: &'a Epilogue<'a>,
    output: *mut f32,
}

// SAFETY: `output` is only used by `run_task`, whose callers keep to parts that do not overlap.
unsafe impl Sync for Job<'_> {}

impl Job<'_> {
    /// # Safety
    ///
    /// The batch, rows and panels must lie within the shape, and belong to no other running task.
    unsafe fn run_task(
        &self,
        operands: &impl Operands,
        batch: usize,
        rows: Range<usize>,
        panels: Range<usize>,
        scratch: &mut [u8],
    ) {
        let Self { isa, shape, epilogue, .. } = *self;
        let (width, row_stride) = (panel_width(isa), shape.row_stride());
        let [table_bytes, spare_bytes, _] = shape.scratch_parts(isa);
        let (table, floats) = scratch.split_at_mut(table_bytes);
        let (spare, block) =
            bytemuck::cast_slice_mut(floats).split_at_mut(spare_bytes / size_of::<f32>());

        // SAFETY: any bits are a valid raw pointer, and only those that `push` wrote are followed.
        let (_, pointers, _) = unsafe { table.align_to_mut() };
        let mut table =
            RowTable { pointers, filled: 0, segment_len: shape.segment_len, segments: PhantomData };
        operands.locate(batch, rows.clone(), spare, &mut table);
        assert_eq!(table.filled, rows.len() * shape.segments);
        let rhs = operands.rhs(batch);
        assert!(
            !matches!(rhs, Rhs::Packed(all) if all.len() < packed_len(isa, shape.depth(), shape.columns))
        );

        let (corner, first_bias) = match shape.batching {
            Batching::Stacked => ((batch * shape.rows + rows.start) * row_stride, 0),
            Batching::SideBySide => {
                (rows.start * row_stride + batch * shape.columns, batch * shape.columns)
            }
        };
        let (clamp, activation) = epilogue.split_activation();
        for (segments, depth) in shape.depth_blocks() {
            let start = segments.start * shape.segment_len + depth.start;
            let end = start + segments.len() * depth.len();
            let (is_first, is_last) = (start == 0, end == shape.depth());
            for panel in panels.clone() {
                let (weights, upcoming) = match &rhs {
                    Rhs::Packed(all) => {
                        let at = |panel, row| {
                            all.as_ptr().wrapping_add((panel * shape.depth() + row) * width)
                        };
                        let next = match (panel + 1 < panels.end, is_last) {
                            (true, _) => at(panel + 1, start),
                            (false, false) => at(panels.start, end),
                            (false, true) => at(panels.end, 0),
                        };
                        (at(panel, start), next)
                    }
                    Rhs::Stored(matrix) => {
                        matrix.pack_rows(
                            isa,
                            start..end,
                            panel,
                            &mut block[..(end - start) * width],
                        );
                        (block.as_ptr(), block.as_ptr())
                    }
                };
                let (column, columns) = (panel * width, width.min(shape.columns - panel * width));
                let output = self.output.wrapping_add(corner + column);
                let strip = Strip {
                    rows: rows.len(),
                    table: table.pointers.as_ptr(),
                    segments_per_row: shape.segments,
                    segments: segments.clone(),
                    depth: depth.clone(),
                    panel: weights,
                    columns,
                    upcoming,
                    output,
                    row_stride,
                    scale: epilogue.scale,
                    bias: epilogue
                        .bias
                        .filter(|_| is_first)
                        .map(|bias| bias[first_bias + column..].as_ptr()),
                    // Later blocks add to what the earlier ones stored.
                    addend: match epilogue.residual {
                        Some(Operand::Slice(all)) if is_first => {
                            Some(all[corner + column..].as_ptr())
                        }
                        None if is_first => None,
                        _ => Some(output),
                    },
                    clamp: clamp.filter(|_| is_last),
                };
                // SAFETY: the table and the panel were checked above, and the output, bias and
                // residual by `multiply`. The caller vouches that this part of the output is ours.
                vectorize!(isa, |simd| unsafe { strip.run(simd) });

                if let Some(function) = activation.filter(|_| is_last) {
                    // SAFETY: these are the rows that the strip has just written.
                    let row = |row| unsafe {
                        std::slice::from_raw_parts_mut(output.add(row * row_stride), columns)
                    };
                    unary::map_pieces(
                        isa,
                        function,
                        (0..rows.len()).map(|index| (Operand::Output, row(index))),
                    );
                }
            }
        }
    }
}

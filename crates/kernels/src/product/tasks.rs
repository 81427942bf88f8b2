//! Runs a product's tasks. The checks that make the tile's raw pointers sound are here.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::Epilogue;
use super::blocking::{Batching, DepthBlock, Reading, Shape, distant_sets, share};
use super::encoded::{ByteRows, EncodedWeights, MAX_STREAMED_ROWS};
use super::pack::{Matrix, PanelSource, packed_len, panel_width};
use super::paired::Pairing;
use super::sparse::{self, Nonzeros};
use super::tile::{FEW_ROWS, MAX_ROWS, Strip, panels_abreast};
use crate::isa::vectorize;
use crate::{Cpu, Isa, Operand, unary};

pub(crate) enum Rhs<'a> {
    Packed(&'a [f32]),
    /// Read where it lies, or packed a block at a time just before use. It must have one segment.
    Stored(Matrix<'a>),
    /// Computed a block at a time, just before use.
    Computed(&'a dyn PanelSource),
    Encoded(EncodedWeights<'a>),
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

    /// For [`Reading::Bytes`], a task's rows of the left operand. They are then not located.
    fn lhs_bytes(&self, _rows: Range<usize>) -> Option<ByteRows<'_>> {
        None
    }

    /// Tasks start at multiples of this. Located rows must keep the default, which sizes their table.
    fn tile_rows(&self) -> usize {
        MAX_ROWS
    }

    /// Present if the left operand has been prepared for [pairing](super::paired). It is then not
    /// located.
    fn pairing(&self, _rows: Range<usize>) -> Option<Pairing<'_>> {
        None
    }
}

/// Pointers to segments, each known to be long enough and to outlive the table.
pub(crate) struct RowTable<'a> {
    pointers: &'a mut [*const f32],
    filled: usize,
    segment_len: usize,
    segments: PhantomData<&'a [f32]>,
}

impl<'a> RowTable<'a> {
    pub(super) fn new(memory: &'a mut [u8], segment_len: usize) -> Self {
        // SAFETY: any bits are a valid raw pointer, and only those that `push` wrote are followed.
        let (_, pointers, _) = unsafe { memory.align_to_mut() };
        Self { pointers, filled: 0, segment_len, segments: PhantomData }
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &'a [f32]> {
        // SAFETY: the table holds segments of this length, which outlive it.
        let segment = |&start| unsafe { slice::from_raw_parts(start, self.segment_len) };
        self.pointers[..self.filled].iter().map(segment)
    }

    /// Adds the segment that `from` starts with.
    #[inline]
    pub fn push(&mut self, from: &'a [f32]) {
        self.pointers[self.filled] = from[..self.segment_len].as_ptr();
        self.filled += 1;
    }

    /// Adds the last row `times` more. Each time, those of its `segments` that are in `image` move
    /// on by `step`.
    #[inline]
    pub fn repeat(&mut self, segments: usize, times: usize, image: &'a [f32], step: usize) {
        let rows = &mut self.pointers[self.filled - segments..self.filled + times * segments];
        for segment in 0..segments {
            let (mut pointer, mut stride) = (rows[segment], 0);
            if image.as_ptr_range().contains(&pointer) {
                let start = (pointer.addr() - image.as_ptr().addr()) / size_of::<f32>();
                (pointer, stride) = (
                    image[start..][..times.saturating_mul(step).saturating_add(self.segment_len)]
                        .as_ptr(),
                    step,
                );
            }
            for (time, row) in rows.chunks_exact_mut(segments).enumerate() {
                row[segment] = pointer.wrapping_add(time * stride);
            }
        }
        self.filled += times * segments;
    }
}

pub(crate) fn multiply(
    cpu: &Cpu,
    shape: &Shape,
    operands: &dyn Operands,
    epilogue: &Epilogue<'_>,
    scratch: &mut [u8],
    output: &mut [f32],
) {
    let len =
        shape.batches.checked_mul(shape.rows).and_then(|rows| rows.checked_mul(shape.columns));
    assert_eq!(Some(output.len()), len);
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == shape.row_stride()));
    assert!(!matches!(epilogue.residual, Some(Operand::Slice(all)) if all.len() != output.len()));
    if output.is_empty() {
        return;
    }
    let panels = shape.columns.div_ceil(panel_width(cpu.isa));
    let abreast = match shape.looks_for_zeros(cpu.isa) {
        true => sparse::COLUMNS / panel_width(cpu.isa),
        false if shape.reading == Reading::Floats => panels_abreast(shape.rows),
        false if shape.reading == Reading::Streamed => 2,
        false => 1,
    };
    let (row_blocks, panel_blocks) = shape.task_grid(cpu.threads.count(), panels.div_ceil(abreast));
    let tile_rows = operands.tile_rows();
    let job = Job { isa: cpu.isa, shape, epilogue, output: output.as_mut_ptr() };
    let scratch = &mut scratch[..shape.scratch_bytes(cpu)];
    cpu.threads.for_each_task(
        shape.batches * row_blocks * panel_blocks,
        scratch,
        |task, scratch| {
            let (block, panel_block) = (task / panel_blocks, task % panel_blocks);
            let rows =
                shape.task_rows(cpu.threads.count(), tile_rows, row_blocks, block % row_blocks);
            let sets = share(panels.div_ceil(abreast), panel_blocks, panel_block);
            let panels = sets.start * abreast..panels.min(sets.end * abreast);
            // SAFETY: tasks differ in their batch, rows or panels, so no two share an output
            // element.
            unsafe { job.run_task(operands, block / row_blocks, rows, panels, scratch) };
        },
    );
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
        operands: &dyn Operands,
        batch: usize,
        rows: Range<usize>,
        panels: Range<usize>,
        scratch: &mut [u8],
    ) {
        let Self { isa, shape, epilogue, .. } = *self;
        let (width, row_stride) = (panel_width(isa), shape.row_stride());
        let [table_bytes, mask_bytes, spare_bytes, sums_bytes, _] = shape.scratch_parts(isa);
        let (table, rest) = scratch.split_at_mut(table_bytes);
        let (masks, floats) = rest.split_at_mut(mask_bytes);
        let (spare, floats) =
            bytemuck::cast_slice_mut(floats).split_at_mut(spare_bytes / size_of::<f32>());
        let (sums, block) = floats.split_at_mut(sums_bytes / size_of::<f32>());

        let mut table = RowTable::new(table, shape.segment_len);
        let (rhs, pairing) = (operands.rhs(batch), operands.pairing(rows.clone()));
        let bytes = operands.lhs_bytes(rows.clone());
        assert!(matches!(rhs, Rhs::Encoded(_)) || !shape.reading.is_direct());
        assert_eq!(bytes.is_some(), shape.reading == Reading::Bytes);
        assert!(pairing.is_none() || !(shape.reading.is_direct() || shape.looks_for_zeros(isa)));
        if bytes.is_none() && pairing.is_none() {
            operands.locate(batch, rows.clone(), spare, &mut table);
            assert_eq!(table.filled, rows.len() * shape.segments);
        }
        if let Rhs::Packed(all) = rhs {
            let depth = shape.segments.checked_mul(shape.segment_len);
            let len = depth.and_then(|it| it.checked_mul(packed_len(isa, 1, shape.columns)));
            assert!(len.is_some_and(|len| all.len() >= len));
        }

        let source: Option<&dyn PanelSource> = match &rhs {
            Rhs::Packed(_) => None,
            Rhs::Encoded(_) if shape.reading.is_direct() => None,
            Rhs::Stored(matrix) => Some(matrix),
            Rhs::Computed(source) => Some(*source),
            Rhs::Encoded(weights) => Some(weights),
        };

        let (corner, first_bias) = match shape.batching {
            Batching::Stacked => ((batch * shape.rows + rows.start) * row_stride, 0),
            Batching::SideBySide => {
                (rows.start * row_stride + batch * shape.columns, batch * shape.columns)
            }
        };
        let (clamp, activation) = epilogue.split_activation();
        // The strip of a block of the depth and a set of panels, with its weights still to be found.
        let strip = |(segments, depth): &DepthBlock, set: &Range<usize>| {
            let Range { start, end } = shape.rows_of_weights(segments, depth);
            let (is_first, is_last, column) = (start == 0, end == shape.depth(), set.start * width);
            let output = self.output.wrapping_add(corner + column);
            let next = match (set.end < panels.end, is_last) {
                (true, _) => (set.end, start),
                (false, false) => (panels.start, end),
                (false, true) => (panels.end, 0),
            };
            let (panel, upcoming) = match rhs {
                Rhs::Packed(all) => {
                    let at = |(panel, row)| {
                        all.as_ptr().wrapping_add((panel * shape.depth() + row) * width)
                    };
                    (at((set.start, start)), at(next))
                }
                _ => {
                    let upcoming = source.and_then(|source| source.address(isa, next.1, next.0));
                    (std::ptr::null(), upcoming.unwrap_or(std::ptr::null()))
                }
            };
            Strip {
                rows: rows.len(),
                table: table.pointers.as_ptr(),
                segments_per_row: shape.segments,
                segments: segments.clone(),
                depth: depth.clone(),
                panel,
                columns: (set.len() * width).min(shape.columns - column),
                panel_stride: shape.depth() * width,
                panel_step: width,
                upcoming,
                output,
                row_stride,
                scale: epilogue.scale,
                unsigns_zeros: shape.may_skip_zeros,
                bias: epilogue
                    .bias
                    .filter(|_| is_first)
                    .map(|bias| bias[first_bias + column..].as_ptr()),
                // Later blocks add to what the earlier ones stored.
                addend: match epilogue.residual {
                    Some(Operand::Slice(all)) if is_first => Some(all[corner + column..].as_ptr()),
                    None if is_first => None,
                    _ => Some(output),
                },
                clamp: clamp.filter(|_| is_last),
            }
        };
        let activate = |output: *mut f32, columns: usize| {
            let Some(function) = activation else { return };
            // SAFETY: this is called with the rows that a strip has just written.
            let row =
                |row| unsafe { slice::from_raw_parts_mut(output.add(row * row_stride), columns) };
            unary::map_pieces(
                isa,
                function,
                (0..rows.len()).map(|index| (Operand::Output, row(index))),
            );
        };
        if let (Rhs::Encoded(weights), true) = (&rhs, shape.reading.is_direct()) {
            assert_eq!(shape.segments, 1);
            let mut floats = [&[][..]; MAX_STREAMED_ROWS];
            floats.iter_mut().zip(table.segments()).for_each(|(row, segment)| *row = segment);
            let weights = weights.panels(isa);
            for set in distant_sets(panels.clone(), shape.streams(isa)) {
                let sums = &mut sums[..set.len() * rows.len() * width];
                for block in shape.depth_blocks() {
                    sums.fill(0.0);
                    match &bytes {
                        Some(bytes) => weights.multiply_bytes(isa, &set, bytes, sums),
                        None => {
                            weights.stream(isa, &set, block.1.clone(), &floats[..rows.len()], sums)
                        }
                    }
                    let all = strip(&block, &panels);
                    vectorize!(isa, |simd| {
                        for (panel, sums) in set.iter().zip(sums.chunks_exact(rows.len() * width)) {
                            let own = all.narrowed((panel - panels.start) * width, width);
                            // SAFETY: `multiply` checked the output, bias and residual. The caller
                            // vouches that this part of the output is ours.
                            unsafe { own.store_rows(simd, sums) };
                        }
                    });
                }
            }
            let all = strip(&(0..1, 0..shape.segment_len), &panels);
            return activate(all.output, all.columns);
        }

        let stored = if let Rhs::Stored(it) = rhs {
            it.aligned_rows([shape.depth(), shape.columns])
        } else {
            None
        };
        // Few rows use each weight so seldom that whole panels are best read where they lie.
        let reads_in_place = stored.is_some() && rows.len() <= FEW_ROWS;
        let mut run_strip =
            |depth_block: &DepthBlock, set: Range<usize>, nonzeros: Option<&Nonzeros<'_>>| {
                let mut strip = strip(depth_block, &set);
                let weights = shape.rows_of_weights(&strip.segments, &strip.depth);
                let (output, columns) = (strip.output, strip.columns);
                let in_place =
                    reads_in_place && columns == set.len() * width || shape.is_thin(depth_block);
                if let Some((all, row_stride)) = stored.filter(|_| in_place) {
                    strip.panel =
                        all.as_ptr().wrapping_add(weights.start * row_stride + set.start * width);
                    (strip.panel_stride, strip.panel_step, strip.upcoming) =
                        (width, row_stride, strip.panel);
                } else if let Some(source) = source {
                    strip.panel_stride = weights.len() * width;
                    for (index, panel) in set.clone().enumerate() {
                        let packed = &mut block[index * strip.panel_stride..][..strip.panel_stride];
                        source.pack_rows(isa, weights.clone(), panel, packed);
                    }
                    strip.panel = block.as_ptr();
                    if strip.upcoming.is_null() {
                        strip.upcoming = strip.panel;
                    }
                }
                // SAFETY: the table and the panels were checked above, and the output, bias and
                // residual by `multiply`. The caller vouches that this part of the output is ours.
                unsafe {
                    match (nonzeros, pairing) {
                        (Some(it), _) => vectorize!(isa, |simd| it.run(simd, strip, sums)),
                        (_, Some(it)) => vectorize!(isa, |simd| it.run(simd, strip, set.start)),
                        _ if shape.is_thin(depth_block) => {
                            vectorize!(isa, |simd| strip.run_thin(simd))
                        }
                        _ => vectorize!(isa, |simd| strip.run(simd)),
                    }
                }
                if weights.end == shape.depth() {
                    activate(output, columns);
                }
            };

        // Whole panels go `abreast`, and then the others one by one.
        let sets = |abreast: usize| {
            let whole = panels.end.min(shape.columns / width) - panels.start;
            let singles = panels.start + whole / abreast * abreast;
            let sets =
                (panels.start..singles).step_by(abreast).map(move |panel| panel..panel + abreast);
            sets.chain((singles..panels.end).map(|panel| panel..panel + 1))
        };
        let is_packed = source.is_none();
        let abreast = if (is_packed || reads_in_place) && pairing.is_none() {
            panels_abreast(rows.len())
        } else {
            1
        };
        if rows.len() <= FEW_ROWS {
            // Nothing is used twice, so the weights are read in the order in which they lie.
            return sets(abreast).for_each(|set| {
                shape.depth_blocks().for_each(|block| run_strip(&block, set.clone(), None))
            });
        }
        for block in shape.depth_blocks() {
            let mut nonzeros = None;
            if (is_packed || shape.reading == Reading::Expanded) && shape.looks_for_zeros(isa) {
                let (masks, strip) = (bytemuck::cast_slice_mut(masks), strip(&block, &panels));
                // SAFETY: the table was checked above.
                nonzeros = vectorize!(isa, |simd| unsafe { Nonzeros::find(simd, &strip, masks) });
            }
            for set in sets(if nonzeros.is_some() { sparse::COLUMNS / width } else { abreast }) {
                run_strip(&block, set.clone(), nonzeros.as_ref().filter(|_| set.len() > 1));
            }
        }
    }
}

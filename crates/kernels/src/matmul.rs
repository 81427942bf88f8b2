//! Batched matrix products.

use std::ops::Range;

use crate::product::{
    self, BYTE_BLOCK, Batching, ByteBlock, ByteRows, EncodedMatrix, EncodedWeights, Epilogue,
    Matrix, Operands, PerBlock, Reading, Rhs, RowTable, Shape, Unaligned, paired, round_to_bytes,
};
use crate::runs::Runs;
use crate::{Cpu, Isa};

/// The extents of `[batch..., rows, depth]` times `[batch..., depth, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct MatMul<'a> {
    pub batch: &'a [usize],
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether the left operand is likely to have many zeros, and the right one is packed and finite.
    pub may_skip_zeros: bool,
    /// Present if the weights will be [`Weights::Encoded`].
    pub encoded: Option<EncodedProduct>,
    /// Whether a [`Survey`](product::Survey) will come with the weights.
    pub is_paired: bool,
}

/// What decides how encoded weights are read.
#[derive(Clone, Copy, Debug)]
pub struct EncodedProduct {
    pub matrix: EncodedMatrix,
    /// The rows of the whole product, of which a run may be one band. All bands then round alike.
    pub all_rows: usize,
    /// Whether the left operand is rounded to bytes. The matrix must
    /// [take them](EncodedMatrix::takes_bytes).
    pub rounds_lhs: bool,
}

/// An operand where it is stored, with a stride for each batch axis and then for its own two.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a, T> {
    pub data: &'a [T],
    pub strides: &'a [isize],
}

#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// One matrix for the whole batch, from [`pack`].
    Packed(&'a [f32]),
    /// The same, from [`pack_encoded`].
    Encoded(EncodedWeights<'a>),
    Stored(Strided<'a, Unaligned>),
}

/// The length of what [`pack`] writes.
pub fn packed_len(isa: Isa, depth: usize, columns: usize) -> usize {
    product::packed_len(isa, depth, columns)
}

/// Packs a constant right operand of `[depth, columns]`. `after_piece` is called whenever a part of
/// it is done with, so that it can leave memory.
pub fn pack(
    cpu: &Cpu,
    weights: Strided<'_, Unaligned>,
    [depth, columns]: [usize; 2],
    packed: &mut [f32],
    after_piece: &dyn Fn(),
) {
    product::pack(cpu, weights.matrix(0, depth, columns), packed, after_piece);
}

/// The same for codes, whose strides count codes, with their zero points and scales.
pub fn pack_encoded(
    cpu: &Cpu,
    matrix: EncodedMatrix,
    codes: Strided<'_, u8>,
    per_block: [PerBlock<'_>; 2],
    packed: &mut [u32],
    after_piece: &dyn Fn(),
) {
    matrix.pack(cpu, codes.matrix(0, matrix.depth, matrix.columns), per_block, packed, after_piece);
}

/// The same for `f32` weights that the 16-bit format of `matrix` holds exactly.
pub fn pack_narrowed(
    cpu: &Cpu,
    matrix: EncodedMatrix,
    weights: Strided<'_, Unaligned>,
    packed: &mut [u32],
    after_piece: &dyn Fn(),
) {
    matrix.pack_floats(cpu, weights.matrix(0, matrix.depth, matrix.columns), packed, after_piece);
}

/// Reads one column of what [`pack`] wrote. `output` is as long as the depth.
pub fn unpack_column(isa: Isa, packed: &[f32], column: usize, output: &mut [f32]) {
    let width = product::panel_width(isa);
    let panel = &packed[column / width * width * output.len()..];
    for (element, row) in output.iter_mut().zip(panel.chunks_exact(width)) {
        *element = row[column % width];
    }
}

impl MatMul<'_> {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        // The strides decide whether a batch is run as one tall product.
        let mut tasks =
            self.shape(true).scratch_bytes(cpu).max(self.shape(false).scratch_bytes(cpu));
        if self.is_paired {
            tasks = tasks.max(paired::scratch_bytes(cpu, &self.shape(true)));
        }
        tasks + self.byte_blocks(cpu) * size_of::<ByteBlock>()
    }

    /// How many blocks of bytes the left operand is rounded to.
    fn byte_blocks(&self, cpu: &Cpu) -> usize {
        let shape = self.shape(true);
        if shape.reading != Reading::Bytes {
            return 0;
        }
        let height = shape.byte_group_rows(cpu.threads.count());
        shape.rows.next_multiple_of(height) * (self.depth / BYTE_BLOCK)
    }

    /// The elements of each row of `lhs` must be next to each other.
    pub fn run(
        &self,
        cpu: &Cpu,
        lhs: Strided<'_, f32>,
        (rhs, survey): (Weights<'_>, &[f32]),
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let axes = self.batch.len();
        assert!(self.depth <= 1 || lhs.strides[axes + 1] == 1);
        let rhs_strides = match rhs {
            Weights::Packed(_) | Weights::Encoded(_) => &[0; crate::MAX_RANK][..axes],
            Weights::Stored(stored) => &stored.strides[..axes],
        };
        let batches = Runs::new(self.batch, [&lhs.strides[..axes], rhs_strides]);
        let row_stride = lhs.strides[axes];
        // Products that share their weights and whose rows follow on are one tall product.
        let is_tall = batches.axis(1).len == 1
            && batches.axis(0).strides == [row_stride * self.rows as isize, 0];
        if let (Weights::Stored(rhs), false, true) = (rhs, is_tall, self.is_tiny()) {
            return self.run_tiny(cpu, (lhs, rhs), epilogue, output);
        }
        let row_stride = row_stride as usize;
        let mut operands =
            Factors { matmul: self, lhs: lhs.data, bytes: None, row_stride, rhs, batches };

        let byte_blocks = self.byte_blocks(cpu);
        let shape = self.shape(is_tall || byte_blocks > 0);
        if self.is_paired && shape.batches == 1 {
            return paired::multiply(cpu, (&shape, &operands), survey, epilogue, scratch, output);
        }
        let (scratch, bytes) = scratch.split_at_mut(shape.scratch_bytes(cpu));
        if shape.reading == Reading::Bytes {
            let blocks =
                bytemuck::cast_slice_mut(&mut bytes[..byte_blocks * size_of::<ByteBlock>()]);
            let row = |row| operands.row(row / self.rows, row % self.rows);
            let height = shape.byte_group_rows(cpu.threads.count());
            if byte_blocks > 0 {
                round_to_bytes(cpu, [shape.rows, height], &row, blocks);
            }
            operands.bytes = Some((blocks, height));
        }
        product::multiply(cpu, &shape, &operands, epilogue, scratch, output);
    }

    fn shape(&self, is_tall: bool) -> Shape {
        let count: usize = self.batch.iter().product();
        let (batches, rows) = if is_tall { (1, count * self.rows) } else { (count, self.rows) };
        Shape {
            batches,
            batching: Batching::Stacked,
            rows,
            columns: self.columns,
            segments: 1,
            segment_len: self.depth,
            spare_per_row: 0,
            spare_per_task: 0,
            may_skip_zeros: self.may_skip_zeros,
            reading: match self.encoded {
                None => Reading::Floats,
                Some(it) if it.rounds_lhs => Reading::Bytes,
                Some(it) if it.all_rows <= it.matrix.max_streamed_rows() => Reading::Streamed,
                Some(_) => Reading::Expanded,
            },
        }
    }
}

impl<'a, T> Strided<'a, T> {
    fn matrix(&self, offset: usize, depth: usize, columns: usize) -> Matrix<'a, T> {
        let own = &self.strides[self.strides.len() - 2..];
        Matrix {
            data: self.data.get(offset..).unwrap_or_default(),
            columns,
            column_stride: own[1] as usize,
            segments: 1,
            segment_stride: 0,
            segment_len: depth,
            row_stride: own[0] as usize,
        }
    }
}

struct Factors<'a> {
    matmul: &'a MatMul<'a>,
    lhs: &'a [f32],
    /// The rounded left operand, and the rows in each of its groups.
    bytes: Option<(&'a [ByteBlock], usize)>,
    row_stride: usize,
    rhs: Weights<'a>,
    batches: Runs<2>,
}

impl<'a> Factors<'a> {
    fn row(&self, batch: usize, row: usize) -> &'a [f32] {
        let start = self.batches.offsets(batch)[0] as usize + row * self.row_stride;
        &self.lhs[start..][..self.matmul.depth]
    }
}

impl Operands for Factors<'_> {
    fn locate<'a>(
        &'a self,
        batch: usize,
        rows: Range<usize>,
        _: &'a mut [f32],
        table: &mut RowTable<'a>,
    ) {
        let start = self.batches.offsets(batch)[0] as usize;
        for row in rows {
            // With a depth of 0 there is no data, whatever the strides say.
            table.push(self.lhs.get(start + row * self.row_stride..).unwrap_or_default());
        }
    }

    fn lhs_bytes(&self, rows: Range<usize>) -> Option<ByteRows<'_>> {
        let (all, capacity) = self.bytes?;
        let blocks = &all[rows.start * (self.matmul.depth / BYTE_BLOCK)..];
        Some(ByteRows { blocks, capacity, len: rows.len() })
    }

    fn rhs(&self, batch: usize) -> Rhs<'_> {
        let (offset, MatMul { depth, columns, .. }) =
            (self.batches.offsets(batch)[1], *self.matmul);
        match self.rhs {
            Weights::Packed(packed) => Rhs::Packed(packed),
            Weights::Encoded(weights) => Rhs::Encoded(weights),
            Weights::Stored(stored) => Rhs::Stored(stored.matrix(offset as usize, depth, columns)),
        }
    }
}

//! Convolutions of channels-last images, as products whose rows point into the image.

use std::ops::Range;

use crate::product::{
    self, Batching, EncodedMatrix, EncodedWeights, Epilogue, Matrix, Operands, PerBlock, Reading,
    Rhs, RowTable, Shape, Unaligned, paired,
};
use crate::{Cpu, Isa, Window};

/// With fewer channels than this, one tap is too short a segment, so a line of taps makes one.
const FEW_CHANNELS: usize = 16;

/// The extents of a convolution's weights. The channel counts are per group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filters {
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
}

impl Filters {
    /// The length of what [`pack`](Self::pack) writes.
    pub fn packed_len(&self, isa: Isa) -> usize {
        self.groups * product::packed_len(isa, self.taps * self.inputs, self.outputs)
    }

    /// Packs weights that are stored as `[groups * outputs, inputs, taps]`.
    pub fn pack(&self, cpu: &Cpu, weights: &[Unaligned], packed: &mut [f32]) {
        let filter_len = self.inputs * self.taps;
        let groups = packed.chunks_exact_mut((packed.len() / self.groups).max(1));
        for (group, packed) in groups.enumerate() {
            let matrix = self.matrix(&weights[group * self.outputs * filter_len..]);
            product::pack(cpu, matrix, packed, &|| ());
        }
    }

    /// The same for the codes of one group, with their zero points and scales.
    pub fn pack_encoded(
        &self,
        cpu: &Cpu,
        matrix: EncodedMatrix,
        codes: &[u8],
        per_block: [PerBlock<'_>; 2],
        packed: &mut [u32],
    ) {
        assert_eq!(
            (self.groups, self.taps * self.inputs, self.outputs),
            (1, matrix.depth, matrix.columns)
        );
        matrix.pack(cpu, self.matrix(codes), per_block, packed, &|| ());
    }

    /// One group's weights, with each tap's channels together.
    fn matrix<'a, T>(&self, data: &'a [T]) -> Matrix<'a, T> {
        Matrix {
            data,
            columns: self.outputs,
            column_stride: self.inputs * self.taps,
            segments: self.taps,
            segment_stride: 1,
            segment_len: self.inputs,
            row_stride: self.taps,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// From [`Filters::pack`].
    Packed(&'a [f32]),
    /// From [`Filters::pack_encoded`].
    Encoded(EncodedWeights<'a>),
}

#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub images: usize,
    pub window: Window,
    pub filters: Filters,
    /// Whether the image is likely to have many zeros, and the weights are finite.
    pub may_skip_zeros: bool,
    /// Whether the weights will be [`Weights::Encoded`].
    pub is_encoded: bool,
    /// Whether a [`Survey`](product::Survey) will come with them. There must be one group.
    pub is_paired: bool,
}

impl Conv {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        match self.is_paired {
            true => paired::scratch_bytes(cpu, &self.shape()),
            false => self.shape().scratch_bytes(cpu),
        }
    }

    pub fn run(
        &self,
        cpu: &Cpu,
        input: &[f32],
        (weights, survey): (Weights<'_>, &[f32]),
        epilogue: &Epilogue<'_>,
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        let patches = Patches { conv: self, input, weights };
        if self.is_paired {
            paired::multiply(cpu, (&self.shape(), &patches), survey, epilogue, scratch, output);
        } else {
            product::multiply(cpu, &self.shape(), &patches, epilogue, scratch, output);
        }
    }

    /// Whether the taps along `x` are next to each other in memory, and worth joining.
    fn joins_taps(&self) -> bool {
        let (filters, x) = (self.filters, self.window.x);
        filters.groups == 1 && filters.inputs < FEW_CHANNELS && x.dilation == 1 && x.kernel > 1
    }

    fn shape(&self) -> Shape {
        let Self {
            images, window: Window { z, y, x }, filters, may_skip_zeros, is_encoded, ..
        } = *self;
        let joined = if self.joins_taps() { x.kernel } else { 1 };
        let segment_len = joined * filters.inputs;
        let has_cut_lines = self.joins_taps() && x.before + x.after > 0;
        Shape {
            batches: filters.groups,
            batching: Batching::SideBySide,
            rows: images * z.output * y.output * x.output,
            columns: filters.outputs,
            segments: filters.taps / joined,
            segment_len,
            spare_per_row: if has_cut_lines { z.kernel * y.kernel * segment_len } else { 0 },
            spare_per_task: segment_len,
            may_skip_zeros,
            reading: if is_encoded { Reading::Expanded } else { Reading::Floats },
        }
    }
}

struct Patches<'a> {
    conv: &'a Conv,
    input: &'a [f32],
    weights: Weights<'a>,
}

impl Operands for Patches<'_> {
    fn locate<'a>(
        &'a self,
        group: usize,
        pixels: Range<usize>,
        spare: &'a mut [f32],
        table: &mut RowTable<'a>,
    ) {
        let Conv { window: window @ Window { z, y, x }, filters, .. } = *self.conv;
        let channels = filters.groups * filters.inputs;
        let at = |pixel: usize| &self.input[pixel * channels + group * filters.inputs..];
        if z.is_pointwise() && y.is_pointwise() && x.is_pointwise() {
            table.push(at(pixels.start));
            return table.repeat(1, pixels.len() - 1, self.input, channels);
        }

        let segment_len = self.conv.shape().segment_len;
        let (zeros, mut spare) = spare.split_at_mut(segment_len);
        zeros.fill(0.0);
        let zeros: &[f32] = zeros;
        let segments_per_line = if self.conv.joins_taps() { 1 } else { x.kernel };

        let (segments, last_whole) = (self.conv.shape().segments, x.last_whole());
        for (line, mut columns) in lines(pixels, x.output) {
            let place @ [_, plane, row] = window.place_of_line(line);
            let (z_taps, y_taps) = (z.taps(plane), y.taps(row));
            while let Some(column) = columns.next() {
                let x_taps = x.taps(column);
                for taps @ [z_tap, y_tap] in pairs(z.kernel, y.kernel) {
                    if !z_taps.contains(&z_tap) || !y_taps.contains(&y_tap) || x_taps.is_empty() {
                        (0..segments_per_line).for_each(|_| table.push(zeros));
                        continue;
                    }
                    let source_line = window.source_line(place, taps);
                    let first = at(source_line * x.input + x.source(column, x_taps.start));
                    if segments_per_line == x.kernel {
                        (0..x_taps.start).for_each(|_| table.push(zeros));
                        (0..x_taps.len())
                            .for_each(|tap| table.push(&first[tap * x.dilation * channels..]));
                        (x_taps.end..x.kernel).for_each(|_| table.push(zeros));
                    } else if x_taps.len() == x.kernel {
                        table.push(first);
                    } else {
                        // The line sticks out of the image, so it is put together with its padding.
                        let joined;
                        (joined, spare) = spare.split_at_mut(segment_len);
                        joined.fill(0.0);
                        let inside = &mut joined[x_taps.start * channels..x_taps.end * channels];
                        inside.copy_from_slice(&first[..inside.len()]);
                        table.push(joined);
                    }
                }
                // Until the window reaches the edge, the next pixels' patches are this one's,
                // moved.
                if x_taps.len() == x.kernel {
                    let times = columns.len().min(last_whole - column);
                    table.repeat(segments, times, self.input, x.stride * channels);
                    columns.start += times;
                }
            }
        }
    }

    fn rhs(&self, group: usize) -> Rhs<'_> {
        match self.weights {
            Weights::Packed(all) => {
                let len = all.len() / self.conv.filters.groups;
                Rhs::Packed(&all[group * len..][..len])
            }
            Weights::Encoded(weights) => Rhs::Encoded(weights),
        }
    }
}

/// Cuts a range of pixels into lines of `width`: each line's number, and its columns in the range.
fn lines(pixels: Range<usize>, width: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (pixels.start / width..pixels.end.div_ceil(width)).map(move |line| {
        let start = line * width;
        (line, pixels.start.saturating_sub(start)..width.min(pixels.end - start))
    })
}

/// The positions in a grid, in row-major order, without dividing.
fn pairs(rows: usize, columns: usize) -> impl Iterator<Item = [usize; 2]> {
    let next = move |&[row, column]: &[usize; 2]| {
        Some(if column + 1 < columns { [row, column + 1] } else { [row + 1, 0] })
    };
    std::iter::successors(Some([0, 0]), next).take(rows * columns)
}

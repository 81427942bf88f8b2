//! The forms in which kernels want their constant operands.

use bayplan_graph::{Constant, Encoded, Encoding, Invalid, WeightFormat};
use bayplan_kernels::conv::Filters;
use bayplan_kernels::matmul::{self, Strided};
use bayplan_kernels::product::{
    EncodedMatrix, EncodedWeights, Format, PerBlock, Scales, Survey, ZeroPoints,
};
use bayplan_kernels::{Cpu, Isa, depthwise, formats, integer_matmul, winograd};
use bayplan_tensor::{ElementType, shape};
use bytemuck::{cast_slice, cast_slice_mut};

/// Plain constants are copied in pieces of this size, so that no more of one is in memory twice.
pub(crate) const PIECE_BYTES: usize = 4 << 20;

/// Smaller `f32` weights stay in the cache, and would gain nothing from being narrowed.
const LEAST_NARROWED: usize = 1 << 14;

/// The code that reads a format. Weights in any other are loaded as `f32`.
fn kernels_for(format: WeightFormat) -> Option<Format> {
    Some(match format {
        WeightFormat::F32 => return None,
        WeightFormat::F16 => formats::F16,
        WeightFormat::BF16 => formats::BF16,
        WeightFormat::U8 => formats::U8,
        WeightFormat::I8 => formats::I8,
        WeightFormat::U4 => formats::U4,
        WeightFormat::I4 => formats::I4,
        WeightFormat::U2 => formats::U2,
        WeightFormat::FP4 => formats::FP4,
        WeightFormat::NF4 => formats::NF4,
    })
}

/// How `weights` can stay encoded in a product whose columns go along `column_axis`.
pub(crate) fn encoding(weights: &Constant, column_axis: usize) -> Option<Encoding> {
    weights.encoded()?.encoding(column_axis).filter(|it| kernels_for(it.format).is_some())
}

/// For the plan.
pub(crate) fn note(encoding: Option<Encoding>) -> String {
    encoding.map_or_else(String::new, |encoding| format!(" of {}", encoding.format))
}

/// A product's weights of `[depth, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrix {
    pub depth: usize,
    pub columns: usize,
    /// Of the elements, or of the codes if they are encoded.
    pub strides: [isize; 2],
    pub encoding: Option<Encoding>,
    /// Whether its reader could use a [`Survey`].
    pub may_pair: bool,
}

impl Matrix {
    /// The narrowest form of `weights`, whose depth and columns go along `axes`. Any other axes have
    /// the length 1.
    pub fn of(weights: &Constant, axes: [usize; 2]) -> Self {
        let [depth, columns] = axes.map(|axis| weights.shape()[axis]);
        let (encoding, strides) = match encoding(weights, axes[1]).zip(weights.encoded()) {
            Some((encoding, encoded)) => (Some(encoding), encoded.code_strides()),
            None => (narrowing(weights, axes[1], depth), shape::strides(weights.shape())),
        };
        Self { depth, columns, strides: axes.map(|axis| strides[axis]), encoding, may_pair: false }
    }
}

/// How `f32` weights are encoded in 16 bits, if that loses nothing.
fn narrowing(weights: &Constant, column_axis: usize, depth: usize) -> Option<Encoding> {
    let is_large =
        weights.element() == ElementType::F32 && weights.element_count() >= LEAST_NARROWED;
    let format = is_large.then(|| weights.narrowest_float()).filter(|it| it.bits() < 32)?;
    let zero_points = bayplan_graph::ZeroPoints::Shared(0);
    Some(Encoding { format, column_axis, block_len: depth, scales: None, zero_points })
}

/// The codes of `constant`, unless its elements are read as `f32`.
pub(crate) fn codes_of(constant: &Constant, wanted: Option<Encoding>) -> Option<&Encoded> {
    constant
        .encoded()
        .filter(|_| wanted.is_some_and(|it| encoding(constant, it.column_axis) == Some(it)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packing {
    Plain,
    Matrix(Matrix),
    Filters { filters: Filters, encoding: Option<Encoding>, may_pair: bool },
    Winograd(winograd::Filters),
    Depthwise { channels: usize, taps: usize },
    Integers(integer_matmul::Weights),
}

impl Packing {
    pub fn packed_bytes(self, isa: Isa, stored_bytes: usize) -> usize {
        let words = match (self, self.encoded()) {
            (_, Some((matrix, _))) => matrix.packed_len(isa),
            (Self::Plain, _) => return stored_bytes,
            (Self::Depthwise { channels, taps }, _) => channels * taps,
            (Self::Matrix(matrix), _) => matmul::packed_len(isa, matrix.depth, matrix.columns),
            (Self::Filters { filters, .. }, _) => filters.packed_len(isa),
            (Self::Winograd(filters), _) => filters.packed_len(isa),
            (Self::Integers(weights), _) => weights.packed_len(isa),
        };
        (words + self.survey(isa).map_or(0, Survey::floats)) * size_of::<u32>()
    }

    /// What follows the weights, if their products are paired.
    pub fn survey(self, isa: Isa) -> Option<Survey> {
        match self {
            Self::Matrix(it) if it.may_pair => Survey::new(isa, it.depth, it.columns),
            Self::Filters { filters, may_pair: true, .. } if filters.groups == 1 => {
                Survey::new(isa, filters.taps * filters.inputs, filters.outputs)
            }
            _ => None,
        }
    }

    /// The packed weights, and their survey.
    pub fn split(self, isa: Isa, packed: &[f32]) -> (&[f32], &[f32]) {
        packed.split_at(packed.len() - self.survey(isa).map_or(0, Survey::floats))
    }

    /// What the kernels need to know of the weights, if they stay encoded.
    pub fn encoded(self) -> Option<(EncodedMatrix, Encoding)> {
        let (depth, columns, encoding) = match self {
            Self::Matrix(matrix) => (matrix.depth, matrix.columns, matrix.encoding?),
            Self::Filters { filters, encoding, .. } => {
                (filters.taps * filters.inputs, filters.outputs, encoding?)
            }
            _ => return None,
        };
        let Encoding { format, block_len, .. } = encoding;
        let scales = match encoding.scales {
            None => Scales::None,
            Some(WeightFormat::F16) => Scales::F16,
            Some(WeightFormat::BF16) => Scales::Bf16,
            Some(_) => Scales::F32,
        };
        let zero_points = match encoding.zero_points {
            bayplan_graph::ZeroPoints::Shared(zero) => ZeroPoints::Shared(zero),
            bayplan_graph::ZeroPoints::Bytes => {
                ZeroPoints::Bytes { lowest: if format.is_signed_integer() { -128 } else { 0 } }
            }
            bayplan_graph::ZeroPoints::Floats => ZeroPoints::Floats,
        };
        let format = kernels_for(format)?;
        Some((EncodedMatrix { format, depth, columns, block_len, scales, zero_points }, encoding))
    }

    /// The memory that packing `constant` takes besides the result, and besides one piece of it.
    pub fn working_bytes(self, constant: &Constant) -> usize {
        let encoded = codes_of(constant, self.encoded().map(|(_, encoding)| encoding));
        let read = encoded.map_or(constant, Encoded::codes);
        let is_in_pieces = read.is_stored() && matches!(self, Self::Plain | Self::Matrix(_));
        let bytes = if is_in_pieces { 0 } else { read.loading_bytes() };
        (bytes + encoded.map_or(0, Encoded::per_block_bytes)).saturating_sub(PIECE_BYTES)
    }

    /// Makes the constant's bytes, if it has none, and lets go of them again.
    pub fn pack_constant(
        self,
        cpu: &Cpu,
        constant: &Constant,
        packed: &mut [u8],
    ) -> Result<(), Invalid> {
        let survey = self.survey(cpu.isa);
        let survey_bytes = survey.map_or(0, Survey::floats) * size_of::<f32>();
        let (packed, findings) = packed.split_at_mut(packed.len() - survey_bytes);
        if let Some((matrix, encoding)) = self.encoded()
            && let Some(encoded) = codes_of(constant, Some(encoding))
        {
            let (codes, parts) =
                (encoded.codes().load()?, encoded.load_per_block(encoding.column_axis)?);
            let [zero_points, scales] = parts.each_ref().map(|part| {
                move |column, block| part.as_ref().map_or(0.0, |part| part.get(column, block))
            });
            let (per_block, packed): ([PerBlock<'_>; 2], _) =
                ([&zero_points, &scales], cast_slice_mut(packed));
            match self {
                Self::Matrix(Matrix { strides, .. }) => {
                    let stored = Strided { data: codes.bytes(), strides: &strides };
                    matmul::pack_encoded(cpu, matrix, stored, per_block, packed, &|| codes.evict());
                }
                Self::Filters { filters, .. } => {
                    filters.pack_encoded(cpu, matrix, codes.bytes(), per_block, packed)
                }
                _ => unreachable!("no other form is encoded"),
            }
        } else {
            self.pack(cpu, constant.load()?.bytes(), packed, &|| constant.evict());
        }
        constant.evict();
        if let Some(survey) = survey {
            let words = cast_slice(packed);
            let encoded =
                self.encoded().map(|(matrix, _)| EncodedWeights { matrix, packed: words });
            survey.take(cpu, (cast_slice(packed), encoded), cast_slice_mut(findings));
        }
        Ok(())
    }

    /// `after_piece` is called whenever a part of `stored` is done with.
    pub fn pack(self, cpu: &Cpu, stored: &[u8], packed: &mut [u8], after_piece: &dyn Fn()) {
        if packed.is_empty() {
            return;
        }
        let (data, _) = stored.as_chunks();
        match self {
            Self::Plain => {
                for (from, to) in stored.chunks(PIECE_BYTES).zip(packed.chunks_mut(PIECE_BYTES)) {
                    cpu.threads.for_each_chunk(to, PIECE_BYTES / 2, |start, chunk| {
                        chunk.copy_from_slice(&from[start..][..chunk.len()]);
                    });
                    after_piece();
                }
            }
            Self::Matrix(Matrix { depth, columns, strides, .. }) => {
                let weights = Strided { data, strides: &strides };
                if let Some((matrix, _)) = self.encoded() {
                    matmul::pack_narrowed(
                        cpu,
                        matrix,
                        weights,
                        cast_slice_mut(packed),
                        after_piece,
                    );
                } else {
                    matmul::pack(
                        cpu,
                        weights,
                        [depth, columns],
                        cast_slice_mut(packed),
                        after_piece,
                    );
                }
            }
            Self::Winograd(filters) => filters.pack(cpu, data, cast_slice_mut(packed)),
            Self::Filters { filters, .. } => filters.pack(cpu, data, cast_slice_mut(packed)),
            Self::Integers(weights) => weights.pack(cpu, stored, cast_slice_mut(packed)),
            Self::Depthwise { channels, .. } => {
                depthwise::pack(data, channels, cast_slice_mut(packed))
            }
        }
    }
}

//! The weights of a product in the order in which its shader reads them.

use bayplan_graph::{Constant, Encoded, Encoding, Invalid, PerBlock, WeightFormat, ZeroPoints};
use bayplan_tensor::shape::{Offsets, strides};
use bayplan_tensor::{ElementType, Tensor};
use half::f16;

use crate::formats;
use crate::shader::{Given, is_half};

/// With `half_weights`, the largest weight must be in this range. Below it, the others would lose
/// their digits.
pub(crate) const FITS_HALVES: std::ops::Range<f32> = 1e-3..65504.0;

/// Rows of columns, which are filled up to whole quads. A word holds one column's codes of as many
/// rows as fit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    /// The columns are last. The strides count elements, or the codes of encoded weights.
    shape: Vec<usize>,
    strides: Vec<isize>,
    form: Form,
    /// Where its columns begin among those of the weights, of which it may be one *panel*.
    first_column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    Floats,
    /// The weights are rounded to `f16`, as the user has asked.
    Rounded,
    Encoded(Encoding),
}

impl Packing {
    pub fn floats(shape: &[usize], strides: &[isize]) -> Self {
        let (shape, strides) = (shape.to_vec(), strides.to_vec());
        Self { shape, strides, form: Form::Floats, first_column: 0 }
    }

    /// The narrowest form for `weights`. `order` turns the strides of their axes into those of
    /// `shape`, whose last axis is their `column_axis`.
    pub fn of(
        weights: &Constant,
        shape: &[usize],
        order: impl Fn(&[isize]) -> Vec<isize>,
        column_axis: usize,
        may_round: bool,
    ) -> Self {
        let encoded = weights.encoded().filter(|it| formats::decoder(it.format()).is_some());
        if let Some((encoded, encoding)) =
            encoded.and_then(|it| Some((it, it.encoding(column_axis)?)))
        {
            return Self {
                form: Form::Encoded(encoding),
                ..Self::floats(shape, &order(&encoded.code_strides()))
            };
        }
        let form = if may_round && fits_halves(weights) { Form::Rounded } else { Form::Floats };
        Self { form, ..Self::floats(shape, &order(&strides(weights.shape()))) }
    }

    /// Cuts the columns into panels of whole quads, and of at most `limit` bytes if a quad has no more.
    pub fn into_panels(self, limit: usize) -> Vec<Self> {
        let (columns, quads) = (self.columns(), self.width() / 4);
        let most_quads = limit.checked_div(self.bytes() / quads.max(1)).unwrap_or(0);
        if most_quads == 0 || most_quads >= quads {
            return vec![self];
        }
        let width = 4 * quads.div_ceil(quads.div_ceil(most_quads));
        let panel = |first_column: usize| {
            let mut shape = self.shape.clone();
            shape[self.shape.len() - 1] = width.min(columns - first_column);
            Self { shape, first_column, ..self.clone() }
        };
        (0..columns).step_by(width).map(panel).collect()
    }

    pub fn first_column(&self) -> usize {
        self.first_column
    }

    pub fn columns(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// The format, for the plan.
    pub fn note(&self) -> String {
        if self.form == Form::Floats { String::new() } else { format!(" of {}", self.format()) }
    }

    /// The type of the array that a shader binds.
    pub fn element(&self) -> ElementType {
        if self.form == Form::Floats { ElementType::F32 } else { ElementType::U32 }
    }

    /// The piece of shader that reads the codes, and the bits of each, unless they are `f32`.
    pub fn decoder(&self) -> Option<(&'static str, usize)> {
        Some((formats::decoder(self.format())?, self.format().bits()))
    }

    /// Whether there are zero points and scales.
    pub fn has_grid(&self) -> bool {
        matches!(self.form, Form::Encoded(it) if it.scales.is_some() || it.zero_points != ZeroPoints::Shared(0))
    }

    /// Whether those change down a column.
    pub fn has_blocks(&self) -> bool {
        self.blocks() > 1
    }

    /// The zero point of all blocks, if they have the same.
    pub fn shared_zero_point(&self) -> Option<i16> {
        match self.form {
            Form::Encoded(Encoding { zero_points: ZeroPoints::Shared(zero), .. }) => Some(zero),
            Form::Encoded(_) => None,
            _ => Some(0),
        }
    }

    pub fn has_scales(&self) -> bool {
        matches!(self.form, Form::Encoded(it) if it.scales.is_some())
    }

    pub fn give(&self, given: Given) -> Given {
        match self.form {
            Form::Floats => given,
            _ => given
                .number("rhs_block_len", self.block_len())
                .number("rhs_grid_start", self.code_words()),
        }
    }

    pub fn bytes(&self) -> usize {
        (self.code_words() + 2 * self.blocks() * self.width()) * size_of::<u32>()
    }

    pub fn pack(&self, weights: &Constant) -> Result<Constant, Invalid> {
        let mut packed = Tensor::zeros(ElementType::U32, &[self.bytes() / size_of::<u32>()])?;
        let (codes, grid) = packed.as_mut_slice::<u32>()?.split_at_mut(self.code_words());
        match (self.form, weights.encoded()) {
            (Form::Encoded(encoding), Some(encoded)) => {
                let stored = encoded.codes().load()?;
                let bytes = stored.bytes();
                self.pack_codes(codes, |at| encoding.format.code(bytes, at));
                self.pack_grid(grid, encoded.load_per_block(encoding.column_axis)?);
            }
            (form, _) => {
                let loaded = weights.load()?;
                let (words, _) = loaded.bytes().as_chunks();
                self.pack_codes(codes, |at| match form {
                    Form::Rounded => f16::from_f32(f32::from_le_bytes(words[at])).to_bits().into(),
                    _ => u32::from_le_bytes(words[at]),
                });
            }
        }
        Ok(packed.into())
    }

    fn pack_codes(&self, words: &mut [u32], code: impl Fn(usize) -> u32) {
        let (last, bits) = (self.shape.len() - 1, self.format().bits());
        let (columns, step) = (self.columns(), self.strides[last] as usize);
        let starts =
            Offsets::new(&self.shape[..last], &self.strides[..last], self.first_column * step);
        for (row, start) in starts.enumerate() {
            let words = &mut words[row * bits / 32 * self.width()..][..columns];
            for (column, word) in words.iter_mut().enumerate() {
                *word |= code(start + column * step) << (row * bits % 32);
            }
        }
    }

    fn pack_grid(&self, words: &mut [u32], [zero_points, scales]: [Option<PerBlock>; 2]) {
        for (row, words) in words.chunks_mut(self.width().max(1)).enumerate() {
            let (part, default) = if row % 2 == 0 { (&zero_points, 0.0) } else { (&scales, 1.0) };
            for (column, word) in (self.first_column..).zip(&mut words[..self.columns()]) {
                *word = part.as_ref().map_or(default, |part| part.get(column, row / 2)).to_bits();
            }
        }
    }

    pub fn format(&self) -> WeightFormat {
        match self.form {
            Form::Floats => WeightFormat::F32,
            Form::Rounded => WeightFormat::F16,
            Form::Encoded(encoding) => encoding.format,
        }
    }

    fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    /// The words in a row.
    pub fn width(&self) -> usize {
        self.columns().next_multiple_of(4)
    }

    pub fn code_words(&self) -> usize {
        (self.rows() * self.format().bits()).div_ceil(32) * self.width()
    }

    pub fn block_len(&self) -> usize {
        if let Form::Encoded(encoding) = self.form { encoding.block_len } else { 1 }
    }

    fn blocks(&self) -> usize {
        if self.has_grid() { self.rows().div_ceil(self.block_len()) } else { 0 }
    }
}

/// The format of some weights and the number of their panels, for the plan.
pub(crate) fn describe(panels: &[Packing]) -> String {
    match panels {
        [] => String::new(),
        [only] => only.note(),
        [first, ..] => format!("{} in {} panels", first.note(), panels.len()),
    }
}

/// A table of 16-bit floats as the weights that a product makes of it, and any other as it is.
pub(crate) fn as_weights(table: &Constant) -> Constant {
    let encoded = is_half(table.element()).then(|| Encoded::of(table.clone())).flatten();
    encoded.map_or_else(|| table.clone(), Constant::from)
}

pub(crate) fn fits_halves(weights: &Constant) -> bool {
    let Ok(loaded) = weights.load() else { return false };
    let magnitudes = loaded.bytes().as_chunks().0.iter().map(|&it| f32::from_le_bytes(it).abs());
    let largest = magnitudes.max_by(f32::total_cmp);
    weights.evict();
    largest.is_some_and(|largest| FITS_HALVES.contains(&largest))
}

//! Weights that are stored as narrow codes. Each stands for `(code - zero point) * scale` in `f32`.
//!
//! To the graph they are an ordinary `f32` constant, so no operator or pass knows of formats. A
//! kernel that can read the codes asks for their [`Encoding`]. Any other loads them as `f32`.

use std::hash::Hash;

use bayplan_tensor::shape::{Dims, Strides, byte_len, strides, unravel};
use bayplan_tensor::{ElementType, Tensor};

use super::{Constant, Recipe, WeightFormat};
use crate::ops::Binary;
use crate::{Invalid, ensure, invalid};

/// Kernels read up to this many codes at once, and all must be in one block.
const BLOCK_STEP: usize = 16;

#[derive(Clone, Debug)]
pub struct Encoded {
    format: WeightFormat,
    shape: Dims,
    /// Only its bytes count. They hold the codes in row-major order.
    codes: Constant,
    /// How many codes each row takes. Any past the last axis's length are not used.
    row_len: usize,
    /// For each axis, how many neighbours share a scale and a zero point.
    blocks: Dims,
    /// These have the same rank. Each of their axes has one element, or one for each block.
    zero_points: Option<Constant>,
    scales: Option<Constant>,
}

/// How the codes of a product's weights are to be read, without the codes themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub format: WeightFormat,
    /// The axis of the product's columns. All others together are its depth.
    pub column_axis: usize,
    /// How many weights down a column share a scale and a zero point.
    pub block_len: usize,
    /// If there are scales, the narrowest format that holds them.
    pub scales: Option<WeightFormat>,
    pub zero_points: ZeroPoints,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroPoints {
    /// All blocks have this one. For floats it is 0.
    Shared(i16),
    /// Each block has one that fits a byte, which is signed if the codes are.
    Bytes,
    Floats,
}

/// Scales or zero points as `f32`, by column and block.
#[derive(Debug)]
pub struct PerBlock {
    values: Tensor,
    strides: [usize; 2],
}

impl PerBlock {
    pub fn get(&self, column: usize, block: usize) -> f32 {
        let values: &[f32] = self.values.as_slice().expect("they were decoded to `f32`");
        values[column * self.strides[0] + block * self.strides[1]]
    }
}

impl Encoded {
    pub fn new(
        format: WeightFormat,
        codes: Constant,
        shape: &[usize],
        row_len: usize,
    ) -> Result<Self, Invalid> {
        byte_len(ElementType::F32, shape)?;
        let (&len, outer) = shape.split_last().ok_or_else(|| invalid!("weights need an axis"))?;
        let bits = outer.iter().try_fold(format.bits(), |bits, &len| bits.checked_mul(len));
        let bytes = bits.and_then(|bits| bits.checked_mul(row_len)).map(|bits| bits.div_ceil(8));
        ensure!(
            len <= row_len && bytes == Some(codes.byte_count()),
            "{} does not hold {shape:?} codes of {format}",
            codes.ty()
        );
        let (shape, blocks) = (shape.iter().copied().collect(), shape.iter().map(|_| 1).collect());
        Ok(Self { format, shape, codes, row_len, blocks, zero_points: None, scales: None })
    }

    /// The elements of `codes`, if their type is a format.
    pub fn of(codes: Constant) -> Option<Self> {
        let (format, shape) = (WeightFormat::of(codes.element())?, codes.shape().to_vec());
        Self::new(format, codes, &shape, *shape.last()?).ok()
    }

    /// Has `len` neighbours along `axis` share the zero points and scales that are given next.
    #[must_use]
    pub fn in_blocks(mut self, axis: usize, len: usize) -> Self {
        self.blocks[axis] = len.max(1);
        self
    }

    pub fn with_zero_points(self, zero_points: &Constant) -> Result<Self, Invalid> {
        let is_bare = self.format.is_integer() && self.ingredients().count() == 1;
        ensure!(is_bare, "only integers that are not yet scaled have zero points");
        Ok(Self { zero_points: Some(self.per_block(zero_points)?), ..self })
    }

    pub fn with_scales(self, scales: &Constant) -> Result<Self, Invalid> {
        ensure!(self.scales.is_none(), "the weights have scales already");
        Ok(Self { scales: Some(self.per_block(scales)?), ..self })
    }

    /// `weights` with each index along `axis` multiplied by its factor.
    pub fn scaled(weights: &Constant, axis: usize, factors: &Constant) -> Option<Constant> {
        let own = weights.encoded().filter(|it| it.blocks[axis] == 1).cloned();
        let mut encoded = own.or_else(|| Self::of(weights.clone()))?;
        let along_axis = weights.shape().iter().enumerate();
        let shape = along_axis.map(|(at, &len)| if at == axis { len } else { 1 }).collect();
        let mut scales = factors.reshaped(shape).ok()?;
        if let Some(old) = encoded.scales.take() {
            let lengths = old.shape().iter().zip(scales.shape());
            let shape: Vec<_> = lengths.map(|(&a, &b)| if a == 1 { b } else { a }).collect();
            let product =
                Recipe::compute_now(&Binary::Mul.into(), &[old, scales], ElementType::F32, &shape);
            scales = product.ok()?.into();
        }
        encoded.with_scales(&scales).ok().map(Constant::from)
    }

    /// Matrices side by side along `axis`, if they are encoded alike.
    pub(super) fn joined(parts: &[&Self], axis: usize) -> Option<Self> {
        let first = *parts.first().filter(|it| it.shape.len() == 2 && it.blocks[axis] == 1)?;
        let codes = parts.iter().map(|part| {
            let is_alike = (part.format, part.blocks, part.shape[1 - axis])
                == (first.format, first.blocks, first.shape[1 - axis])
                && part.row_len == if axis == 0 { first.row_len } else { part.shape[1] };
            // This fails unless each row begins a new element.
            let row_bits = part.row_len * part.format.bits();
            let shape = [part.shape[0], row_bits / part.codes.element().bits()];
            part.codes
                .reshaped(shape.into_iter().collect())
                .ok()
                .filter(|_| is_alike && row_bits.is_multiple_of(part.codes.element().bits()))
        });
        let codes: Vec<_> = codes.collect::<Option<_>>()?;
        let join = |get: fn(&Self) -> &Option<Constant>| {
            let own: Vec<_> = parts.iter().filter_map(|&part| get(part).as_ref()).collect();
            let Some(&shared) = own.first() else { return Some(None) };
            if own.len() < parts.len() {
                None
            } else if own.iter().zip(parts).all(|(it, part)| it.shape()[axis] == part.shape[axis]) {
                Constant::joined(&own, axis).map(Some)
            } else {
                let is_shared = own.iter().all(|it| it.is_same_tensor(shared));
                (is_shared && shared.shape()[axis] == 1).then(|| Some(shared.clone()))
            }
        };
        let mut shape = first.shape;
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        Some(Self {
            codes: Constant::joined(&codes.iter().collect::<Vec<_>>(), axis)?,
            row_len: if axis == 0 { first.row_len } else { shape[1] },
            zero_points: join(|it| &it.zero_points)?,
            scales: join(|it| &it.scales)?,
            shape,
            ..*first
        })
    }

    /// Scales or zero points as `f32` of the weights' rank, if they have one for each block.
    fn per_block(&self, part: &Constant) -> Result<Constant, Invalid> {
        let misfit =
            || invalid!("{} does not fit weights of the shape {:?}", part.ty(), self.shape());
        let added = self.shape.len().checked_sub(part.shape().len()).ok_or_else(misfit)?;
        let shape: Dims =
            std::iter::repeat_n(1, added).chain(part.shape().iter().copied()).collect();
        let counts = self.shape.iter().zip(&self.blocks).map(|(len, &block)| len.div_ceil(block));
        counts
            .zip(&shape)
            .all(|(count, &len)| len == 1 || len == count)
            .then_some(())
            .ok_or_else(misfit)?;
        match part.reshaped(shape)? {
            floats if floats.element() == ElementType::F32 => Ok(floats),
            codes => Self::of(codes).map(Constant::from).ok_or_else(misfit),
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn format(&self) -> WeightFormat {
        self.format
    }

    pub fn codes(&self) -> &Constant {
        &self.codes
    }

    /// Whether the codes are all there is to it.
    pub fn is_bare(&self) -> bool {
        self.ingredients().count() == 1 && Some(&self.row_len) == self.shape.last()
    }

    /// For each axis, how many codes apart its neighbours are.
    pub fn code_strides(&self) -> Strides {
        let mut stored = self.shape;
        stored[self.shape.len() - 1] = self.row_len;
        strides(&stored)
    }

    /// How a product whose columns go along `column_axis` reads the weights. It is `None` unless each
    /// column has its own scales, or all share them, and they change only in blocks down a matrix.
    pub fn encoding(&self, column_axis: usize) -> Option<Encoding> {
        let depth_axes = || (0..self.shape.len()).filter(|&axis| axis != column_axis);
        let depth = depth_axes().map(|axis| self.shape[axis]).product();
        let block_len = match depth_axes().find(|&axis| self.varies_along(axis)) {
            None => depth,
            Some(axis)
                if self.shape[axis] == depth && self.blocks[axis].is_multiple_of(BLOCK_STEP) =>
            {
                self.blocks[axis]
            }
            Some(_) => return None,
        };
        let zero_points = self.zero_points.as_ref().map_or(ZeroPoints::Shared(0), |zeros| {
            let is_like_codes = |it: &Self| {
                it.ingredients().count() == 1
                    && it.format.is_integer()
                    && it.format.is_signed_integer() == self.format.is_signed_integer()
            };
            match zeros.as_scalar().map(|zero| zero.to_f64()) {
                Some(zero) if zero == f64::from(zero as i16) && zero.abs() < 256.0 => {
                    ZeroPoints::Shared(zero as i16)
                }
                _ if zeros.encoded().is_some_and(is_like_codes) => ZeroPoints::Bytes,
                _ => ZeroPoints::Floats,
            }
        });
        let (format, scales) = (self.format, self.scales.as_ref().map(Constant::narrowest_float));
        (!self.shape.contains(&0)
            && (self.blocks[column_axis] == 1 || !self.varies_along(column_axis)))
        .then_some(Encoding { format, column_axis, block_len, scales, zero_points })
    }

    /// The zero points and the scales, for weights that have an [`encoding`](Self::encoding).
    pub fn load_per_block(&self, column_axis: usize) -> Result<[Option<PerBlock>; 2], Invalid> {
        let load = |part: &Constant| {
            let steps = strides(part.shape());
            let step = |axis: usize| if part.shape()[axis] == 1 { 0 } else { steps[axis] as usize };
            let down = (0..self.shape.len()).filter(|&axis| axis != column_axis).map(step).max();
            part.to_tensor()
                .map(|values| PerBlock { values, strides: [step(column_axis), down.unwrap_or(0)] })
        };
        let [zero_points, scales] =
            [&self.zero_points, &self.scales].map(|it| it.as_ref().map(load));
        Ok([zero_points.transpose()?, scales.transpose()?])
    }

    /// If the codes are bytes, and each index along axis 0 has one whole zero point and one scale:
    /// the codes as a tensor, and those two for each index.
    pub fn bytes_by_filter(&self) -> Option<(Constant, [Vec<f64>; 2])> {
        let (filters, encoding) = (self.shape[0], self.encoding(0)?);
        let is_plain = matches!(self.format, WeightFormat::U8 | WeightFormat::I8)
            && WeightFormat::of(self.codes.element()) == Some(self.format)
            && encoding.block_len * filters == self.codes.element_count();
        let codes = is_plain.then(|| self.codes.reshaped(self.shape).ok())??;
        let [zeros, scales] = self.load_per_block(0).ok()?;
        let [zeros, scales] = [(zeros, 0.0), (scales, 1.0)].map(|(part, default)| {
            let own = |filter| part.as_ref().map_or(default, |it| it.get(filter, 0).into());
            (0..filters).map(own).collect::<Vec<f64>>()
        });
        let least = if self.format.is_signed_integer() { -128.0 } else { 0.0 };
        let is_code = |zero: &f64| zero.fract() == 0.0 && (least..least + 256.0).contains(zero);
        zeros.iter().all(is_code).then_some((codes, [zeros, scales]))
    }

    /// The memory that [`load_per_block`](Self::load_per_block) takes.
    pub fn per_block_bytes(&self) -> usize {
        self.ingredients().skip(1).map(|part| part.loading_bytes() + part.byte_count()).sum()
    }

    fn varies_along(&self, axis: usize) -> bool {
        self.ingredients().skip(1).any(|part| part.shape()[axis] > 1)
    }

    pub(super) fn ingredients(&self) -> impl Iterator<Item = &Constant> {
        [&self.codes].into_iter().chain(&self.zero_points).chain(&self.scales)
    }

    pub(super) fn identity(&self) -> impl Hash {
        let Self { format, shape, codes, row_len, blocks, zero_points, scales } = self;
        let per_block = [zero_points, scales].map(|it| it.as_ref().map(Constant::identity));
        (format, &shape[..], codes.identity(), row_len, &blocks[..], per_block)
    }

    pub(super) fn magnitude_bound(&self) -> f64 {
        let codes = match self.format.bits() <= 8 {
            true => self.format.magnitude_bound(&[]),
            false => self.codes.magnitude_bound(),
        };
        let bound = |part: &Option<Constant>| part.as_ref().map(Constant::magnitude_bound);
        let product =
            (codes + bound(&self.zero_points).unwrap_or(0.0)) * bound(&self.scales).unwrap_or(1.0);
        if product.is_nan() { f64::INFINITY } else { product }
    }

    /// The definition that every kernel's own way of reading the codes is tested against.
    pub(super) fn decode(&self) -> Result<Tensor, Invalid> {
        let (codes, mut result) =
            (self.codes.load()?, Tensor::zeros(ElementType::F32, &self.shape)?);
        let load = |part: &Option<Constant>, default: f32| match part {
            Some(part) => part.to_tensor(),
            None => Ok(Tensor::new(&[], &[default])?),
        };
        let parts = [load(&self.zero_points, 0.0)?, load(&self.scales, 1.0)?];
        let values: [&[f32]; 2] = [parts[0].as_slice()?, parts[1].as_slice()?];
        let part_strides = parts.each_ref().map(|part| {
            let lengths = part.shape().iter().zip(strides(part.shape()));
            lengths
                .map(|(&len, stride)| if len == 1 { 0 } else { stride as usize })
                .collect::<Dims>()
        });

        // A run is a row, or more axes where it has no gaps and one scale.
        let (rank, has_gaps) = (self.shape.len(), self.shape.last() != Some(&self.row_len));
        let steady = (0..rank).rev().take_while(|&axis| !self.varies_along(axis)).count();
        let outer = rank - if has_gaps { 1 } else { steady.max(1) };
        let run_len: usize = self.shape[outer..].iter().product();
        let block_len = if steady > 0 { run_len } else { self.blocks[rank - 1] };
        for (run, floats) in result.as_mut_slice::<f32>()?.chunks_mut(run_len.max(1)).enumerate() {
            let position = unravel(run, &self.shape[..outer]);
            let starts = part_strides.each_ref().map(|strides| {
                let steps = position.iter().zip(&self.blocks).zip(strides);
                steps.map(|((at, block), stride)| at / block * stride).sum::<usize>()
            });
            let first = run * if has_gaps { self.row_len } else { run_len };
            for (block, floats) in floats.chunks_mut(block_len).enumerate() {
                let [zero, scale] = [0, 1].map(|part| {
                    values[part][starts[part] + block * part_strides[part].last().unwrap_or(&0)]
                });
                for (index, float) in (first + block * block_len..).zip(floats) {
                    *float =
                        (self.format.value(self.format.code(codes.bytes(), index)) - zero) * scale;
                }
            }
        }
        Ok(result)
    }
}

impl PartialEq for Encoded {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |a: &Option<Constant>, b: &Option<Constant>| match (a, b) {
            (Some(a), Some(b)) => a.is_same_tensor(b),
            _ => a.is_none() && b.is_none(),
        };
        (self.format, self.shape, self.row_len, self.blocks)
            == (other.format, other.shape, other.row_len, other.blocks)
            && is_same(&self.zero_points, &other.zero_points)
            && is_same(&self.scales, &other.scales)
            && self.codes == other.codes
    }
}

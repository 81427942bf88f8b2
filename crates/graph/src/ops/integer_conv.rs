//! IntegerConv: an exact channels-last convolution of 8-bit integers, each less its zero point.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_element, lengths};
use super::{Conv, IntegerMatMul, Operator, Typing, Visitor, Window};
use crate::size::SizeValues;
use crate::{Invalid, TensorType, ensure};

/// The operands are the image, weights as for a [`Conv`], the image's zero point without axes, and
/// the weights' zero points. The sums are `i32`, and wrap.
///
/// If it `requantises`, four more follow: biases of `i32`, factors and offsets of `f32`, and the
/// result's zero point, which gives it its type. A code is then
/// `round((sum + bias) * factor + offset) + zero`, within `low` and `high`. A factor or an offset
/// that is not finite is an error.
///
/// Each vector has one element for all filters, or one for each.
#[derive(Clone, Debug, PartialEq)]
pub struct IntegerConv {
    pub window: Window,
    pub groups: usize,
    pub requantises: bool,
    pub low: i64,
    pub high: i64,
}

impl Default for IntegerConv {
    fn default() -> Self {
        let (low, high) = (i8::MIN.into(), u8::MAX.into());
        Self { window: Window::default(), groups: 1, requantises: false, low, high }
    }
}

impl IntegerConv {
    /// A sum of this many products of 8-bit differences stays below 2^24, so `f32` holds it exactly.
    pub const MAX_FLOAT_TERMS: usize = (1 << 24) / (255 * 255);

    /// Whether weights of this shape have one short filter for each channel.
    pub fn is_short_depthwise(groups: usize, weights: &[usize]) -> bool {
        let taps: usize = weights[2..].iter().product();
        weights[..2] == [groups, 1]
            && groups > 1
            && weights.len() <= 4
            && taps <= Self::MAX_FLOAT_TERMS
    }

    /// The least and the greatest code of a result of this type.
    pub fn range(&self, element: ElementType) -> [f32; 2] {
        let least = if element == ElementType::I8 { -128 } else { 0 };
        [self.low, self.high].map(|end| end.clamp(least, least + 255) as f32)
    }
}

impl Operator for IntegerConv {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.window.attributes(visit);
        visit("groups", &mut self.groups);
        visit("requantises", &mut self.requantises);
        visit("low", &mut self.low);
        visit("high", &mut self.high);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let (own, more) =
            inputs.split_at(if self.requantises { inputs.len().min(4) } else { inputs.len() });
        let [image, weights, image_zero, weight_zeros] = exactly(own)?;
        IntegerMatMul::check_codes(image, image_zero)?;
        IntegerMatMul::check_codes(weights, weight_zeros)?;
        let [] = lengths(image_zero)?;
        let conv = Conv { window: self.window.clone(), groups: self.groups, ..Conv::default() };
        let floats = [image, weights].map(|ty| ty.with_element(ElementType::F32));
        let sums = conv.infer(&floats.each_ref(), cx)?;
        cx.broadcast_to(&lengths::<1>(weight_zeros)?, &sums.shape)?;
        if !self.requantises {
            return Ok(sums.with_element(ElementType::I32));
        }
        let [biases, factors, offsets, zero] = exactly(more)?;
        let elements = [ElementType::I32, ElementType::F32, ElementType::F32];
        for (vector, element) in [biases, factors, offsets].into_iter().zip(elements) {
            has_element(vector, element)?;
            cx.broadcast_to(&lengths::<1>(vector)?, &sums.shape)?;
        }
        IntegerMatMul::check_codes(zero, zero)?;
        let [] = lengths(zero)?;
        ensure!(self.low <= self.high, "the range of the codes is empty");
        Ok(sums.with_element(zero.element))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, weights, [low, high]) = (inputs[0], inputs[1], self.range(output.element_type()));
        let (&[outputs, depth], kernel) = weights.shape().split_first_chunk().expect("it has axes");
        let tap_count: usize = kernel.iter().product();
        let result: Dims = output.shape().iter().copied().collect();

        for floats in inputs.get(5..7).unwrap_or_default() {
            let is_finite = floats.as_slice::<f32>()?.iter().all(|it| it.is_finite());
            ensure!(is_finite, "the scales make a factor that is not finite");
        }
        output.fill((0..output.view().len()).map(|index| {
            let (pixel, filter) = (index / outputs, index % outputs);
            let own = |at: usize| inputs[at].get(filter % inputs[at].len());
            let first_channel = filter / (outputs / self.groups) * depth;
            let mut sum = 0;
            for (tap, source) in
                self.window.footprint(pixel, kernel, x.shape(), &result, sizes).taps
            {
                for channel in 0..depth {
                    let value = x.get(source * depth * self.groups + first_channel + channel);
                    let weight = weights.get((filter * depth + channel) * tap_count + tap);
                    sum += (value.to_int() - own(2).to_int()) * (weight.to_int() - own(3).to_int());
                }
            }
            if !self.requantises {
                return Scalar::Int(sum);
            }
            let [factor, offset, zero] = [5, 6, 7].map(|at| own(at).to_f64() as f32);
            let steps = (sum + own(4).to_int()) as i32 as f32 * factor + offset;
            Scalar::Float((steps.round_ties_even() + zero).clamp(low, high).into())
        }));
        Ok(())
    }
}

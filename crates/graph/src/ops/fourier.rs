//! Fourier: a fast Fourier transform of `f64`, for lengths that have only small prime factors.

use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_axis, has_element, same_element};
use super::{Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

/// A step's terms are kept on the stack, and cost their number squared.
const MAX_RADIX: usize = 31;

/// The real part and the imaginary part.
type Complex = [f64; 2];

/// The operands are the signals `[.., n, 2]`, and the `n` powers `[n, 2]` of the root of unity.
/// Which root that is sets the direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fourier;

impl Fourier {
    /// Whether signals may have this length.
    pub fn accepts(mut len: usize) -> bool {
        while let Some(radix) = radix(len) {
            len /= radix;
        }
        len == 1
    }
}

/// The number of parts into which a signal is split.
fn radix(len: usize) -> Option<usize> {
    (2..=MAX_RADIX.min(len)).find(|&radix| len.is_multiple_of(radix))
}

impl Operator for Fourier {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x, roots] = exactly(inputs)?;
        same_element(inputs)?;
        has_element(x, ElementType::F64)?;
        has_axis(x, 1)?;
        let signal = &x.shape[x.rank() - 2..];
        ensure!(signal[1] == Size::Fixed(2), "expected complex numbers, found {x}");
        cx.require_equal("the lengths of a signal and of its roots", signal, &roots.shape)?;
        Ok(x.clone())
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (signals, _) = inputs[0].as_slice()?.as_chunks();
        let (roots, _) = inputs[1].as_slice()?.as_chunks();
        let (spectra, _) = output.into_slice()?.as_chunks_mut();
        let len = roots.len();
        ensure!(Self::accepts(len), "the length {len} has a prime factor over {MAX_RADIX}");
        for (signal, spectrum) in signals.chunks_exact(len).zip(spectra.chunks_exact_mut(len)) {
            transform(signal, 1, roots, spectrum);
        }
        Ok(())
    }
}

/// Transforms every `stride`th sample, by Cooley and Tukey's decimation in time.
fn transform(signal: &[Complex], stride: usize, roots: &[Complex], spectrum: &mut [Complex]) {
    let Some(radix) = radix(spectrum.len()) else {
        spectrum[0] = signal[0];
        return;
    };
    let part_len = spectrum.len() / radix;
    for (part, spectrum) in spectrum.chunks_exact_mut(part_len).enumerate() {
        transform(&signal[part * stride..], stride * radix, roots, spectrum);
    }

    let mut terms = [[0.0; 2]; MAX_RADIX];
    let terms = &mut terms[..radix];
    for bin in 0..part_len {
        for (part, term) in terms.iter_mut().enumerate() {
            *term = multiply(spectrum[part * part_len + bin], roots[part * bin * stride]);
        }
        for part in 0..radix {
            // The terms are the coefficients of a polynomial in this root.
            let root = roots[part * part_len * stride];
            let (&last, rest) = terms.split_last().expect("a radix is at least 2");
            spectrum[part * part_len + bin] = rest.iter().rfold(last, |sum, term| {
                let [real, imaginary] = multiply(sum, root);
                [real + term[0], imaginary + term[1]]
            });
        }
    }
}

fn multiply([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

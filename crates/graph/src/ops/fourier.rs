//! Fourier: a fast Fourier transform of `f32` or `f64`, for lengths that have only small prime
//! factors.

use std::ops::{Add, Mul, Sub};

use bayplan_tensor::{ElementType, Number, TensorView, TensorViewMut};

use super::typing::{exactly, has_axis, same_element};
use super::{Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure};

/// A step's terms are kept on the stack, and cost their number squared.
const MAX_RADIX: usize = 31;
const PRIMES: [usize; 11] = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, MAX_RADIX];

/// The real part and the imaginary part.
type Complex<T> = [T; 2];

trait Real: Number + Default + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl Real for f32 {}

impl Real for f64 {}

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

/// The number of parts into which a signal is split: its largest small prime factor.
fn radix(len: usize) -> Option<usize> {
    PRIMES.into_iter().rfind(|&radix| radix <= len && len.is_multiple_of(radix))
}

impl Operator for Fourier {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x, roots] = exactly(inputs)?;
        same_element(inputs)?;
        let is_wide = matches!(x.element, ElementType::F32 | ElementType::F64);
        ensure!(is_wide, "expected f32 or f64, found {x}");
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
        if output.element_type() == ElementType::F32 {
            transform_all::<f32>(inputs, output)
        } else {
            transform_all::<f64>(inputs, output)
        }
    }
}

fn transform_all<T: Real>(
    inputs: &[TensorView<'_>],
    output: TensorViewMut<'_>,
) -> Result<(), Invalid> {
    let (signals, _) = inputs[0].as_slice::<T>()?.as_chunks();
    let (roots, _) = inputs[1].as_slice()?.as_chunks();
    let (spectra, _) = output.into_slice()?.as_chunks_mut();
    let len = roots.len();
    ensure!(Fourier::accepts(len), "the length {len} has a prime factor over {MAX_RADIX}");
    for (signal, spectrum) in signals.chunks_exact(len).zip(spectra.chunks_exact_mut(len)) {
        transform(signal, 1, roots, spectrum);
    }
    Ok(())
}

/// Transforms every `stride`th sample, by Cooley and Tukey's decimation in time.
fn transform<T: Real>(
    signal: &[Complex<T>],
    stride: usize,
    roots: &[Complex<T>],
    spectrum: &mut [Complex<T>],
) {
    let Some(radix) = radix(spectrum.len()) else {
        spectrum[0] = signal[0];
        return;
    };
    let part_len = spectrum.len() / radix;
    for (part, spectrum) in spectrum.chunks_exact_mut(part_len).enumerate() {
        transform(&signal[part * stride..], stride * radix, roots, spectrum);
    }

    let mut terms = [Complex::<T>::default(); MAX_RADIX];
    let terms = &mut terms[..radix];
    for bin in 0..part_len {
        for (part, term) in terms.iter_mut().enumerate() {
            let ([a, b], [c, d]) = (spectrum[part * part_len + bin], roots[part * bin * stride]);
            *term = [a * c - b * d, a * d + b * c];
        }
        for part in 0..radix {
            spectrum[part * part_len + bin] = match *terms {
                [[a, b], [c, d]] if part == 0 => [a + c, b + d],
                [[a, b], [c, d]] => [a - c, b - d],
                _ => odd_sum(terms, |index| roots[index * part % radix * part_len * stride]),
            };
        }
    }
}

/// The sum of an odd number of terms times their roots. Mirrored terms have conjugate roots, so
/// taking them in pairs halves the products.
fn odd_sum<T: Real>(terms: &[Complex<T>], root: impl Fn(usize) -> Complex<T>) -> Complex<T> {
    let (mut even, mut odd) = (terms[0], Complex::<T>::default());
    for index in 1..=terms.len() / 2 {
        let (near, far, [cos, sin]) = (terms[index], terms[terms.len() - index], root(index));
        even = [0, 1].map(|part| even[part] + cos * (near[part] + far[part]));
        odd = [0, 1].map(|part| odd[part] + sin * (near[part] - far[part]));
    }
    [even[0] - odd[1], even[1] + odd[0]]
}

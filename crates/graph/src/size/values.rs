//! The sizes of one run.

use bayplan_tensor::shape::Dims;

use super::{Expr, Function, Polynomial, Size, Sizes, Source};
use crate::ops::mix;

/// The value of each expression in a [`Sizes`] table, up to the stage that the run has reached.
/// The default knows only fixed sizes.
#[derive(Clone, Debug, Default)]
pub struct SizeValues {
    symbols: Vec<i64>,
    values: Vec<i64>,
    pub entropy: Entropy,
}

/// What random generators draw from in one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entropy {
    /// For the generators that have no seed of their own.
    pub seed: u64,
    /// Differs from run to run, and from one iteration of a loop to the next.
    pub counter: u64,
}

impl Entropy {
    /// The entropy of one iteration of a body that runs under this one.
    pub fn for_iteration(self, iteration: u64) -> Self {
        Self { counter: mix(self.counter, iteration), ..self }
    }
}

impl SizeValues {
    /// Takes every free size to be `value`, for an estimate. They need not be consistent.
    pub fn assuming(sizes: &Sizes, value: i64) -> Self {
        Self { values: vec![value; sizes.exprs.len()], ..Self::default() }
    }

    /// Evaluates one stage. Returns false if something overflowed or was divided by zero.
    #[must_use]
    pub fn evaluate(&mut self, sizes: &Sizes, stage: usize, read: impl Fn(Source) -> i64) -> bool {
        self.symbols.clear();
        self.values.resize(sizes.exprs.len(), 0);
        let mut all_defined = true;
        for &id in &sizes.stages[stage] {
            let value = match sizes.expr(id) {
                Expr::Symbol(index) => {
                    self.symbols.push(read(sizes.symbols[*index].source));
                    self.symbols.last().copied()
                }
                Expr::Polynomial(sum) => self.sum(sum),
                Expr::Call(function, arguments) => self.call(*function, arguments),
            };
            all_defined &= value.is_some();
            self.values[id.0] = value.unwrap_or(0);
        }
        all_defined
    }

    /// The symbols of the last stage that was evaluated: all that it added to the earlier ones.
    pub fn symbols(&self) -> &[i64] {
        &self.symbols
    }

    #[inline]
    pub fn get(&self, size: Size) -> i64 {
        match size {
            Size::Fixed(value) => value,
            Size::Free(id) => self.values[id.0],
        }
    }

    #[inline]
    pub fn dims(&self, shape: &[Size]) -> Dims {
        let mut dims = Dims::from_array_len([0; _], shape.len());
        dims.iter_mut().zip(shape).for_each(|(len, &size)| *len = self.get(size) as usize);
        dims
    }

    fn sum(&self, sum: &Polynomial) -> Option<i64> {
        // Wide, since terms near the largest integer may cancel.
        let total = sum.terms().try_fold(0_i128, |total, (factors, coefficient)| {
            let mut values = factors.iter().map(|factor| self.values[factor.0].into());
            total.checked_add(values.try_fold(coefficient.into(), i128::checked_mul)?)
        });
        total?.try_into().ok()
    }

    fn call(&self, function: Function, arguments: &[Size]) -> Option<i64> {
        let mut values = arguments.iter().map(|&size| self.get(size));
        let first = values.next()?;
        values.try_fold(first, |a, b| match function {
            Function::Add => a.checked_add(b),
            Function::Mul => a.checked_mul(b),
            Function::FloorDiv => (b > 0).then(|| a.div_euclid(b)),
            Function::Min => Some(a.min(b)),
            Function::Max => Some(a.max(b)),
            Function::Broadcast => Some(if a == 1 { b } else { a }),
        })
    }
}

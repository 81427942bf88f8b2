//! The sizes of one run.

use bayplan_tensor::shape::Dims;

use super::{Expr, Function, Size, Sizes, Symbol};

/// The value of every expression in a [`Sizes`] table. The default knows only fixed sizes.
#[derive(Clone, Debug, Default)]
pub struct SizeValues {
    symbols: Vec<usize>,
    values: Vec<i64>,
}

impl SizeValues {
    /// Evaluates the table. Returns false if something overflowed or was divided by zero.
    #[must_use]
    pub fn evaluate(&mut self, sizes: &Sizes, length_of: impl Fn(&Symbol) -> usize) -> bool {
        self.symbols.clear();
        self.symbols.extend(sizes.symbols.iter().map(length_of));
        self.values.clear();
        let mut all_defined = true;
        for (expr, _) in &sizes.exprs {
            let value = self.value_of(expr);
            all_defined &= value.is_some();
            self.values.push(value.unwrap_or(0));
        }
        all_defined
    }

    /// The length of each free input axis, which is all that the other sizes depend on.
    pub fn symbols(&self) -> &[usize] {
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
        shape.iter().map(|&size| self.get(size) as usize).collect()
    }

    fn value_of(&self, expr: &Expr) -> Option<i64> {
        match expr {
            Expr::Symbol(index) => self.symbols[*index].try_into().ok(),
            Expr::Polynomial(sum) => {
                sum.terms().try_fold(0_i64, |total, (factors, coefficient)| {
                    let mut values = factors.iter().map(|factor| self.values[factor.0]);
                    total.checked_add(values.try_fold(coefficient, i64::checked_mul)?)
                })
            }
            Expr::Call(function, arguments) => {
                let mut values = arguments.iter().map(|&size| self.get(size));
                values.next().and_then(|first| {
                    values.try_fold(first, |a, b| match function {
                        Function::Add => a.checked_add(b),
                        Function::Mul => a.checked_mul(b),
                        Function::FloorDiv => (b > 0).then(|| a.div_euclid(b)),
                        Function::Min => Some(a.min(b)),
                        Function::Max => Some(a.max(b)),
                        Function::Broadcast => Some(if a == 1 { b } else { a }),
                    })
                })
            }
        }
    }
}

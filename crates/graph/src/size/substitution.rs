//! Rewrites a size in terms of other sizes, which may belong to another table.

use std::collections::HashMap;

use super::{Expr, Function, Size, Sizes, Source};

impl Function {
    pub(crate) fn apply(self, sizes: &mut Sizes, a: Size, b: Size) -> Size {
        match self {
            Self::Add => sizes.add(a, b),
            Self::Mul => sizes.mul(a, b),
            Self::FloorDiv => sizes.floor_div(a, b),
            Self::Min => sizes.min(a, b),
            Self::Max => sizes.max(a, b),
            Self::Broadcast => sizes.broadcast(a, b),
        }
    }
}

impl Sizes {
    /// `size` as an expression of `target`, with each symbol replaced.
    ///
    /// Returns `None` if some symbol has no replacement, or if the result might divide by zero.
    pub(crate) fn substitute(
        &self,
        size: Size,
        target: &mut Self,
        replace: impl Fn(Source) -> Option<Size>,
    ) -> Option<Size> {
        let mut known = HashMap::new();
        for id in self.parts_of([size]) {
            let get = |part| known.get(&part).copied().unwrap_or(part);
            let replacement = match self.expr(id) {
                Expr::Symbol(index) => replace(self.symbols[*index].source)?,
                Expr::Polynomial(sum) => sum.terms().fold(Size::ZERO, |total, (factors, times)| {
                    let factors: Vec<_> = factors.iter().map(|&id| get(Size::Free(id))).collect();
                    let product = target.product(&factors);
                    let term = target.mul(product, Size::Fixed(times));
                    target.add(total, term)
                }),
                Expr::Call(Function::FloorDiv, parts) if target.bounds(get(parts[1])).low < 1 => {
                    return None;
                }
                Expr::Call(function, parts) => parts
                    .iter()
                    .map(|&part| get(part))
                    .reduce(|a, b| function.apply(target, a, b))?,
            };
            known.insert(Size::Free(id), replacement);
        }
        Some(known.get(&size).copied().unwrap_or(size))
    }
}

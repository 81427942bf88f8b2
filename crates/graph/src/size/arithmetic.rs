//! Arithmetic on sizes. None of it fails: an overflow or a division by zero fails the run instead.

use super::{Bounds, Expr, Function, Polynomial, Size, Sizes};

/// Broadcasts of more sizes than this nest, which keeps each one cheap to make.
const MAX_BROADCAST_ARGUMENTS: usize = 32;

/// The operations of polynomials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Add,
    Sub,
    Mul,
}

impl Sizes {
    pub fn add(&mut self, a: Size, b: Size) -> Size {
        self.apply(Operation::Add, a, b)
    }

    pub fn sub(&mut self, a: Size, b: Size) -> Size {
        self.apply(Operation::Sub, a, b)
    }

    pub fn mul(&mut self, a: Size, b: Size) -> Size {
        self.apply(Operation::Mul, a, b)
    }

    /// Most sizes are fixed, and each layer of a model repeats the arithmetic on the others.
    fn apply(&mut self, operation: Operation, a: Size, b: Size) -> Size {
        let known = match (operation, a, b) {
            (Operation::Add, Size::Fixed(a), Size::Fixed(b)) => a.checked_add(b).map(Size::Fixed),
            (Operation::Sub, Size::Fixed(a), Size::Fixed(b)) => a.checked_sub(b).map(Size::Fixed),
            (Operation::Mul, Size::Fixed(a), Size::Fixed(b)) => a.checked_mul(b).map(Size::Fixed),
            _ => self.results.get(&(operation, a, b)).copied(),
        };
        known.unwrap_or_else(|| {
            let result = self.expand(operation, a, b);
            self.results.insert((operation, a, b), result);
            result
        })
    }

    fn expand(&mut self, operation: Operation, a: Size, b: Size) -> Size {
        let (left, right) = (self.polynomial(a), self.polynomial(b));
        let expanded = match operation {
            Operation::Add => left.add(&right),
            Operation::Sub => left.sub(&right),
            Operation::Mul => left.mul(&right),
        };
        match (expanded, operation) {
            (Some(sum), _) => self.size_of(sum),
            (None, Operation::Add) => self.call(Function::Add, a, b),
            (None, Operation::Mul) => self.call(Function::Mul, a, b),
            (None, Operation::Sub) => {
                let negated = self.mul(b, Size::Fixed(-1));
                self.call(Function::Add, a, negated)
            }
        }
    }

    pub fn product(&mut self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::ONE, |product, &size| self.mul(product, size))
    }

    /// `a / b`, rounded down, for a positive `b`.
    pub fn floor_div(&mut self, a: Size, b: Size) -> Size {
        if let (Size::Fixed(a), Size::Fixed(by @ 1..)) = (a, b) {
            return Size::Fixed(a.div_euclid(by));
        }
        let dividend = self.polynomial(a);
        if let Size::Fixed(by @ 1..) = b {
            // Whole multiples move outside, so that `(n + 1) / 2` and `(n - 1) / 2 + 1` are equal.
            let (quotient, remainder) = dividend.div_rem(by);
            let (quotient, remainder) = (self.size_of(quotient), self.size_of(remainder));
            let rest = match remainder {
                Size::Fixed(_) => Size::ZERO,
                Size::Free(_) => self.intern(Expr::Call(Function::FloorDiv, vec![remainder, b])),
            };
            return self.add(quotient, rest);
        }
        match dividend.div_exact(&self.polynomial(b)) {
            _ if a == b && b != Size::ZERO => Size::ONE,
            Some(quotient) => self.size_of(quotient),
            None => self.intern(Expr::Call(Function::FloorDiv, vec![a, b])),
        }
    }

    /// `a / b`, rounded up, for a positive `b`.
    pub fn ceil_div(&mut self, a: Size, b: Size) -> Size {
        let below = self.sub(a, Size::ONE);
        let quotient = self.floor_div(below, b);
        self.add(quotient, Size::ONE)
    }

    pub fn min(&mut self, a: Size, b: Size) -> Size {
        match self.sorted(a, b) {
            Some((smaller, _)) => smaller,
            None => self.call(Function::Min, a, b),
        }
    }

    /// `size` without those arguments of its minima that are at least `bound`. Up to `bound` the two
    /// are equal. It is `None` if `size` itself is at least that.
    pub(crate) fn uncapped(&mut self, size: Size, bound: Size) -> Option<Size> {
        if self.is_at_least(size, bound) {
            return None;
        }
        let Some(Expr::Call(Function::Min, arguments)) = self.expr_of(size).cloned() else {
            return Some(size);
        };
        let kept = Vec::from_iter(arguments.into_iter().filter_map(|it| self.uncapped(it, bound)));
        kept.into_iter().reduce(|a, b| self.min(a, b))
    }

    pub fn max(&mut self, a: Size, b: Size) -> Size {
        match self.sorted(a, b) {
            Some((_, larger)) => larger,
            None => self.call(Function::Max, a, b),
        }
    }

    pub fn clamp(&mut self, size: Size, low: Size, high: Size) -> Size {
        let raised = self.max(size, low);
        self.min(raised, high)
    }

    /// 1 if `a < b`, else 0.
    pub fn less(&mut self, a: Size, b: Size) -> Size {
        if self.is_at_least(a, b) {
            return Size::ZERO;
        }
        if self.bounds(a).high < self.bounds(b).low {
            return Size::ONE;
        }
        let gap = self.sub(b, a);
        self.clamp(gap, Size::ZERO, Size::ONE)
    }

    /// 1 if `a != b`, else 0.
    pub fn differ(&mut self, a: Size, b: Size) -> Size {
        let (below, above) = (self.less(a, b), self.less(b, a));
        self.add(below, above)
    }

    /// 1 if `a == b`, else 0.
    pub fn equal(&mut self, a: Size, b: Size) -> Size {
        let differ = self.differ(a, b);
        self.sub(Size::ONE, differ)
    }

    /// `yes` where `condition` is 1, and `no` where it is 0.
    pub fn select(&mut self, condition: Size, yes: Size, no: Size) -> Size {
        let otherwise = self.sub(Size::ONE, condition);
        let (yes, no) = (self.mul(condition, yes), self.mul(otherwise, no));
        self.add(yes, no)
    }

    /// The length that two axes broadcast to, given that they do.
    pub fn broadcast(&mut self, a: Size, b: Size) -> Size {
        match (a, b) {
            (Size::ONE, size) | (size, Size::ONE) => size,
            (size @ Size::Fixed(_), _) | (_, size @ Size::Fixed(_)) => size,
            _ => {
                let mut all = [self.broadcast_arguments(a), self.broadcast_arguments(b)].concat();
                all.sort_unstable();
                all.dedup();
                match all[..] {
                    [only] => only,
                    _ if all.len() > MAX_BROADCAST_ARGUMENTS => {
                        self.call(Function::Broadcast, a, b)
                    }
                    _ => self.intern(Expr::Call(Function::Broadcast, all)),
                }
            }
        }
    }

    /// Whether `a >= b` for all inputs.
    pub fn is_at_least(&self, a: Size, b: Size) -> bool {
        if let (Size::Fixed(a), Size::Fixed(b)) = (a, b) {
            return a >= b;
        }
        self.bounds(a).low >= self.bounds(b).high
            || (self.polynomial(a).sub(&self.polynomial(b)))
                .is_some_and(|gap| Bounds::of_polynomial(&gap, self).low >= 0)
    }

    fn sorted(&self, a: Size, b: Size) -> Option<(Size, Size)> {
        [(a, b), (b, a)].into_iter().find(|&(low, high)| self.is_at_least(high, low))
    }

    fn broadcast_arguments(&self, size: Size) -> Vec<Size> {
        match self.expr_of(size) {
            Some(Expr::Call(Function::Broadcast, arguments)) => arguments.clone(),
            _ => vec![size],
        }
    }

    /// Calls a commutative function.
    fn call(&mut self, function: Function, a: Size, b: Size) -> Size {
        self.intern(Expr::Call(function, vec![a.min(b), a.max(b)]))
    }

    fn polynomial(&self, size: Size) -> Polynomial {
        match size {
            Size::Fixed(value) => Polynomial::term(Vec::new(), value),
            Size::Free(id) => match self.expr(id) {
                Expr::Polynomial(sum) => sum.clone(),
                _ => Polynomial::term(vec![id], 1),
            },
        }
    }

    fn size_of(&mut self, sum: Polynomial) -> Size {
        match sum.as_term() {
            Some(([], value)) => Size::Fixed(value),
            Some((&[factor], 1)) => Size::Free(factor),
            _ => self.intern(Expr::Polynomial(sum)),
        }
    }
}

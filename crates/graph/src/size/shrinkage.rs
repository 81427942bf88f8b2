//! How sizes shrink when some of the inputs' axes do.

use super::{Expr, Function, Polynomial, Relation, Requirement, Size, SizeValues, Sizes, Source};

/// No axis is this long, so a longer step is of no use.
const MAX_STEP: i64 = 1 << 40;

/// What each size loses with every step that is taken off the shrinking axes.
#[derive(Debug)]
pub(crate) struct Shrinkage<'a> {
    values: &'a SizeValues,
    /// `None` for a size that does not shrink evenly, or that depends on data.
    losses: Vec<Option<i64>>,
    /// The losses hold for up to this many steps.
    pub most_steps: i64,
}

impl<'a> Shrinkage<'a> {
    /// With the shortest step at which no division in `roots` rounds differently.
    pub fn of(
        sizes: &Sizes,
        values: &'a SizeValues,
        roots: impl IntoIterator<Item = Size>,
        shrinks: impl Fn(Source) -> bool,
    ) -> Self {
        let mut parts = sizes.parts_of(roots);
        parts.retain(|&id| sizes.stage_of(&[Size::Free(id)]) == 0);
        let mut step = 1;
        'with_step: loop {
            let losses = vec![None; sizes.exprs.len()];
            let mut all = Self { values, losses, most_steps: i64::MAX };
            for &id in &parts {
                all.losses[id.0] = match sizes.expr(id) {
                    Expr::Symbol(at) => Some(step * i64::from(shrinks(sizes.symbols[*at].source))),
                    Expr::Polynomial(sum) => all.of_sum(sum),
                    Expr::Call(Function::FloorDiv, arguments) => {
                        let (by, loss) = (values.get(arguments[1]), all.loss(arguments[0]));
                        let loss = loss.filter(|_| all.is_steady(arguments[1]));
                        match loss.map(|loss| step.saturating_mul(by / gcd(by, loss))) {
                            Some(longer) if longer == step => loss.map(|loss| loss / by),
                            Some(longer @ ..=MAX_STEP) => {
                                step = longer;
                                continue 'with_step;
                            }
                            _ => None,
                        }
                    }
                    Expr::Call(function, arguments) => all.of_call(*function, arguments),
                };
            }
            return all;
        }
    }

    /// The size before any step.
    pub fn whole(&self, size: Size) -> i64 {
        self.values.get(size)
    }

    pub fn loss(&self, size: Size) -> Option<i64> {
        match size {
            Size::Fixed(_) => Some(0),
            Size::Free(id) => self.losses[id.0],
        }
    }

    pub fn is_steady(&self, size: Size) -> bool {
        self.loss(size) == Some(0)
    }

    /// Allows only so many steps that `size` stays at least `floor`.
    pub fn keep_at_least(&mut self, size: Size, floor: Size) {
        let (Some(own), Some(other)) = (self.loss(size), self.loss(floor)) else { return };
        if own > other {
            let room = self.whole(size).saturating_sub(self.whole(floor)).max(0);
            self.most_steps = self.most_steps.min(room / own.saturating_sub(other));
        }
    }

    /// Allows only the steps after which `needed` still holds. Returns false if one would break it.
    pub fn keep(&mut self, needed: &Requirement) -> bool {
        let (left, right) = (needed.left, needed.right);
        let (Some(own), Some(other)) = (self.loss(left), self.loss(right)) else { return true };
        match needed.relation {
            Relation::AtLeast => {
                self.keep_at_least(left, right);
                true
            }
            Relation::Broadcast if self.is_always_one(right) => true,
            Relation::Broadcast | Relation::BroadcastsTo if self.is_always_one(left) => true,
            _ => own == other,
        }
    }

    fn is_always_one(&self, size: Size) -> bool {
        self.is_steady(size) && self.whole(size) == 1
    }

    fn of_sum(&self, sum: &Polynomial) -> Option<i64> {
        sum.terms().try_fold(0_i64, |total, (factors, coefficient)| {
            let loss = self.of_product(factors.iter().map(|&id| Size::Free(id)))?;
            total.checked_add(loss.checked_mul(coefficient)?)
        })
    }

    fn of_product(&self, factors: impl Iterator<Item = Size>) -> Option<i64> {
        let (mut steady, mut loss) = (1_i64, 0);
        for factor in factors {
            match (self.loss(factor)?, loss) {
                (0, _) => steady = steady.checked_mul(self.whole(factor))?,
                (own, 0) => loss = own,
                _ => return None,
            }
        }
        steady.checked_mul(loss)
    }

    fn of_call(&mut self, function: Function, arguments: &[Size]) -> Option<i64> {
        if function == Function::Broadcast {
            let others = arguments.iter().filter(|&&size| !self.is_always_one(size));
            let mut losses = others.map(|&size| self.loss(size));
            let first = losses.next().unwrap_or(Some(0));
            return first.filter(|_| losses.all(|loss| loss == first));
        }
        let (mut low, mut high) = (arguments[0], arguments[1]);
        let losses = [self.loss(low)?, self.loss(high)?];
        match function {
            Function::Min | Function::Max => {
                // Of two equal sizes, the one that loses more is the lower after any step.
                if (self.whole(low), losses[1]) > (self.whole(high), losses[0]) {
                    (low, high) = (high, low);
                }
                self.keep_at_least(high, low);
                self.loss(if function == Function::Min { low } else { high })
            }
            Function::Add => losses[0].checked_add(losses[1]),
            _ => self.of_product([low, high].into_iter()),
        }
    }
}

/// `a` must be positive.
fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b.saturating_abs(), a % b) }
}

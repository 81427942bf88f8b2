//! Sums of products: the normal form of sizes.

use std::collections::BTreeMap;

use super::ExprId;

/// Beyond these, arithmetic is left unexpanded, so that no model can make it blow up.
const MAX_TERMS: usize = 16;
const MAX_DEGREE: usize = 8;

/// Each term's sorted factors, and its coefficient, which is never 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Polynomial(BTreeMap<Vec<ExprId>, i64>);

impl Polynomial {
    pub fn term(factors: Vec<ExprId>, coefficient: i64) -> Self {
        Self((coefficient != 0).then_some((factors, coefficient)).into_iter().collect())
    }

    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[ExprId], i64)> {
        self.0.iter().map(|(factors, &coefficient)| (factors.as_slice(), coefficient))
    }

    pub fn factors(&self) -> impl Iterator<Item = ExprId> {
        self.0.keys().flatten().copied()
    }

    /// The factors and coefficient, if there is at most one term.
    pub fn as_term(&self) -> Option<(&[ExprId], i64)> {
        (self.0.len() <= 1).then(|| self.terms().next().unwrap_or((&[], 0)))
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        Self::sum(self.terms().chain(other.terms()).map(|(f, c)| Some((f.to_vec(), c))))
    }

    pub fn sub(&self, other: &Self) -> Option<Self> {
        self.add(&other.mul(&Self::term(Vec::new(), -1))?)
    }

    pub fn mul(&self, other: &Self) -> Option<Self> {
        Self::sum(self.terms().flat_map(|(left, a)| {
            other.terms().map(move |(right, b)| {
                let mut factors = [left, right].concat();
                factors.sort_unstable();
                (factors.len() <= MAX_DEGREE).then_some((factors, a.checked_mul(b)?))
            })
        }))
    }

    /// The quotient, if one term divides every term of `self`.
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        let (divisor_factors, by) = divisor.as_term()?;
        Self::sum(self.terms().map(|(factors, coefficient)| {
            let mut factors = factors.to_vec();
            for factor in divisor_factors {
                factors.remove(factors.iter().position(|own| own == factor)?);
            }
            (coefficient.checked_rem(by)? == 0).then(|| (factors, coefficient / by))
        }))
    }

    /// `(q, r)` such that `self = q * by + r`, with each coefficient of `r` in `0..by`.
    pub fn div_rem(&self, by: i64) -> (Self, Self) {
        let part = |of: fn(i64, i64) -> i64| {
            let terms = self.terms().map(|(factors, c)| (factors.to_vec(), of(c, by)));
            Self(terms.filter(|&(_, coefficient)| coefficient != 0).collect())
        };
        (part(i64::div_euclid), part(i64::rem_euclid))
    }

    fn sum(terms: impl Iterator<Item = Option<(Vec<ExprId>, i64)>>) -> Option<Self> {
        let mut sum = BTreeMap::<_, i64>::new();
        for term in terms {
            let (factors, coefficient) = term?;
            let total = sum.entry(factors).or_default();
            *total = total.checked_add(coefficient)?;
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        (sum.len() <= MAX_TERMS).then_some(Self(sum))
    }
}

//! The range of values that a size can take, which settles most comparisons at compile time.

use bayplan_tensor::shape::MAX_BYTES;

use super::{Function, Polynomial, Size, Sizes};

/// An inclusive range. It saturates, which is sound because a size that overflows fails the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub low: i64,
    pub high: i64,
}

impl Bounds {
    pub const ANY: Self = Self { low: i64::MIN, high: i64::MAX };
    /// What the length of an axis can be.
    pub const LENGTH: Self = Self { low: 0, high: MAX_BYTES as i64 };

    pub(super) fn exactly(value: i64) -> Self {
        Self { low: value, high: value }
    }

    pub(super) fn of_call(function: Function, arguments: &[Size], sizes: &Sizes) -> Self {
        let combine = |a: Self, b: Self| match function {
            Function::Add => a.corners(b, i64::saturating_add),
            Function::Mul => a.corners(b, i64::saturating_mul),
            Function::Min => a.corners(b, i64::min),
            Function::Max => a.corners(b, i64::max),
            Function::FloorDiv if b.low >= 0 && b.high > 0 => {
                a.corners(Self { low: b.low.max(1), ..b }, i64::div_euclid)
            }
            Function::FloorDiv => Self::ANY,
            Function::Broadcast => Self { low: a.low.min(b.low), high: a.high.max(b.high) },
        };
        arguments.iter().map(|&size| sizes.bounds(size)).reduce(combine).unwrap_or(Self::ANY)
    }

    pub(super) fn of_polynomial(sum: &Polynomial, sizes: &Sizes) -> Self {
        // Summed wide, since a saturated partial sum would be unsound once a negative term follows.
        let (mut low, mut high) = (0_i128, 0_i128);
        for (factors, coefficient) in sum.terms() {
            let term = factors.iter().fold(Self::exactly(coefficient), |product, &factor| {
                product.corners(sizes.bounds(Size::Free(factor)), i64::saturating_mul)
            });
            low += i128::from(term.low);
            high += i128::from(term.high);
        }
        let narrow = |wide: i128| wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Self { low: narrow(low), high: narrow(high) }
    }

    /// The bounds of `f`, which must be monotonic in each argument.
    fn corners(self, other: Self, f: fn(i64, i64) -> i64) -> Self {
        let [a, b] = [self.low, self.high].map(|x| [f(x, other.low), f(x, other.high)]);
        Self { low: a[0].min(a[1]).min(b[0]).min(b[1]), high: a[0].max(a[1]).max(b[0]).max(b[1]) }
    }
}

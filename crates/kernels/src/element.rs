//! The arithmetic that kernels for any element type need.

use bytemuck::Pod;

/// A float or an integer. Integers wrap.
pub trait Element: Pod + Send + Sync + PartialOrd {
    /// The type in which many are summed or multiplied.
    type Total: Element;

    const IS_FLOAT: bool = false;
    const ZERO: Self;
    const ONE: Self;
    const LEAST: Self;
    const GREATEST: Self;

    fn widen(self) -> Self::Total;
    fn narrow(total: Self::Total) -> Self;
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// Integers round towards zero, and `count` must then not be 0.
    fn divided_by(self, count: usize) -> Self;
    /// NaN if either is.
    fn greater(self, other: Self) -> Self;
    /// NaN if either is.
    fn lesser(self, other: Self) -> Self;
    /// A number of the same width, in the same order. Both zeros are equal, and NaN is above all.
    fn rank(self) -> u64;
}

macro_rules! integers {
    ($($own:ty => $total:ty),*) => {$(
        impl Element for $own {
            type Total = $total;

            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LEAST: Self = Self::MIN;
            const GREATEST: Self = Self::MAX;

            #[inline(always)]
            fn widen(self) -> $total {
                self.into()
            }

            #[inline(always)]
            fn narrow(total: $total) -> Self {
                total as Self
            }

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn divided_by(self, count: usize) -> Self {
                self / count as Self
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                self.max(other)
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn rank(self) -> u64 {
                (self.wrapping_sub(Self::MIN) as u64) & (u64::MAX >> (64 - Self::BITS))
            }
        }
    )*};
}

integers!(u8 => i64, i8 => i64, u16 => i64, i16 => i64, u32 => i64, i32 => i64, i64 => i64, u64 => u64);

// NaN is kept in the bits, because a choice of the old value compiles to masked stores, which are slow.
macro_rules! floats {
    ($($own:ty: $bits:ty),*) => {$(
        impl Element for $own {
            type Total = f64;

            const IS_FLOAT: bool = true;
 const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LEAST: Self = Self::NEG_INFINITY;
            const GREATEST: Self = Self::INFINITY;

            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn narrow(total: f64) -> Self {
                total as Self
            }

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn divided_by(self, count: usize) -> Self {
                self / count as Self
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let chosen = if self > other { self } else { other };
                Self::from_bits(chosen.to_bits() | <$bits>::from(self.is_nan()).wrapping_neg())
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let chosen = if self < other { self } else { other };
                Self::from_bits(chosen.to_bits() | <$bits>::from(self.is_nan()).wrapping_neg())
            }

            #[inline(always)]
            fn rank(self) -> u64 {
                const SIGN: $bits = 1 << (<$bits>::BITS - 1);
                let bits = (self + 0.0).to_bits();
                let flipped = bits ^ ((bits >> (<$bits>::BITS - 1)).wrapping_neg() | SIGN);
                (flipped | <$bits>::from(self.is_nan()).wrapping_neg()).into()
            }
        }
    )*};
}

floats!(f32: u32, f64: u64);

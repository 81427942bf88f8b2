//! The instruction set, chosen at run time.

use fearless_simd::Level;

/// The vectors that every processor of the target has.
#[cfg(target_arch = "x86_64")]
type Baseline = fearless_simd::x86::Sse2;
#[cfg(target_arch = "aarch64")]
type Baseline = fearless_simd::aarch64::Neon;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Baseline = fearless_simd::Fallback;

/// An instruction set. Holding one proves that the processor has it.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::x86::Avx2),
    Portable(Baseline),
}

impl Isa {
    /// Every set that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let sets =
            [Level::new().as_avx2().map(Self::Avx2), Level::new().as_sse2().map(Self::Portable)];
        #[cfg(target_arch = "aarch64")]
        let sets = [Level::new().as_neon().map(Self::Portable)];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let sets = [Level::new().is_fallback().then(|| Self::Portable(Baseline::new()))];
        sets.into_iter().flatten().collect()
    }

    pub fn fastest() -> Self {
        Self::available()[0]
    }

    /// How many `f32` fit in one vector.
    pub(crate) fn lanes(self) -> usize {
        vectorize!(self, |simd| crate::vector::lanes(simd))
    }
}

/// Compiles the body for each instruction set, and runs the one for `$isa`.
///
/// Only what is inlined into the body gets the set's instructions. That is why vector code is
/// `#[inline(always)]`, closures included.
macro_rules! vectorize {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            $crate::Isa::Portable($simd) => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(crate) use vectorize;

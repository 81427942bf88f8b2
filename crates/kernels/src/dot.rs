//! How each processor adds four products of bytes to every 32-bit lane. None of the ways saturates.

#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::Isa;

pub(crate) type Words<D, const PARTS: usize> = <<D as Dot<PARTS>>::Simd as Simd>::i32s;

/// A way to multiply dwords, in `PARTS` steps. Holding one proves that the processor has it.
///
/// The defaults are those of an instruction that takes whole dwords.
pub(crate) trait Dot<const PARTS: usize>: Copy + Sync {
    type Simd: Simd;

    /// Whether the left operand's bytes are taken as `i8`. The weights always are.
    const IS_LHS_SIGNED: bool = false;

    /// Whether it has [`multiply_short`](Self::multiply_short).
    const HAS_SHORT_SUMS: bool = false;

    fn simd(self) -> Self::Simd;

    /// Runs `body` with this way's instructions enabled.
    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.simd().vectorize(body)
    }

    #[inline(always)]
    fn lhs_parts(dword: i32) -> [i32; PARTS] {
        [dword; PARTS]
    }

    #[inline(always)]
    fn weight_part(dwords: Words<Self, PARTS>, _part: usize) -> Words<Self, PARTS> {
        dwords
    }

    fn add(
        self,
        sums: Words<Self, PARTS>,
        lhs: Words<Self, PARTS>,
        weights: Words<Self, PARTS>,
    ) -> Words<Self, PARTS>;

    /// The sum of two products in each half of a lane, at half the cost of [`add`](Self::add).
    #[inline(always)]
    fn multiply_short(
        self,
        _lhs: Words<Self, PARTS>,
        _weights: Words<Self, PARTS>,
    ) -> <Self::Simd as Simd>::i16s {
        unreachable!("this way has no short sums")
    }
}

/// Work that can be done with any [`Dot`].
pub(crate) trait WithDot {
    type Output;

    fn run<D: Dot<PARTS>, const PARTS: usize>(self, dot: D) -> Self::Output;
}

/// Does `work` in the fastest way that goes with `isa`, and that is exact for weights of at most
/// this magnitude.
pub(crate) fn dispatch<W: WithDot>(isa: Isa, _largest_weight: u8, work: W) -> W::Output {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => work.run(x86::Avx512Vnni(simd)),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => match x86::AvxVnni::detect(simd) {
            Some(dot) => work.run(dot),
            None if _largest_weight <= x86::SmallWeights::LIMIT => {
                work.run(x86::SmallWeights(simd))
            }
            None => work.run(Widening(simd)),
        },
        #[cfg(target_arch = "aarch64")]
        Isa::Neon(simd) => match arm::DotProduct::detect(simd) {
            Some(dot) => work.run(dot),
            None => work.run(Widening(simd)),
        },
        Isa::Portable(simd) => work.run(Widening(simd)),
    }
}

/// Whether [`dispatch`] can choose a way with short sums. It does not ask for this processor's
/// extensions, since weights that one processor packed may be read on another.
pub(crate) fn may_have_short_sums(isa: Isa, _largest_weight: u8) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(_) => _largest_weight <= x86::SmallWeights::LIMIT,
        _ => false,
    }
}

/// Widens a dword's even bytes to `i16`, and then its odd ones.
#[derive(Clone, Copy)]
struct Widening<S>(S);

impl<S: Simd> Dot<2> for Widening<S> {
    type Simd = S;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn lhs_parts(dword: i32) -> [i32; 2] {
        [dword & 0x00ff_00ff, dword >> 8 & 0x00ff_00ff]
    }

    #[inline(always)]
    fn weight_part(dwords: S::i32s, part: usize) -> S::i32s {
        let pairs: S::i16s = dwords.bitcast();
        let on_top = if part == 0 { pairs << 8 } else { pairs };
        (on_top >> 8).bitcast()
    }

    #[inline(always)]
    fn add(self, sums: S::i32s, lhs: S::i32s, weights: S::i32s) -> S::i32s {
        sums + lhs.bitcast::<S::i16s>().pairwise_dot_product(weights.bitcast::<S::i16s>())
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::{_mm256_dpbusd_avx_epi32, _mm256_maddubs_epi16, _mm512_dpbusd_epi32};

    use fearless_simd::prelude::*;
    use fearless_simd::x86::{Avx2, Avx512};
    use fearless_simd::{i16x16, i32x8, i32x16};

    use super::Dot;

    #[derive(Clone, Copy)]
    pub struct Avx512Vnni(pub Avx512);

    impl Dot<1> for Avx512Vnni {
        type Simd = Avx512;

        #[inline(always)]
        fn simd(self) -> Avx512 {
            self.0
        }

        #[inline(always)]
        fn add(
            self,
            sums: i32x16<Avx512>,
            lhs: i32x16<Avx512>,
            weights: i32x16<Avx512>,
        ) -> i32x16<Avx512> {
            // SAFETY: VNNI is among the features that an `Avx512` proves.
            unsafe { _mm512_dpbusd_epi32(sums.into(), lhs.into(), weights.into()) }
                .simd_into(self.0)
        }
    }

    #[derive(Clone, Copy)]
    pub struct AvxVnni(Avx2);

    impl AvxVnni {
        pub fn detect(simd: Avx2) -> Option<Self> {
            is_x86_feature_detected!("avxvnni").then_some(Self(simd))
        }
    }

    impl Dot<1> for AvxVnni {
        type Simd = Avx2;

        #[inline(always)]
        fn simd(self) -> Avx2 {
            self.0
        }

        #[inline(always)]
        fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
            // The methods of `Avx2` are inlined only where all of its features are enabled.
            #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe")]
            #[target_feature(enable = "popcnt,xsave,avxvnni")]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: `detect` found AVX-VNNI, and an `Avx2` proves the rest.
            unsafe { enabled(body) }
        }

        #[inline(always)]
        fn add(self, sums: i32x8<Avx2>, lhs: i32x8<Avx2>, weights: i32x8<Avx2>) -> i32x8<Avx2> {
            // SAFETY: `detect` found the instruction.
            unsafe { _mm256_dpbusd_avx_epi32(sums.into(), lhs.into(), weights.into()) }
                .simd_into(self.0)
        }
    }

    /// Adds pairs of products in 16 bits, which is faster than widening. Models that are quantised
    /// with `reduce_range` have such weights.
    #[derive(Clone, Copy)]
    pub struct SmallWeights(pub Avx2);

    impl SmallWeights {
        /// Two products of this and any `u8` fit in `i16`.
        pub const LIMIT: u8 = (i16::MAX / (2 * u8::MAX as i16)) as u8;
    }

    impl Dot<1> for SmallWeights {
        type Simd = Avx2;

        const HAS_SHORT_SUMS: bool = true;

        #[inline(always)]
        fn multiply_short(self, lhs: i32x8<Avx2>, weights: i32x8<Avx2>) -> i16x16<Avx2> {
            // SAFETY: an `Avx2` proves that the processor has the instruction.
            unsafe { _mm256_maddubs_epi16(lhs.into(), weights.into()) }.simd_into(self.0)
        }

        #[inline(always)]
        fn simd(self) -> Avx2 {
            self.0
        }

        #[inline(always)]
        fn add(self, sums: i32x8<Avx2>, lhs: i32x8<Avx2>, weights: i32x8<Avx2>) -> i32x8<Avx2> {
            sums + self.multiply_short(lhs, weights).pairwise_widening_add()
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) mod arm {
    use std::arch::aarch64::int32x4_t;
    use std::arch::{asm, is_aarch64_feature_detected};

    use fearless_simd::aarch64::Neon;
    use fearless_simd::i32x4;
    use fearless_simd::prelude::*;

    use super::Dot;

    #[derive(Clone, Copy)]
    pub struct DotProduct(Neon);

    impl DotProduct {
        pub fn detect(simd: Neon) -> Option<Self> {
            is_aarch64_feature_detected!("dotprod").then_some(Self(simd))
        }
    }

    impl Dot<1> for DotProduct {
        type Simd = Neon;

        const IS_LHS_SIGNED: bool = true;

        #[inline(always)]
        fn simd(self) -> Neon {
            self.0
        }

        #[inline(always)]
        fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "neon,dotprod")]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: `detect` found the extension.
            unsafe { enabled(body) }
        }

        #[inline(always)]
        fn add(self, sums: i32x4<Neon>, lhs: i32x4<Neon>, weights: i32x4<Neon>) -> i32x4<Neon> {
            // SAFETY: `detect` found the extension.
            unsafe { sdot(sums.into(), lhs.into(), weights.into()) }.simd_into(self.0)
        }
    }

    /// The intrinsic for this is not stable.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sums: int32x4_t, lhs: int32x4_t, weights: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction is enabled, and touches only these three registers.
        unsafe {
            asm!(
                "sdot {sums:v}.4s, {lhs:v}.16b, {weights:v}.16b",
                sums = inout(vreg) sums,
                lhs = in(vreg) lhs,
                weights = in(vreg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}

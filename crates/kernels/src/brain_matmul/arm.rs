//! Arm's `bf16` dot product.
#![allow(unsafe_code)]

use std::arch::aarch64::{float32x4_t, uint32x4_t};
use std::arch::{asm, is_aarch64_feature_detected};

use fearless_simd::aarch64::Neon;
use fearless_simd::prelude::*;
use fearless_simd::{f32x4, u32x4};

use crate::Isa;

#[derive(Clone, Copy)]
pub struct Dot(Neon);

impl Dot {
    pub fn detect(isa: Isa) -> Option<Self> {
        let Isa::Neon(simd) = isa else { return None };
        is_aarch64_feature_detected!("bf16").then_some(Self(simd))
    }
}

impl super::BrainDot for Dot {
    type Simd = Neon;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn vectorize(self, body: impl FnOnce()) {
        #[target_feature(enable = "neon,bf16")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` found the extension.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add(self, sums: f32x4<Neon>, lhs: u32x4<Neon>, weights: u32x4<Neon>) -> f32x4<Neon> {
        // SAFETY: `detect` found the extension.
        unsafe { bfdot(sums.into(), lhs.into(), weights.into()) }.simd_into(self.0)
    }
}

/// The intrinsic for this is not stable.
#[inline]
#[target_feature(enable = "neon,bf16")]
fn bfdot(mut sums: float32x4_t, lhs: uint32x4_t, weights: uint32x4_t) -> float32x4_t {
    // SAFETY: the instruction is enabled, and touches only these three registers.
    unsafe {
        asm!(
            "bfdot {sums:v}.4s, {lhs:v}.8h, {weights:v}.8h",
            sums = inout(vreg) sums,
            lhs = in(vreg) lhs,
            weights = in(vreg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

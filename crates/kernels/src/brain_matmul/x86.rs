//! AVX-512's `bf16` dot product.
#![allow(unsafe_code)]

use std::arch::x86_64::{__m512bh, __m512i, _mm512_dpbf16_ps};
use std::mem::transmute;

use fearless_simd::prelude::*;
use fearless_simd::x86::Avx512;
use fearless_simd::{f32x16, u32x16};

use crate::Isa;

#[derive(Clone, Copy)]
pub struct Dot(Avx512);

impl Dot {
    pub fn detect(isa: Isa) -> Option<Self> {
        let Isa::Avx512(simd) = isa else { return None };
        is_x86_feature_detected!("avx512bf16").then_some(Self(simd))
    }
}

impl super::BrainDot for Dot {
    type Simd = Avx512;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn vectorize(self, body: impl FnOnce()) {
        // The methods of `Avx512` are inlined only where all of its features are enabled.
        #[target_feature(enable = "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f")]
        #[target_feature(enable = "avx512ifma,avx512vbmi,avx512vbmi2,avx512vl,avx512vnni")]
        #[target_feature(enable = "avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,fxsr,gfni,lzcnt,movbe")]
        #[target_feature(
            enable = "pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq,xsave,xsavec"
        )]
        #[target_feature(enable = "xsaveopt,xsaves,avx512bf16")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `detect` found the extension, and an `Avx512` proves the rest.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn add(
        self,
        sums: f32x16<Avx512>,
        lhs: u32x16<Avx512>,
        weights: u32x16<Avx512>,
    ) -> f32x16<Avx512> {
        // SAFETY: `detect` found the instruction, and any bits are valid in both types.
        unsafe {
            let lhs = transmute::<__m512i, __m512bh>(lhs.into());
            _mm512_dpbf16_ps(sums.into(), lhs, transmute::<__m512i, __m512bh>(weights.into()))
        }
        .simd_into(self.0)
    }
}

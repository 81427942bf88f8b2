//! The instruction set, chosen at run time.

use std::fmt;

use fearless_simd::Level;
#[cfg(target_arch = "x86_64")]
use fearless_simd::Simd;

/// The environment variable that forces a set.
const VARIABLE: &str = "BAYPLAN_ISA";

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
    /// As on Ice Lake, Zen 4 and later, so with VNNI.
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::x86::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::aarch64::Neon),
    /// The target's baseline, with none of its optional extensions.
    Portable(Baseline),
}

impl Isa {
    /// Every set that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let level = Level::new();
        #[cfg(target_arch = "x86_64")]
        let sets = [
            level.as_avx512().map(Self::Avx512),
            level.as_avx2().map(Self::Avx2),
            level.as_sse2().map(Self::Portable),
        ];
        #[cfg(target_arch = "aarch64")]
        let sets = [level.as_neon().map(Self::Neon), level.as_neon().map(Self::Portable)];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let sets = [level.is_fallback().then(|| Self::Portable(Baseline::new()))];
        sets.into_iter().flatten().collect()
    }

    pub fn fastest() -> Self {
        Self::available()[0]
    }

    /// The set that `BAYPLAN_ISA` names, or the fastest if that is unset or empty.
    pub fn from_environment() -> Result<Self, UnavailableIsa> {
        match std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
            Some(name) => Self::named(&name.to_string_lossy()),
            None => Ok(Self::fastest()),
        }
    }

    fn named(name: &str) -> Result<Self, UnavailableIsa> {
        let found = Self::available().into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnavailableIsa(name.to_owned()))
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
        }
    }

    /// Whether vector additions can run beside multiplications at their full rate, as from AMD's Zen 3
    /// on.
    pub fn has_spare_adders(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            static IS_ZEN_3: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
                use std::arch::x86_64::__cpuid;
                let family = |eax: u32| (eax >> 8 & 0xf) + (eax >> 20 & 0xff);
                __cpuid(0).ebx.to_le_bytes() == *b"Auth" && family(__cpuid(1).eax) >= 0x19
            });
            self.lanes() >= 8 && (cfg!(miri) || *IS_ZEN_3)
        }
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// Runs a plain loop, which the compiler vectorises with AVX2 if it is inlined.
    #[inline(always)]
    pub fn run_plain<R>(self, body: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = match self {
            Self::Avx512(simd) => simd.level().as_avx2(),
            Self::Avx2(simd) => Some(simd),
            Self::Portable(_) => None,
        } {
            return simd.vectorize(body);
        }
        body()
    }

    /// How many `f32` fit in one vector.
    pub(crate) fn lanes(self) -> usize {
        vectorize!(self, |simd| crate::vector::lanes(simd))
    }
}

/// A name in `BAYPLAN_ISA` that is no instruction set, or none that this processor has.
#[derive(Clone, Debug)]
pub struct UnavailableIsa(String);

impl fmt::Display for UnavailableIsa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name) = self;
        let is_known = ["avx512", "avx2", "neon"].iter().any(|it| it.eq_ignore_ascii_case(name));
        let fault = if is_known { "this processor lacks" } else { "is not an instruction set" };
        let available: Vec<_> = Isa::available().into_iter().map(Isa::name).collect();
        write!(f, "{VARIABLE} is `{name}`, which {fault}; available: {}", available.join(", "))
    }
}

impl std::error::Error for UnavailableIsa {}

/// Compiles the body for each instruction set, and runs the one for `$isa`.
///
/// Only what is inlined into the body gets the set's instructions. That is why vector code is
/// `#[inline(always)]`, closures included.
macro_rules! vectorize {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512($simd) => $crate::isa::vectorize!(@on $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2($simd) => $crate::isa::vectorize!(@on $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon($simd) | $crate::Isa::Portable($simd) => {
                $crate::isa::vectorize!(@on $simd, $body)
            }
            #[cfg(not(target_arch = "aarch64"))]
            $crate::Isa::Portable($simd) => $crate::isa::vectorize!(@on $simd, $body),
        }
    };
    (@on $simd:ident, $body:expr) => {
        fearless_simd::Simd::vectorize(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorize;

/// The same for a plain loop that the compiler vectorises, and that exists for many types. Such loops
/// wait for memory, so AVX-512 takes the AVX2 form, which keeps the build short.
macro_rules! autovectorize {
    ($isa:expr, $body:expr) => {
        $isa.run_plain(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use autovectorize;

//! The list of weight formats, with the plain meaning of each one's codes.

use bayplan_tensor::{ElementType, scalar};

use super::Storage;

/// Stored floats are tested this many at a time, so that most weights are given up on at once.
const TESTED_FLOATS: usize = 1024;

/// The pages that were tested are given back after this many such pieces.
const PIECES_IN_MEMORY: usize = 1024;

/// What one weight is stored as. Codes of fewer than 8 bits fill their bytes from the low bits up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum WeightFormat {
    F32,
    F16,
    BF16,
    U8,
    I8,
    U4,
    I4,
    U2,
    /// bitsandbytes' floats of 4 bits.
    FP4,
    /// Its quantiles of a normal distribution.
    NF4,
}

const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
const NF4_VALUES: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

impl WeightFormat {
    /// The format whose codes are tensor elements of this type.
    pub fn of(element: ElementType) -> Option<Self> {
        Some(match element {
            ElementType::F32 => Self::F32,
            ElementType::F16 => Self::F16,
            ElementType::BF16 => Self::BF16,
            ElementType::U8 => Self::U8,
            ElementType::I8 => Self::I8,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::F16 | Self::BF16 => 16,
            Self::U8 | Self::I8 => 8,
            Self::U4 | Self::I4 | Self::FP4 | Self::NF4 => 4,
            Self::U2 => 2,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::U4 | Self::I4 | Self::U2)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I4)
    }

    /// The bits of code number `index`.
    #[inline(always)]
    pub fn code(self, bytes: &[u8], index: usize) -> u32 {
        match self.bits() {
            32 => u32::from_le_bytes(bytes.as_chunks().0[index]),
            16 => u16::from_le_bytes(bytes.as_chunks().0[index]).into(),
            bits => u32::from(bytes[index * bits / 8] >> (index * bits % 8)) % (1 << bits),
        }
    }

    /// The number that a code stands for, before any zero point and scale.
    #[inline(always)]
    pub fn value(self, code: u32) -> f32 {
        let unused_bits = 32 - self.bits() as u32;
        match self {
            Self::F32 | Self::BF16 => f32::from_bits(code << unused_bits),
            Self::F16 => scalar::read(ElementType::F16, &code.to_le_bytes(), 0).to_f64() as f32,
            Self::U8 | Self::U4 | Self::U2 => code as f32,
            Self::FP4 => FP4_TWELFTHS[code as usize % 8] / if code < 8 { 12.0 } else { -12.0 },
            Self::NF4 => NF4_VALUES[code as usize],
            Self::I8 | Self::I4 => ((code << unused_bits).cast_signed() >> unused_bits) as f32,
        }
    }

    /// No code among `bytes` has a larger magnitude. It is NaN if one of them is.
    pub(super) fn magnitude_bound(self, bytes: &[u8]) -> f64 {
        // Without its sign, a float's bits are in the order of its magnitude, with NaN last. Signed
        // integers have the quickest maximum in baseline vectors.
        let largest_code = match self {
            Self::F32 => {
                let codes = bytes.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it));
                codes.fold(0, |largest, code| largest.max(code & i32::MAX))
            }
            Self::F16 | Self::BF16 => {
                let codes = bytes.as_chunks().0.iter().map(|&it| i16::from_le_bytes(it));
                codes.fold(0, |largest, code| largest.max(code & i16::MAX)).into()
            }
            _ => return f64::from(1 << self.bits()),
        };
        self.value(largest_code.cast_unsigned()).into()
    }
}

/// The 16-bit formats that are known to hold some numbers exactly.
#[derive(Clone, Copy, Default)]
pub(super) struct Fits {
    pub f16: bool,
    pub bf16: bool,
}

impl Fits {
    pub fn both(self, other: Self) -> Self {
        Self { f16: self.f16 && other.f16, bf16: self.bf16 && other.bf16 }
    }
}

/// Whether `bf16` holds each of these `f32`.
pub(super) fn are_brain_floats(storage: &dyn Storage) -> bool {
    all_floats(storage, |bits| bits & 0xffff == 0)
}

/// Whether `f16` holds each of these `f32`.
pub(super) fn are_halves(storage: &dyn Storage) -> bool {
    all_floats(storage, is_half)
}

fn all_floats(storage: &dyn Storage, test: impl Fn(u32) -> bool) -> bool {
    let mut pieces = (1_usize..).zip(storage.bytes().as_chunks().0.chunks(TESTED_FLOATS));
    let all = pieces.all(|(count, piece)| {
        if count.is_multiple_of(PIECES_IN_MEMORY) {
            storage.evict();
        }
        // The loop never stops early, so that it vectorises.
        piece.iter().fold(true, |all, &bytes| all & test(u32::from_le_bytes(bytes)))
    });
    storage.evict();
    all
}

/// Whether the `f32` with these bits is a finite `f16`.
fn is_half(bits: u32) -> bool {
    // The `f32` from 0.5 up are as far apart as the subnormal `f16`.
    let size = f32::from_bits(bits).abs();
    (bits & 0x1fff == 0) & (size <= 65504.0) & ((size >= 0.5) | (size + 0.5 - 0.5 == size))
}

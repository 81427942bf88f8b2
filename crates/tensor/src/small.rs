//! Number types of eight bits or fewer, for which Rust has none.

use std::fmt;

/// A number type whose elements are *codes*, each in the low bits of one `u8`. It prints as the
/// Python package `ml_dtypes` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SmallType {
    /// 4 bits of exponent and 3 of mantissa, with no infinity.
    F8E4M3Fn,
    /// The same, also with no negative zero.
    F8E4M3Fnuz,
    /// 5 bits of exponent and 2 of mantissa.
    F8E5M2,
    /// The same, with no infinity and no negative zero.
    F8E5M2Fnuz,
    /// A power of two.
    F8E8M0,
    /// 2 bits of exponent and 3 of mantissa. All are finite.
    F6E2M3,
    /// 3 bits of exponent and 2 of mantissa. All are finite.
    F6E3M2,
    /// 2 bits of exponent and 1 of mantissa. All are finite.
    F4E2M1,
    /// From -8 to 7.
    I4,
    /// From 0 to 15.
    U4,
    /// From -2 to 1.
    I2,
    /// From 0 to 3.
    U2,
}

/// A float with a sign, an exponent and a mantissa.
#[derive(Debug)]
pub struct Minifloat {
    pub mantissa_bits: i32,
    pub bias: i32,
    /// The code of the largest finite number.
    pub largest: u8,
    pub infinity: Option<u8>,
    /// If it is the sign bit alone, there is no negative zero.
    pub nan: Option<u8>,
}

impl SmallType {
    /// Every such type.
    pub const ALL: &[Self] = &[
        Self::F8E4M3Fn,
        Self::F8E4M3Fnuz,
        Self::F8E5M2,
        Self::F8E5M2Fnuz,
        Self::F8E8M0,
        Self::F6E2M3,
        Self::F6E3M2,
        Self::F4E2M1,
        Self::I4,
        Self::U4,
        Self::I2,
        Self::U2,
    ];

    /// The bits of one code.
    pub const fn bits(self) -> usize {
        match self {
            Self::F6E2M3 | Self::F6E3M2 => 6,
            Self::F4E2M1 | Self::I4 | Self::U4 => 4,
            Self::I2 | Self::U2 => 2,
            _ => 8,
        }
    }

    /// The least and the greatest number, if it is an integer type.
    pub const fn integer_range(self) -> Option<[i8; 2]> {
        match self {
            Self::I4 => Some([-8, 7]),
            Self::U4 => Some([0, 15]),
            Self::I2 => Some([-2, 1]),
            Self::U2 => Some([0, 3]),
            _ => None,
        }
    }

    /// The number that a code stands for. Bits above its own are ignored.
    pub fn value(self, code: u8) -> f32 {
        let (spare, sign) = (8 - self.bits(), 1 << (self.bits() - 1));
        let Some(float) = Minifloat::of(self) else {
            return match self.integer_range() {
                Some([0, _]) => (code << spare >> spare).into(),
                Some(_) => (code.cast_signed() << spare >> spare).into(),
                None if code == u8::MAX => f32::NAN,
                None => 2_f64.powi(i32::from(code) - 127) as f32,
            };
        };
        let magnitude = match code & (sign - 1) {
            _ if Some(code) == float.nan => f32::NAN,
            own if Some(own) == float.infinity => f32::INFINITY,
            own if own > float.largest => f32::NAN,
            own => {
                let exponent = i32::from(own >> float.mantissa_bits).max(1);
                let steps = i32::from(own) - ((exponent - 1) << float.mantissa_bits);
                steps as f32 * 2_f32.powi(exponent - float.bias - float.mantissa_bits)
            }
        };
        if code & sign == 0 { magnitude } else { -magnitude }
    }
}

impl Minifloat {
    pub fn of(ty: SmallType) -> Option<Self> {
        let (mantissa_bits, bias, largest, infinity, nan) = match ty {
            SmallType::F8E4M3Fn => (3, 7, 0x7e, None, Some(0x7f)),
            SmallType::F8E4M3Fnuz => (3, 8, 0x7f, None, Some(0x80)),
            SmallType::F8E5M2 => (2, 15, 0x7b, Some(0x7c), Some(0x7e)),
            SmallType::F8E5M2Fnuz => (2, 16, 0x7f, None, Some(0x80)),
            SmallType::F6E2M3 => (3, 1, 0x1f, None, None),
            SmallType::F6E3M2 => (2, 3, 0x1f, None, None),
            SmallType::F4E2M1 => (1, 1, 0x7, None, None),
            _ => return None,
        };
        Some(Self { mantissa_bits, bias, largest, infinity, nan })
    }
}

impl fmt::Display for SmallType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F8E4M3Fn => "float8_e4m3fn",
            Self::F8E4M3Fnuz => "float8_e4m3fnuz",
            Self::F8E5M2 => "float8_e5m2",
            Self::F8E5M2Fnuz => "float8_e5m2fnuz",
            Self::F8E8M0 => "float8_e8m0fnu",
            Self::F6E2M3 => "float6_e2m3fn",
            Self::F6E3M2 => "float6_e3m2fn",
            Self::F4E2M1 => "float4_e2m1fn",
            Self::I4 => "int4",
            Self::U4 => "uint4",
            Self::I2 => "int2",
            Self::U2 => "uint2",
        })
    }
}

//! The types that a tensor's elements can have.

use std::fmt;

use half::{bf16, f16};

/// A Rust type that can be a tensor's element.
pub trait Element: sealed::Sealed {
    /// The matching [`ElementType`].
    const TYPE: ElementType;
}

/// Every [`Element`] but `bool`. Any bits are a valid number, so its memory can be lent for
/// writing.
pub trait Number: Element + sealed::AnyBits {}

impl<T: Element + sealed::AnyBits> Number for T {}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}

    pub trait AnyBits: bytemuck::Pod {}

    impl<T: bytemuck::Pod> AnyBits for T {}
}

macro_rules! element_types {
    ($($variant:ident: $rust:ident,)*) => {
        /// The type of a tensor's elements. It prints as the Rust type's name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Bytes in one element.
            pub(crate) const fn bytes(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                }
            }
        }

        impl fmt::Display for ElementType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => stringify!($rust),)*
                })
            }
        }

        $(
            impl sealed::Sealed for $rust {}

            impl Element for $rust {
                const TYPE: ElementType = ElementType::$variant;
            }
        )*
    };
}

element_types! {
    F32: f32,
    F64: f64,
    F16: f16,
    BF16: bf16,
    I8: i8,
    I16: i16,
    I32: i32,
    I64: i64,
    U8: u8,
    U16: u16,
    U32: u32,
    U64: u64,
    Bool: bool,
}

impl ElementType {
    /// Bits in one stored element. A `bool` takes eight.
    pub const fn bits(self) -> usize {
        self.bytes() * 8
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

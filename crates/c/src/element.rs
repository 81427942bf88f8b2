//! `ONNXTensorElementDataType`.

use bayplan::{ElementType, SmallType, ValueType};

use crate::status::{Result, Status};

/// A value of the enumeration, or any other number that the caller gave for one.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Element(pub i32);

/// The header follows `onnx.proto` up to here.
const LAST_AS_IN_ONNX: i64 = 23;
const LATER: [(i32, SmallType); 3] =
    [(24, SmallType::U2), (25, SmallType::I2), (26, SmallType::F8E8M0)];

impl Element {
    fn all() -> impl Iterator<Item = (Self, ValueType)> {
        let onnx = ValueType::ONNX_TENSORS.iter().take_while(|it| it.0 <= LAST_AS_IN_ONNX);
        let later = LATER.into_iter().map(|(code, ty)| (Self(code), ValueType::Small(ty)));
        onnx.map(|(code, _, ty)| (Self(*code as i32), ty.clone())).chain(later)
    }

    /// It is 0, for undefined, unless `ty` is a tensor's type that the header has.
    pub fn of(ty: &ValueType) -> Self {
        Self::all().find(|(_, own)| own == ty).map_or(Self(0), |(element, _)| element)
    }

    pub fn value_type(self) -> Result<ValueType> {
        let found = Self::all().find(|(own, _)| *own == self).map(|(_, ty)| ty);
        found.ok_or_else(|| Status::lacking(format_args!("tensors of the type {}", self.0)))
    }
}

/// The bits that an element of a tensor takes in C's memory. Strings are not there.
pub fn bits(ty: &ValueType) -> usize {
    match ty {
        ValueType::Tensor(element) => ElementType::bits(*element),
        ValueType::Small(small) => small.bits(),
        _ => 0,
    }
}

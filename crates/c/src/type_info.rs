//! `OrtTypeInfo` and `OrtTensorTypeAndShapeInfo`.
//!
//! The header's types for maps, sequences and optionals are views of an `OrtTypeInfo`. Here they
//! are that object itself.

use std::ffi::{CString, c_char};
use std::ptr::null;

use bayplan::{Dim, ValueType};

use crate::boundary::{Array, ArrayMut, Count, New, Object, Out, Tagged, Text};
use crate::element::Element;
use crate::status::{Result, Status, c_string};

/// `ONNXType`.
pub mod kind {
    pub const UNKNOWN: i32 = 0;
    pub const TENSOR: i32 = 1;
    pub const SEQUENCE: i32 = 2;
    pub const MAP: i32 = 3;
    pub const OPTIONAL: i32 = 6;
}

#[derive(Clone)]
pub enum TypeInfo {
    Tensor(Tagged<TensorType>),
    Sequence(Box<Self>),
    Map(Element, Box<Self>),
    Optional(Box<Self>),
    Unknown,
}

#[derive(Clone, Default)]
pub struct TensorType {
    element: Element,
    has_shape: bool,
    /// A free axis has -1.
    lengths: Vec<i64>,
    /// It may be shorter than `lengths`.
    names: Vec<CString>,
}

impl Object for TypeInfo {
    const NAME: &str = "OrtTypeInfo";
}

impl Object for TensorType {
    const NAME: &str = "OrtTensorTypeAndShapeInfo";
}

impl TypeInfo {
    pub fn new(ty: &ValueType, shape: Option<&[Dim]>) -> Self {
        match ty {
            ValueType::Sequence(item) => Self::Sequence(Self::new(item, None).into()),
            ValueType::Map(both) => {
                Self::Map(Element::of(&both[0]), Self::new(&both[1], None).into())
            }
            ValueType::Optional(inner) => Self::Optional(Self::new(inner, shape).into()),
            ValueType::Unknown => Self::Unknown,
            _ => {
                let axes = shape.unwrap_or_default().iter();
                let name = |axis: &Dim| match axis {
                    Dim::Free(Some(name)) => c_string(name),
                    _ => CString::default(),
                };
                Self::Tensor(Tagged::new(TensorType {
                    element: Element::of(ty),
                    has_shape: shape.is_some(),
                    lengths: axes.clone().map(|it| it.fixed().map_or(-1, |n| n as i64)).collect(),
                    names: axes.map(name).collect(),
                }))
            }
        }
    }

    fn kind(&self) -> i32 {
        match self {
            Self::Tensor(_) => kind::TENSOR,
            Self::Sequence(_) => kind::SEQUENCE,
            Self::Map(..) => kind::MAP,
            Self::Optional(_) => kind::OPTIONAL,
            Self::Unknown => kind::UNKNOWN,
        }
    }
}

impl TensorType {
    pub fn fixed(element: Element, lengths: Vec<i64>) -> Self {
        Self { element, has_shape: true, lengths, names: Vec::new() }
    }
}

pub fn kind_of(info: &TypeInfo, out: Out<i32>) -> Result {
    out.set(info.kind())
}

/// bayplan does not read denotations.
pub fn denotation(_: &TypeInfo, text: Out<*const c_char>, len: Out<usize>) -> Result {
    text.put(c"".as_ptr());
    len.set(0)
}

pub fn as_tensor(info: &TypeInfo, out: Out<*const Tagged<TensorType>>) -> Result {
    out.set(if let TypeInfo::Tensor(tensor) = info { tensor.lend() } else { null() })
}

pub fn as_kind<const KIND: i32>(
    info: &Tagged<TypeInfo>,
    out: Out<*const Tagged<TypeInfo>>,
) -> Result {
    out.set(if info.kind() == KIND { info.lend() } else { null() })
}

/// The type of a sequence's items, a map's values or what an optional holds.
pub fn inner<const KIND: i32>(info: &TypeInfo, out: New<TypeInfo>) -> Result {
    match info {
        TypeInfo::Sequence(inner) | TypeInfo::Map(_, inner) | TypeInfo::Optional(inner)
            if info.kind() == KIND =>
        {
            out.give((**inner).clone())
        }
        _ => Err(Status::argument("the type is of another kind")),
    }
}

pub fn map_key(info: &TypeInfo, out: Out<i32>) -> Result {
    let TypeInfo::Map(key, _) = info else { return Err(Status::argument("the type is no map")) };
    out.set(key.0)
}

pub fn create(out: New<TensorType>) -> Result {
    out.give(TensorType::default())
}

pub fn set_element(info: &mut TensorType, element: i32) -> Result {
    info.element = Element(element);
    Ok(())
}

pub fn element(info: &TensorType, out: Out<i32>) -> Result {
    out.set(info.element.0)
}

pub fn has_shape(info: &TensorType) -> bool {
    info.has_shape
}

pub fn rank(info: &TensorType, out: Out<usize>) -> Result {
    out.set(info.lengths.len())
}

pub fn set_lengths(info: &mut TensorType, lengths: Array<i64>, rank: Count) -> Result {
    let lengths = lengths.of(rank)?;
    if lengths.iter().any(|&len| len < -1) {
        return Err(Status::argument(format!("the shape {lengths:?} has a length below -1")));
    }
    (info.lengths, info.has_shape) = (lengths.into(), true);
    info.names.truncate(lengths.len());
    Ok(())
}

pub fn lengths(info: &TensorType, out: ArrayMut<i64>, room: Count) -> Result {
    out.fill(room, info.lengths.iter().copied())
}

pub fn set_names(info: &mut TensorType, names: Array<Text>, count: Count) -> Result {
    let names = names.of(count)?.iter().map(|name| name.get().map(CString::from));
    (info.names, info.has_shape) = (names.collect::<Result<_>>()?, true);
    info.lengths.resize(info.lengths.len().max(count.get()), -1);
    Ok(())
}

pub fn names(info: &TensorType, out: ArrayMut<*const c_char>, room: Count) -> Result {
    let name = |axis| info.names.get(axis).map_or(c"", CString::as_c_str).as_ptr();
    out.fill(room, (0..info.lengths.len()).map(name))
}

/// With a free axis it is -1, although the header's type is unsigned.
pub fn element_count(info: &TensorType, out: Out<isize>) -> Result {
    if info.lengths.iter().any(|&len| len < 0) {
        return out.set(-1);
    }
    let count = info
        .lengths
        .iter()
        .try_fold(1_isize, |count, &len| count.checked_mul(len.try_into().ok()?));
    out.set(count.ok_or_else(|| Status::argument("the count overflows"))?)
}

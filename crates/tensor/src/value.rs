//! All that a model can take or give, and its types.

use std::convert::Infallible;
use std::fmt;

use crate::{ElementType, SmallType, Strings, Tensor, TensorView};

/// Anything that a model can take or give. `T` is a [`Tensor`], or a [`TensorView`] for an input.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<T = Tensor> {
    /// A tensor of numbers.
    Tensor(T),
    /// A tensor of strings.
    Strings(Strings),
    /// A tensor of `u8`, each of which is one code of that type.
    Small(SmallType, T),
    /// Tensors of one type, whose shapes may differ.
    Sequence(Vec<Self>),
    /// A vector of keys, and one of their values.
    Map(Box<[Self; 2]>),
    /// A sequence of maps with equal keys, as a classifier gives them: a vector of those keys, and a
    /// matrix with a row of values for each map.
    Maps(Box<[Self; 2]>),
    /// An optional value that is absent.
    None,
}

/// The type of a [`Value`], without its shape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueType {
    /// A tensor of these numbers.
    Tensor(ElementType),
    /// A tensor of strings.
    Strings,
    /// A tensor of these codes.
    Small(SmallType),
    /// A sequence of such values.
    Sequence(Box<Self>),
    /// A map from the first type's elements to the second's.
    Map(Box<[Self; 2]>),
    /// Such a value, or none.
    Optional(Box<Self>),
    /// The model does not say, and only a run can tell.
    Unknown,
}

impl<T> Value<T> {
    /// The tensor, if it is one of numbers.
    pub fn as_tensor(&self) -> Option<&T> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The same value with what `change` makes of each of its tensors.
    pub fn try_map<'a, U, E>(
        &'a self,
        change: &impl Fn(&'a T) -> Result<U, E>,
    ) -> Result<Value<U>, E> {
        let pair = |[keys, values]: &'a [Self; 2]| {
            Ok(Box::new([keys.try_map(change)?, values.try_map(change)?]))
        };
        Ok(match self {
            Self::Tensor(tensor) => Value::Tensor(change(tensor)?),
            Self::Strings(strings) => Value::Strings(strings.clone()),
            Self::Small(ty, codes) => Value::Small(*ty, change(codes)?),
            Self::Sequence(items) => Value::Sequence(
                items.iter().map(|it| it.try_map(change)).collect::<Result<_, E>>()?,
            ),
            Self::Map(both) => Value::Map(pair(both)?),
            Self::Maps(both) => Value::Maps(pair(both)?),
            Self::None => Value::None,
        })
    }
}

impl Value {
    /// Lends the value for reading, as an input.
    pub fn view(&self) -> Value<TensorView<'_>> {
        let Ok(view) = self.try_map(&|tensor| Ok::<_, Infallible>(tensor.view()));
        view
    }
}

impl Value<TensorView<'_>> {
    /// The length of each axis, if it is a tensor of any kind.
    pub fn shape(&self) -> Option<&[usize]> {
        match self {
            Self::Tensor(tensor) | Self::Small(_, tensor) => Some(tensor.shape()),
            Self::Strings(strings) => Some(strings.shape()),
            _ => None,
        }
    }

    /// Its type, as far as it shows.
    pub fn value_type(&self) -> ValueType {
        let map =
            |both: &[Self; 2]| ValueType::Map(Box::new(both.each_ref().map(Self::value_type)));
        match self {
            Self::Tensor(tensor) => ValueType::Tensor(tensor.element_type()),
            Self::Strings(_) => ValueType::Strings,
            Self::Small(ty, _) => ValueType::Small(*ty),
            Self::Sequence(items) => ValueType::Sequence(
                items.first().map_or(ValueType::Unknown, Self::value_type).into(),
            ),
            Self::Map(both) => map(both),
            Self::Maps(both) => ValueType::Sequence(map(both).into()),
            Self::None => ValueType::Optional(ValueType::Unknown.into()),
        }
    }
}

impl<'a> From<TensorView<'a>> for Value<TensorView<'a>> {
    fn from(tensor: TensorView<'a>) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl<T> From<Strings> for Value<T> {
    fn from(strings: Strings) -> Self {
        Self::Strings(strings)
    }
}

impl ValueType {
    /// Each type of tensor, with its number and its name in `onnx.proto`.
    pub const ONNX_TENSORS: &'static [(i64, &'static str, Self)] = &[
        (1, "float", Self::Tensor(ElementType::F32)),
        (2, "uint8", Self::Tensor(ElementType::U8)),
        (3, "int8", Self::Tensor(ElementType::I8)),
        (4, "uint16", Self::Tensor(ElementType::U16)),
        (5, "int16", Self::Tensor(ElementType::I16)),
        (6, "int32", Self::Tensor(ElementType::I32)),
        (7, "int64", Self::Tensor(ElementType::I64)),
        (8, "string", Self::Strings),
        (9, "bool", Self::Tensor(ElementType::Bool)),
        (10, "float16", Self::Tensor(ElementType::F16)),
        (11, "double", Self::Tensor(ElementType::F64)),
        (12, "uint32", Self::Tensor(ElementType::U32)),
        (13, "uint64", Self::Tensor(ElementType::U64)),
        (16, "bfloat16", Self::Tensor(ElementType::BF16)),
        (17, "float8e4m3fn", Self::Small(SmallType::F8E4M3Fn)),
        (18, "float8e4m3fnuz", Self::Small(SmallType::F8E4M3Fnuz)),
        (19, "float8e5m2", Self::Small(SmallType::F8E5M2)),
        (20, "float8e5m2fnuz", Self::Small(SmallType::F8E5M2Fnuz)),
        (21, "uint4", Self::Small(SmallType::U4)),
        (22, "int4", Self::Small(SmallType::I4)),
        (23, "float4e2m1", Self::Small(SmallType::F4E2M1)),
        (24, "float8e8m0", Self::Small(SmallType::F8E8M0)),
        (25, "uint2", Self::Small(SmallType::U2)),
        (26, "int2", Self::Small(SmallType::I2)),
        (27, "float6e2m3", Self::Small(SmallType::F6E2M3)),
        (28, "float6e3m2", Self::Small(SmallType::F6E3M2)),
    ];

    /// The type of a value that is present.
    pub fn present(&self) -> &Self {
        if let Self::Optional(inner) = self { inner } else { self }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(element) => element.fmt(f),
            Self::Strings => f.pad("string"),
            Self::Small(ty) => ty.fmt(f),
            Self::Sequence(item) => write!(f, "sequence of {item}"),
            Self::Map(both) => write!(f, "map from {} to {}", both[0], both[1]),
            Self::Optional(inner) => write!(f, "optional {inner}"),
            Self::Unknown => f.pad("unknown"),
        }
    }
}

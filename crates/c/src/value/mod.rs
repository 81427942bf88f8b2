//! `OrtValue`.

mod buffer;
pub mod containers;
mod convert;
pub mod strings;
pub mod tensor;

use std::sync::Arc;

use bayplan::ValueType;

pub use self::buffer::Buffer;
pub use self::tensor::Tensor;
use crate::boundary::{New, Object, Out, Tagged};
use crate::status::{Result, Status};
use crate::type_info::{TypeInfo, kind};

/// Clones share their memory, as the values in a binding share it with the caller's.
#[derive(Clone)]
pub enum Value {
    Tensor(Arc<Tensor>),
    /// The type of the items, and the items.
    Sequence(ValueType, Arc<[Value]>),
    /// A vector of keys in ascending order, and one of their values.
    Map([Arc<Tensor>; 2]),
    /// An optional that is absent.
    None,
}

impl Object for Value {
    const NAME: &str = "OrtValue";
}

impl Value {
    pub fn tensor(&self) -> Result<&Arc<Tensor>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(Status::argument(format!("the value is no tensor, but `{}`", self.ty()))),
        }
    }

    fn ty(&self) -> ValueType {
        match self {
            Self::Tensor(tensor) => tensor.ty.clone(),
            Self::Sequence(item, _) => ValueType::Sequence(item.clone().into()),
            Self::Map(both) => ValueType::Map(both.each_ref().map(|it| it.ty.clone()).into()),
            Self::None => ValueType::Unknown,
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor.into())
    }
}

pub fn kind_of(value: &Value, out: Out<i32>) -> Result {
    out.set(match value {
        Value::Tensor(_) => kind::TENSOR,
        Value::Sequence(..) => kind::SEQUENCE,
        Value::Map(_) => kind::MAP,
        Value::None => kind::UNKNOWN,
    })
}

pub fn type_info(value: &Value, out: New<TypeInfo>) -> Result {
    out.give(match value {
        Value::Tensor(tensor) => TypeInfo::Tensor(Tagged::new(tensor.describe())),
        _ => TypeInfo::new(&value.ty(), None),
    })
}

pub fn is_tensor(value: &Value, out: Out<i32>) -> Result {
    out.set(matches!(value, Value::Tensor(_)).into())
}

/// No sparse tensor can be made.
pub fn is_sparse(_: &Value, out: Out<i32>) -> Result {
    out.set(0)
}

pub fn is_present(value: &Value, out: Out<i32>) -> Result {
    out.set((!matches!(value, Value::None)).into())
}

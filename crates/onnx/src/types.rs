//! ONNX's numbers for types, and the types that a model declares.

use bayplan_graph::{InputAxis, Invalid, invalid};
use bayplan_tensor::{ElementType, ValueType};

use crate::proto::{Dimension, TypeProto, ValueInfoProto};

/// An input or output as the file declares it.
#[derive(Clone, Debug)]
pub struct Declared {
    pub name: String,
    /// The type, or why it is none that is supported.
    pub ty: Result<ValueType, Invalid>,
    /// That of a tensor, also where that is optional.
    pub shape: Option<Vec<InputAxis>>,
}

pub(crate) fn tensor_type(code: i64) -> Result<ValueType, Invalid> {
    match ValueType::ONNX_TENSORS.iter().find(|(own, ..)| *own == code) {
        Some((.., ty)) => Ok(ty.clone()),
        None if matches!(code, 14 | 15) => {
            Err(invalid!("tensors of complex numbers are not supported"))
        }
        None => Err(invalid!("{code} is not a known element type")),
    }
}

pub(crate) fn element_type(code: i64) -> Result<ElementType, Invalid> {
    match tensor_type(code)? {
        ValueType::Tensor(element) => Ok(element),
        other => Err(invalid!("tensors of {other} are not supported here")),
    }
}

fn value_type(proto: Option<&TypeProto>) -> Result<ValueType, Invalid> {
    match proto {
        Some(TypeProto { tensor_type: Some(tensor), .. }) => tensor_type(tensor.elem_type.into()),
        Some(TypeProto { sequence_type: Some(it), .. }) => {
            value_type(it.elem_type.as_deref()).map(|it| ValueType::Sequence(it.into()))
        }
        Some(TypeProto { optional_type: Some(it), .. }) => {
            value_type(it.elem_type.as_deref()).map(|it| ValueType::Optional(it.into()))
        }
        Some(TypeProto { map_type: Some(it), .. }) => {
            let both = [tensor_type(it.key_type.into())?, value_type(it.value_type.as_deref())?];
            Ok(ValueType::Map(both.into()))
        }
        _ => {
            Err(invalid!("it is not declared as a dense tensor, a sequence, a map or an optional"))
        }
    }
}

pub(crate) fn declared(info: &ValueInfoProto) -> Declared {
    let ty = info.r#type.as_ref();
    let present = ty.and_then(|ty| ty.optional_type.as_ref()?.elem_type.as_deref()).or(ty);
    let shape = present.and_then(|ty| ty.tensor_type.as_ref()?.shape.as_ref());
    // Some exporters write -1 for a free axis.
    let axis = |dim: &Dimension| match dim.dim_value.map(usize::try_from) {
        Some(Ok(len)) => InputAxis::Fixed(len),
        _ => InputAxis::Free(dim.dim_param.clone().filter(|name| !name.is_empty())),
    };
    let shape = shape.map(|shape| shape.dim.iter().map(axis).collect());
    Declared { name: info.name.clone(), ty: value_type(ty), shape }
}

//! The safetensors format.

use std::io;

use safetensors::{Dtype, SafeTensors};

use super::invalid;
use crate::{ElementType, Tensor};

/// Reads every tensor, with its name.
pub fn read(bytes: &[u8]) -> io::Result<Vec<(String, Tensor)>> {
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| invalid(format!("not a valid safetensors file: {error}")))?;
    file.iter()
        .map(|(name, stored)| {
            let element = element_type(stored.dtype()).ok_or_else(|| {
                invalid(format!("`{name}` has the unsupported type {}", stored.dtype()))
            })?;
            let tensor = Tensor::from_bytes(element, stored.shape(), stored.data());
            Ok((name.to_owned(), tensor.map_err(invalid)?))
        })
        .collect()
}

fn element_type(dtype: Dtype) -> Option<ElementType> {
    Some(match dtype {
        Dtype::F32 => ElementType::F32,
        Dtype::F64 => ElementType::F64,
        Dtype::F16 => ElementType::F16,
        Dtype::BF16 => ElementType::BF16,
        Dtype::I8 => ElementType::I8,
        Dtype::I16 => ElementType::I16,
        Dtype::I32 => ElementType::I32,
        Dtype::I64 => ElementType::I64,
        Dtype::U8 => ElementType::U8,
        Dtype::U16 => ElementType::U16,
        Dtype::U32 => ElementType::U32,
        Dtype::U64 => ElementType::U64,
        Dtype::BOOL => ElementType::Bool,
        _ => return None,
    })
}

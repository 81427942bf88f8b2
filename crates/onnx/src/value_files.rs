//! The `.pb` files of ONNX's test layout, each of which holds one value.

use bayplan_graph::{Invalid, invalid};
use bayplan_tensor::{Tensor, Value, ValueType};
use prost::Message;

use crate::external::ExternalFiles;
use crate::mapping::ModelFile;
use crate::proto::{ContainerProto, TensorProto};
use crate::tensors::TensorReader;

/// Reads a tensor of numbers.
pub fn read_tensor(bytes: Vec<u8>) -> Result<Tensor, Invalid> {
    match read_value(bytes, &ValueType::Unknown)? {
        Value::Tensor(tensor) => Ok(tensor),
        other => Err(invalid!("expected ordinary numbers, found {}", other.view().value_type())),
    }
}

/// The bytes do not say whether they are a tensor, a sequence or an optional, so `ty` must.
pub fn read_value(bytes: Vec<u8>, ty: &ValueType) -> Result<Value, Invalid> {
    let (file, external) =
        (ModelFile::from_heap(bytes), ExternalFiles::new(&ModelFile::default(), None));
    let (tensors, bytes) = (TensorReader::new(&file, &external), file.bytes.clone());
    let damaged = |cause| invalid!("not a valid ONNX tensor: {cause}");
    match ty {
        ValueType::Sequence(_) => {
            sequence(&tensors, &ContainerProto::decode(bytes).map_err(damaged)?)
        }
        ValueType::Optional(_) => {
            let optional = ContainerProto::decode(bytes).map_err(damaged)?;
            match (optional.tensors.first(), optional.sequences.first()) {
                (Some(tensor), _) => tensors.literal(tensor)?.value(),
                (_, Some(inner)) => sequence(&tensors, inner),
                _ => Ok(Value::None),
            }
        }
        ValueType::Map(_) => Err(invalid!("a map cannot be read from a file")),
        _ => tensors.literal(&TensorProto::decode(bytes).map_err(damaged)?)?.value(),
    }
}

fn sequence(tensors: &TensorReader<'_>, proto: &ContainerProto) -> Result<Value, Invalid> {
    let items = proto.tensors.iter().map(|tensor| tensors.literal(tensor)?.value());
    items.collect::<Result<_, _>>().map(Value::Sequence)
}

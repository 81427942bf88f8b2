//! ONNX tensors to constants, wherever their data is kept.

use std::path::{Component, Path};

use bayplan_graph::{Constant, Invalid, ensure, invalid};
use bayplan_tensor::scalar::{self, Scalar, WriteScalars};
use bayplan_tensor::shape::byte_len;
use bayplan_tensor::{ElementType, SmallType, Strings, Tensor, ValueType};
use bytes::Bytes;

use crate::external::ExternalFiles;
use crate::literal::Literal;
use crate::mapping::ModelFile;
use crate::nibbles::{Nibbles, unpack};
use crate::proto::{SparseTensorProto, TensorProto};
use crate::types::tensor_type;

/// The file that a tensor's data is in, relative to the model's folder.
pub(crate) fn external_location(proto: &TensorProto) -> Result<Option<&str>, Invalid> {
    if proto.data_location != 1 {
        return Ok(None);
    }
    let locations = proto.external_data.iter().filter(|entry| entry.key == "location");
    ensure!(locations.count() <= 1, "its external data has more than one location");
    let location = entry(proto, "location").unwrap_or_default();
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        !location.is_empty() && Path::new(location).components().all(stays_inside),
        "external data must be a file inside the model's folder, not `{location}`"
    );
    Ok(Some(location))
}

/// Of repeated offsets or lengths the last counts, as in ONNX Runtime.
fn entry<'a>(proto: &'a TensorProto, key: &str) -> Option<&'a str> {
    proto.external_data.iter().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

pub(crate) struct TensorReader<'a> {
    model: &'a ModelFile,
    external: &'a ExternalFiles,
}

impl<'a> TensorReader<'a> {
    pub fn new(model: &'a ModelFile, external: &'a ExternalFiles) -> Self {
        Self { model, external }
    }

    pub fn literal(&self, proto: &TensorProto) -> Result<Literal, Invalid> {
        let shape = shape_of(&proto.dims)?;
        Ok(match tensor_type(proto.data_type.into())? {
            ValueType::Tensor(element) => Literal::Numbers(self.read_as(proto, element, &shape)?),
            ValueType::Small(ty) => self.read_small(proto, ty, shape)?,
            _ => Literal::Strings(strings_of(&shape, &proto.string_data)?),
        })
    }

    /// A sparse tensor with its zeros filled in.
    pub fn dense(&self, proto: &SparseTensorProto) -> Result<Literal, Invalid> {
        let (values, shape) = (self.literal(&proto.values)?.numbers()?, shape_of(&proto.dims)?);
        let indices = self.literal(&proto.indices)?.numbers()?;
        // An index is a position, or a row of coordinates.
        let mut dense = Tensor::zeros(values.element(), &shape)?;
        let lengths = if indices.shape().len() == 1 { vec![dense.view().len()] } else { shape };
        let mut coordinates = indices.scalars();
        ensure!(
            coordinates.len() == values.element_count() * lengths.len(),
            "the indices do not fit the values"
        );
        for value in values.scalars() {
            let position =
                lengths.iter().zip(&mut coordinates).try_fold(0, |position, (&len, index)| {
                    let index =
                        usize::try_from(index.to_int()).ok().filter(|&index| index < len)?;
                    Some(position * len + index)
                });
            dense
                .view_mut()
                .set(position.ok_or_else(|| invalid!("an index is out of range"))?, value);
        }
        Ok(Literal::Numbers(dense.into()))
    }

    /// Codes are packed from the low bits on, but those of 6 bits only as raw data.
    fn read_small(
        &self,
        proto: &TensorProto,
        ty: SmallType,
        shape: Vec<usize>,
    ) -> Result<Literal, Invalid> {
        let (count, bits) = (byte_len(ElementType::U8, &shape)?, ty.bits());
        if bits == 8 || bits == 6 && !proto.int32_data.is_empty() {
            return Ok(Literal::Small(ty, self.read_as(proto, ElementType::U8, &shape)?));
        }
        let packed = self.read_as(proto, ElementType::U8, &[(count * bits).div_ceil(8)])?;
        Ok(match ty {
            SmallType::I4 => Literal::Nibbles(Nibbles::new(ElementType::I8, shape, packed).into()),
            SmallType::U4 => Literal::Nibbles(Nibbles::new(ElementType::U8, shape, packed).into()),
            _ => Literal::Small(ty, unpack(&packed, bits, &shape)?),
        })
    }

    fn read_as(
        &self,
        proto: &TensorProto,
        element: ElementType,
        shape: &[usize],
    ) -> Result<Constant, Invalid> {
        let bytes = byte_len(element, shape)?;
        if let Some(location) = external_location(proto)? {
            let file = self.external.get(location)?;
            let number = |key, default| {
                let parsed = entry(proto, key).map_or(Ok(default), |text| text.parse::<usize>());
                parsed.map_err(|_| invalid!("the external data's {key} is not a number"))
            };
            let (offset, found) = (number("offset", 0)?, file.bytes.len());
            let end = offset.saturating_add(number("length", bytes)?);
            ensure!(end <= found, "`{location}` is truncated: it has only {found} bytes");
            Constant::new(element, shape, file.storage(file.bytes.slice(offset..end)))
        } else if !proto.raw_data.is_empty() {
            Constant::new(element, shape, self.model.storage(proto.raw_data.clone()))
        } else {
            from_typed_field(proto, element, shape).map(Constant::from)
        }
    }
}

fn shape_of(dims: &[i64]) -> Result<Vec<usize>, Invalid> {
    let shape: Result<_, _> = dims.iter().map(|&len| len.try_into()).collect();
    shape.map_err(|_| invalid!("the shape {dims:?} has a negative length"))
}

pub(crate) fn strings_of(shape: &[usize], items: &[Bytes]) -> Result<Strings, Invalid> {
    let items: Result<Vec<_>, _> = items.iter().map(|bytes| str::from_utf8(bytes)).collect();
    Ok(Strings::new(shape, items.map_err(|_| invalid!("a string is not valid UTF-8"))?)?)
}

fn from_typed_field(
    proto: &TensorProto,
    element: ElementType,
    shape: &[usize],
) -> Result<Tensor, Invalid> {
    let values: Box<dyn ExactSizeIterator<Item = Scalar>> = match element {
        ElementType::F32 => Box::new(proto.float_data.iter().map(|&x| Scalar::Float(x.into()))),
        ElementType::F64 => Box::new(proto.double_data.iter().map(|&x| x.into())),
        ElementType::I64 => Box::new(proto.int64_data.iter().map(|&x| x.into())),
        ElementType::U32 | ElementType::U64 => {
            Box::new(proto.uint64_data.iter().map(|&x| Scalar::Int(x.into())))
        }
        // These are stored as their bits.
        ElementType::F16 | ElementType::BF16 => Box::new(
            proto.int32_data.iter().map(|bits| scalar::read(element, &bits.to_le_bytes(), 0)),
        ),
        _ => Box::new(proto.int32_data.iter().map(|&x| Scalar::Int(x.into()))),
    };
    let (expected, found) = (shape.iter().product::<usize>(), values.len());
    ensure!(expected == found, "shape {shape:?} has {expected} elements, but the data has {found}");
    Ok(scalar::collect(element, shape, values)?)
}

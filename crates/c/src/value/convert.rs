//! Between C's values and bayplan's.

use bayplan::{ElementType, Strings, TensorView, ValueType};

use super::containers::maps;
use super::tensor::Data;
use super::{Buffer, Tensor, Value};
use crate::status::{Result, Status};

/// A tensor as a run can read it.
pub enum Staged<'a> {
    InPlace(TensorView<'a>),
    /// It was misaligned, or had several elements in a byte.
    Copied(bayplan::Tensor),
}

impl Staged<'_> {
    pub fn view(&self) -> TensorView<'_> {
        match self {
            Self::InPlace(view) => *view,
            Self::Copied(tensor) => tensor.view(),
        }
    }
}

impl Tensor {
    /// Its element type and its bytes, if a run can use them where they are.
    pub fn in_place(&self) -> Option<(ElementType, &Buffer)> {
        let (&ValueType::Tensor(element), Data::Numbers(buffer)) = (&self.ty, &self.data) else {
            return None;
        };
        buffer.start().addr().is_multiple_of(element.bits() / 8).then_some((element, buffer))
    }

    fn stage(&self) -> Result<bayplan::Value<Staged<'_>>> {
        let shape = &self.shape;
        let numbers = |element, bytes| match TensorView::from_bytes(element, shape, bytes) {
            Ok(view) => Ok(Staged::InPlace(view)),
            Err(_) => bayplan::Tensor::from_bytes(element, shape, bytes).map(Staged::Copied),
        };
        Ok(match self.ty {
            ValueType::Tensor(element) => {
                bayplan::Value::Tensor(numbers(element, self.buffer()?.bytes())?)
            }
            ValueType::Small(ty) => {
                let codes = unpack(self.buffer()?.bytes(), ty.bits(), self.len());
                bayplan::Value::Small(ty, Staged::Copied(bayplan::Tensor::new(shape, &codes)?))
            }
            _ => {
                let strings = self.strings()?;
                let texts: Result<Vec<_>, _> =
                    strings.iter().map(|it| str::from_utf8(it)).collect();
                let texts = texts.map_err(|_| Status::argument("a string is not UTF-8"))?;
                Strings::new(shape, texts)?.into()
            }
        })
    }

    fn from_output(value: bayplan::Value) -> Result<Self> {
        Ok(match value {
            bayplan::Value::Tensor(tensor) => tensor.into(),
            bayplan::Value::Strings(strings) => {
                let texts: Vec<_> = strings.iter().map(|it| it.as_bytes().to_vec()).collect();
                Self::new(ValueType::Strings, strings.shape(), Data::Strings(texts.into()))
            }
            bayplan::Value::Small(ty, codes) if 8 % ty.bits() == 0 => {
                let packed = pack(codes.view().as_bytes(), ty.bits());
                let buffer = bayplan::Tensor::new(&[packed.len()], &packed)?.into();
                Self::new(ValueType::Small(ty), codes.shape(), Data::Numbers(buffer))
            }
            other => {
                let ty = other.view().value_type();
                return Err(Status::lacking(format_args!("outputs of the type `{ty}`")));
            }
        })
    }
}

impl From<bayplan::Tensor> for Tensor {
    fn from(tensor: bayplan::Tensor) -> Self {
        let (ty, shape) = (ValueType::Tensor(tensor.element_type()), tensor.shape().to_vec());
        Self::new(ty, shape, Data::Numbers(tensor.into()))
    }
}

impl Value {
    pub fn stage(&self) -> Result<bayplan::Value<Staged<'_>>> {
        Ok(match self {
            Self::Tensor(tensor) => tensor.stage()?,
            Self::Sequence(_, items) => {
                bayplan::Value::Sequence(items.iter().map(Self::stage).collect::<Result<_>>()?)
            }
            Self::Map([keys, values]) => {
                bayplan::Value::Map([keys.stage()?, values.stage()?].into())
            }
            Self::None => bayplan::Value::None,
        })
    }

    /// `ty` is the output's type, which an empty sequence does not show.
    pub fn from_output(value: bayplan::Value, ty: &ValueType) -> Result<Self> {
        let sequence = |items: Vec<Self>| {
            let declared = match ty.present() {
                ValueType::Sequence(item) => (**item).clone(),
                _ => ValueType::Unknown,
            };
            Self::Sequence(items.first().map_or(declared, Self::ty), items.into())
        };
        Ok(match value {
            bayplan::Value::Sequence(items) => {
                let item = |item| Self::from_output(item, &ValueType::Unknown);
                sequence(items.into_iter().map(item).collect::<Result<_>>()?)
            }
            bayplan::Value::Map(both) => {
                let [keys, values] = both.map(Tensor::from_output);
                maps(&keys?, &values?, 1)?.remove(0)
            }
            bayplan::Value::Maps(both) => {
                let [keys, values] = both.map(Tensor::from_output);
                let values = values?;
                sequence(maps(&keys?, &values, values.shape[0])?)
            }
            bayplan::Value::None => Self::None,
            tensor => Tensor::from_output(tensor)?.into(),
        })
    }
}

fn mask(bits: usize) -> u8 {
    u8::MAX >> (8 - bits)
}

fn unpack(bytes: &[u8], bits: usize, count: usize) -> Vec<u8> {
    (0..count).map(|at| (bytes[at * bits / 8] >> (at * bits % 8)) & mask(bits)).collect()
}

fn pack(codes: &[u8], bits: usize) -> Vec<u8> {
    let byte = |codes: &[u8]| {
        codes
            .iter()
            .enumerate()
            .fold(0, |byte, (at, code)| byte | (code & mask(bits)) << (at * bits))
    };
    codes.chunks(8 / bits).map(byte).collect()
}

//! Values that are sequences or maps. What goes into one or comes out of one is copied.

use std::sync::Arc;

use bayplan::{ElementType, ValueType};

use super::tensor::Data;
use super::{Tensor, Value};
use crate::allocator::Allocator;
use crate::boundary::{Array, Count, Handle, New, Out};
use crate::element::bits;
use crate::status::{Result, Status};
use crate::type_info::kind;

impl Value {
    fn copy(&self, allocator: Allocator) -> Result<Self> {
        // C cannot change anything but a tensor, so the others are shared.
        match self {
            Self::Tensor(tensor) => Ok(tensor.copy(allocator)?.into()),
            _ => Ok(self.clone()),
        }
    }
}

impl Tensor {
    /// A vector of the elements at `positions`.
    fn gather(&self, positions: impl ExactSizeIterator<Item = usize>) -> Result<Arc<Self>> {
        let shape = [positions.len()];
        let data = match (&self.data, &self.ty) {
            (Data::Strings(strings), _) => {
                let strings = strings.lock();
                Data::Strings(positions.map(|at| strings[at].clone()).collect::<Vec<_>>().into())
            }
            (Data::Numbers(buffer), &ValueType::Tensor(element)) => {
                let (all, size) = (buffer.bytes(), bits(&self.ty) / 8);
                let bytes: Vec<_> =
                    positions.flat_map(|at| &all[at * size..][..size]).copied().collect();
                Data::Numbers(bayplan::Tensor::from_bytes(element, &shape, &bytes)?.into())
            }
            _ => return Err(Status::lacking(format_args!("maps of {}", self.ty))),
        };
        Ok(Self::new(self.ty.clone(), shape, data).into())
    }

    /// The position of the first of each distinct key, in the keys' order.
    fn key_order(&self) -> Result<Vec<usize>> {
        fn order<T: Ord>(keys: &[T]) -> Vec<usize> {
            let mut positions: Vec<_> = (0..keys.len()).collect();
            positions.sort_by_key(|&at| &keys[at]);
            positions.dedup_by_key(|at| &keys[*at]);
            positions
        }
        match &self.ty {
            ValueType::Strings => Ok(order(&self.strings()?)),
            ValueType::Tensor(ElementType::I64) => {
                let (keys, _) = self.buffer()?.bytes().as_chunks();
                Ok(order(&Vec::from_iter(keys.iter().copied().map(i64::from_ne_bytes))))
            }
            other => Err(Status::fail(format!("a map's keys are {other}: expected i64 or string"))),
        }
    }
}

/// `count` maps with the same keys. `values` has a row for each.
pub(super) fn maps(keys: &Tensor, values: &Tensor, count: usize) -> Result<Vec<Value>> {
    if values.len() != count * keys.len() {
        let (keys, values) = (keys.len(), values.len());
        return Err(Status::fail(format!("a map has {keys} keys and {values} values")));
    }
    let order = keys.key_order()?;
    let sorted = keys.gather(order.iter().copied())?;
    let row = |row| values.gather(order.iter().map(|at| row * keys.len() + at));
    (0..count).map(|at| Ok(Value::Map([sorted.clone(), row(at)?]))).collect()
}

pub fn create(items: Array<Handle<Value>>, count: Count, kind: i32, out: New<Value>) -> Result {
    let items: Vec<_> = items.of(count)?.iter().map(Handle::get).collect::<Result<_>>()?;
    match (kind, &items[..]) {
        (kind::MAP, [keys, values]) => {
            let (keys, values) = (keys.tensor()?, values.tensor()?);
            if keys.shape.len() > 1 || values.shape.len() > 1 {
                return Err(Status::fail("a map's keys and values must be vectors"));
            }
            out.give(maps(keys, values, 1)?.remove(0))
        }
        (kind::SEQUENCE, [first @ (Value::Tensor(_) | Value::Map(_)), ..]) => {
            let ty = first.ty();
            if let Some(other) = items.iter().map(|it| it.ty()).find(|it| *it != ty) {
                return Err(Status::fail(format!("a sequence has both `{ty}` and `{other}`")));
            }
            let copies = items.iter().map(|it| it.copy(Allocator::default()));
            out.give(Value::Sequence(ty, copies.collect::<Result<_>>()?))
        }
        _ => Err(Status::fail(
            "expected two tensors for a map, or one or more tensors or maps for a sequence",
        )),
    }
}

fn no_container() -> Status {
    Status::fail("the value is no sequence and no map")
}

pub fn count(value: &Value, out: Out<usize>) -> Result {
    match value {
        Value::Sequence(_, items) => out.set(items.len()),
        Value::Map(both) => out.set(both.len()),
        _ => Err(no_container()),
    }
}

/// An item of a sequence, or a map's keys at 0 and its values at 1.
pub fn get(value: &Value, index: i32, allocator: Allocator, out: New<Value>) -> Result {
    let position = usize::try_from(index).unwrap_or(usize::MAX);
    let item = match value {
        Value::Sequence(_, items) => items.get(position).cloned(),
        Value::Map(both) => both.get(position).cloned().map(Value::Tensor),
        _ => return Err(no_container()),
    };
    let item = item.ok_or_else(|| Status::fail(format!("the value has no item {index}")))?;
    out.give(item.copy(allocator)?)
}

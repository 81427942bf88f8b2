//! Values that are tensors.

use std::ffi::c_void;

use bayplan::ValueType;
use parking_lot::Mutex;

use super::{Buffer, Value};
use crate::allocator::Allocator;
use crate::boundary::{Array, Count, Handle, New, Out, Tagged};
use crate::element::{Element, bits};
use crate::environment::Environment;
use crate::memory_info::{CPU, MemoryInfo};
use crate::status::{Result, Status};
use crate::type_info::TensorType;

pub struct Tensor {
    pub ty: ValueType,
    pub shape: Box<[usize]>,
    pub data: Data,
    /// `None` stands for the default allocator's.
    memory: Option<Box<Tagged<MemoryInfo>>>,
}

pub enum Data {
    /// Elements of fewer than eight bits share bytes, the first in the lowest bits.
    Numbers(Buffer),
    Strings(Mutex<Vec<Vec<u8>>>),
}

impl Tensor {
    pub fn new(ty: ValueType, shape: impl Into<Box<[usize]>>, data: Data) -> Self {
        Self { ty, shape: shape.into(), data, memory: None }
    }

    fn in_memory(self, memory: MemoryInfo) -> Self {
        Self { memory: (memory != *CPU).then(|| Tagged::new(memory).into()), ..self }
    }

    /// Zeros, or empty strings.
    pub fn zeros(allocator: Allocator, ty: ValueType, shape: &[usize]) -> Result<Self> {
        let memory = allocator.memory_info()?;
        memory.require_cpu()?;
        let data = if ty == ValueType::Strings {
            let (mut strings, len) = (Vec::new(), shape.iter().product());
            strings.try_reserve_exact(len).map_err(Status::fail)?;
            strings.resize(len, Vec::new());
            Data::Strings(strings.into())
        } else {
            Data::Numbers(Buffer::zeros(allocator, byte_len(&ty, shape))?)
        };
        Ok(Self::new(ty, shape, data).in_memory(memory))
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn buffer(&self) -> Result<&Buffer> {
        match &self.data {
            Data::Numbers(buffer) => Ok(buffer),
            Data::Strings(_) => Err(Status::argument("a tensor of strings has no plain data")),
        }
    }

    pub fn describe(&self) -> TensorType {
        TensorType::fixed(Element::of(&self.ty), self.shape.iter().map(|&len| len as i64).collect())
    }

    pub fn copy(&self, allocator: Allocator) -> Result<Self> {
        let copy = Self::zeros(allocator, self.ty.clone(), &self.shape)?;
        copy.copy_from(self).map(|()| copy)
    }

    pub fn copy_from(&self, source: &Self) -> Result {
        if (&self.ty, &self.shape) != (&source.ty, &source.shape) {
            return Err(Status::argument(format!(
                "is {}{:?}: expected {}{:?}",
                self.ty, self.shape, source.ty, source.shape
            )));
        }
        match &self.data {
            Data::Numbers(buffer) => buffer.copy_from(source.buffer()?),
            Data::Strings(strings) => {
                let copies = source.strings()?.clone();
                *strings.lock() = copies;
            }
        }
        Ok(())
    }
}

/// No product of the result's lengths overflows, even in bits.
fn checked_shape(lengths: &[i64]) -> Result<Vec<usize>> {
    let refusal = |fault| Status::argument(format!("the shape {lengths:?} {fault}"));
    let shape: Result<Vec<_>, _> = lengths.iter().map(|&len| usize::try_from(len)).collect();
    let shape = shape.map_err(|_| refusal("has a negative length"))?;
    let widest = u64::BITS as usize;
    let fits = shape.iter().try_fold(widest, |bits, &len| bits.checked_mul(len.max(1))).is_some();
    if fits { Ok(shape) } else { Err(refusal("is too large")) }
}

fn byte_len(ty: &ValueType, shape: &[usize]) -> usize {
    (shape.iter().product::<usize>() * bits(ty)).div_ceil(8)
}

pub fn create(
    allocator: Allocator,
    lengths: Array<i64>,
    rank: Count,
    element: i32,
    out: New<Value>,
) -> Result {
    let shape = checked_shape(lengths.of(rank)?)?;
    out.give(Tensor::zeros(allocator, Element(element).value_type()?, &shape)?.into())
}

pub fn create_over(
    memory: &MemoryInfo,
    start: *mut c_void,
    room: Count,
    lengths: Array<i64>,
    rank: Count,
    element: i32,
    out: New<Value>,
) -> Result {
    out.give(over(memory.clone(), (start, room), None, lengths.of(rank)?, element)?)
}

pub fn create_with_deleter(
    deleter: Allocator,
    start: *mut c_void,
    room: Count,
    lengths: Array<i64>,
    rank: Count,
    element: i32,
    out: New<Value>,
) -> Result {
    let memory = deleter.memory_info()?;
    out.give(over(memory, (start, room), Some(deleter), lengths.of(rank)?, element)?)
}

fn over(
    memory: MemoryInfo,
    bytes: (*mut c_void, Count),
    deleter: Option<Allocator>,
    lengths: &[i64],
    element: i32,
) -> Result<Value> {
    memory.require_cpu()?;
    let (shape, ty) = (checked_shape(lengths)?, Element(element).value_type()?);
    if ty == ValueType::Strings {
        return Err(Status::argument("strings cannot stay in the caller's memory"));
    }
    let buffer = Buffer::lent(bytes, byte_len(&ty, &shape), deleter)?;
    Ok(Tensor::new(ty, shape, Data::Numbers(buffer)).in_memory(memory).into())
}

/// Bindings ask this of any tensor, so for strings it is null, and no error.
pub fn data(value: &Value, out: Out<*mut u8>) -> Result {
    out.set(value.tensor()?.buffer().map_or(std::ptr::null_mut(), Buffer::start))
}

pub fn size_in_bytes(value: &Value, out: Out<usize>) -> Result {
    out.set(value.tensor()?.buffer()?.len())
}

pub fn element_at(value: &Value, index: Array<i64>, rank: Count, out: Out<*mut u8>) -> Result {
    let (tensor, index) = (value.tensor()?, index.of(rank)?);
    let mut axes = index.iter().zip(&tensor.shape);
    let position = axes.try_fold(0, |outer, (&at, &len)| {
        usize::try_from(at).ok().filter(|&at| at < len).map(|at| outer * len + at)
    });
    let Some(position) = position.filter(|_| index.len() == tensor.shape.len()) else {
        return Err(Status::argument(format!("{index:?} is not in the shape {:?}", tensor.shape)));
    };
    out.set(tensor.buffer()?.start().wrapping_add(position * bits(&tensor.ty) / 8))
}

pub fn type_and_shape(value: &Value, out: New<TensorType>) -> Result {
    out.give(value.tensor()?.describe())
}

/// C reads the lengths as `int64_t`, which has the same bits.
pub fn lend_type_and_shape(
    value: &Value,
    element: Out<i32>,
    lengths: Out<*const usize>,
    rank: Out<usize>,
) -> Result {
    let Tensor { ty, shape, .. } = &**value.tensor()?;
    element.put(Element::of(ty).0);
    lengths.put(if shape.is_empty() { std::ptr::null() } else { shape.as_ptr() });
    rank.set(shape.len())
}

pub fn memory_info(value: &Value, out: Out<*const Tagged<MemoryInfo>>) -> Result {
    out.set(value.tensor()?.memory.as_deref().unwrap_or(&CPU).lend())
}

pub fn copy_all(
    _: &Environment,
    sources: Array<Handle<Value>>,
    targets: Array<Handle<Value>>,
    _stream: *mut c_void,
    count: Count,
) -> Result {
    sources.of(count)?.iter().zip(targets.of(count)?).try_for_each(|(source, target)| {
        let copied = target.get()?.tensor()?.copy_from(source.get()?.tensor()?);
        copied.map_err(|fault| fault.about("a destination"))
    })
}

//! Tensors of strings. They may hold any bytes, but a run needs UTF-8.

use std::ffi::CStr;

use parking_lot::MutexGuard;

use super::tensor::Data;
use super::{Tensor, Value};
use crate::boundary::{Array, ArrayMut, Count, Out, Text};
use crate::status::{Result, Status};

impl Tensor {
    pub fn strings(&self) -> Result<MutexGuard<'_, Vec<Vec<u8>>>> {
        match &self.data {
            Data::Strings(strings) => Ok(strings.lock()),
            Data::Numbers(_) => {
                Err(Status::argument(format!("the tensor holds {}, not strings", self.ty)))
            }
        }
    }
}

fn with_string(value: &Value, index: usize, work: impl FnOnce(&mut Vec<u8>) -> Result) -> Result {
    let mut strings = value.tensor()?.strings()?;
    let len = strings.len();
    let beyond = || Status::argument(format!("there is no string {index} among {len}"));
    work(strings.get_mut(index).ok_or_else(beyond)?)
}

fn require_room(room: Count, needed: usize) -> Result {
    let short = || Status::fail(format!("{needed} bytes are needed, and there are {}", room.get()));
    (needed <= room.get()).then_some(()).ok_or_else(short)
}

pub fn fill(value: &Value, texts: Array<Text>, count: Count) -> Result {
    let mut strings = value.tensor()?.strings()?;
    if count.get() != strings.len() {
        let (given, len) = (count.get(), strings.len());
        return Err(Status::argument(format!("{given} strings are given: expected {len}")));
    }
    let texts = texts.of(count)?.iter().map(|text| Ok(text.get()?.to_bytes().to_vec()));
    *strings = texts.collect::<Result<_>>()?;
    Ok(())
}

pub fn set(value: &Value, text: &CStr, index: usize) -> Result {
    with_string(value, index, |string| {
        *string = text.to_bytes().to_vec();
        Ok(())
    })
}

pub fn resize(value: &Value, index: usize, len: usize, out: Out<*mut u8>) -> Result {
    with_string(value, index, |string| {
        // As in a C++ string, there is room for a terminator.
        let more = len.saturating_add(1).saturating_sub(string.len());
        string.try_reserve_exact(more).map_err(Status::fail)?;
        string.resize(len, 0);
        out.set(string.as_mut_ptr())
    })
}

pub fn total_len(value: &Value, out: Out<usize>) -> Result {
    out.set(value.tensor()?.strings()?.iter().map(Vec::len).sum())
}

pub fn contents(
    value: &Value,
    text: ArrayMut<u8>,
    room: Count,
    offsets: ArrayMut<usize>,
    count: Count,
) -> Result {
    let strings = value.tensor()?.strings()?;
    if count.get() != strings.len() {
        let (given, len) = (count.get(), strings.len());
        return Err(Status::fail(format!("there is room for {given} offsets: expected {len}")));
    }
    require_room(room, strings.iter().map(Vec::len).sum())?;
    text.fill(room, strings.iter().flatten().copied())?;
    let starts = strings.iter().scan(0, |end, it| Some(std::mem::replace(end, *end + it.len())));
    offsets.fill(count, starts)
}

pub fn len(value: &Value, index: usize, out: Out<usize>) -> Result {
    with_string(value, index, |string| out.set(string.len()))
}

pub fn get(value: &Value, room: Count, index: usize, text: ArrayMut<u8>) -> Result {
    with_string(value, index, |string| {
        require_room(room, string.len())?;
        text.fill(room, string.iter().copied())
    })
}

//! `OrtAllocator`: the library's own, and calls to any that the caller gives.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::forget;
use std::ptr::{NonNull, from_ref, null_mut};

use crate::boundary::{Argument, New, Out, Owned, Tagged};
use crate::environment::Environment;
use crate::key_values::KeyValues;
use crate::memory_info::{CPU, MemoryInfo};
use crate::session::Session;
use crate::status::{Result, Status};

const ALIGNMENT: usize = 64;
/// The API version that added `get_stats`.
const STATS_VERSION: u32 = 23;

/// `OrtAllocator`. A caller's may end after `info`, so no reference to a whole one is made.
#[repr(C)]
pub struct Functions {
    version: u32,
    alloc: Option<unsafe extern "C" fn(*mut Self, usize) -> *mut c_void>,
    free: Option<unsafe extern "C" fn(*mut Self, *mut c_void)>,
    info: Option<unsafe extern "C" fn(*const Self) -> *const Tagged<MemoryInfo>>,
    reserve: Option<unsafe extern "C" fn(*mut Self, usize) -> *mut c_void>,
    get_stats: Option<unsafe extern "C" fn(*const Self, *mut *mut c_void) -> *mut c_void>,
    /// `AllocOnStream` and `Shrink`, which are optional.
    others: [Option<extern "C" fn()>; 2],
}

static DEFAULT: Functions = Functions {
    version: crate::table::API_VERSION,
    alloc: Some(default_alloc),
    free: Some(default_free),
    info: Some(default_info),
    reserve: Some(default_alloc),
    get_stats: None,
    others: [None; 2],
};

/// It is the C library's memory, as ONNX Runtime's is, since some programs `free` it themselves.
extern "C" fn default_alloc(_: *mut Functions, size: usize) -> *mut c_void {
    let mut start = null_mut();
    // SAFETY: `start` is writable, and the alignment is a power of two.
    let is_allocated =
        size > 0 && unsafe { libc::posix_memalign(&mut start, ALIGNMENT, size) } == 0;
    if is_allocated { start } else { null_mut() }
}

unsafe extern "C" fn default_free(_: *mut Functions, start: *mut c_void) {
    // SAFETY: The caller got it from `default_alloc`.
    unsafe { libc::free(start) }
}

extern "C" fn default_info(_: *const Functions) -> *const Tagged<MemoryInfo> {
    CPU.lend()
}

/// The caller keeps it alive while any of its memory is. It needs only `alloc`: that is all that
/// onnxruntime-genai's allocator for names has.
#[derive(Clone, Copy)]
pub struct Allocator(NonNull<Functions>);

impl Argument for Allocator {
    type Raw = *mut Functions;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        let allocator = NonNull::new(raw).ok_or_else(|| Status::argument("is null"))?;
        // SAFETY: The caller promises an allocator. Any other object of ours begins with a tag,
        // which is no small number.
        let is_whole = unsafe { (*raw).version <= 0xffff && (*raw).alloc.is_some() };
        if is_whole { Ok(Self(allocator)) } else { Err(Status::argument("is no OrtAllocator")) }
    }
}

impl Allocator {
    pub fn default() -> Self {
        Self(NonNull::from(&DEFAULT))
    }

    pub fn is_default(self) -> bool {
        self.0 == Self::default().0
    }

    /// Memory that is freed when the result is dropped. For no bytes it is null.
    pub fn allocate(self, bytes: usize) -> Result<Allocation> {
        let raw = self.0.as_ptr();
        // SAFETY: It is a live allocator.
        let start = unsafe { (*raw).alloc.filter(|_| bytes > 0).map(|alloc| alloc(raw, bytes)) };
        if start.is_some_and(<*mut c_void>::is_null) {
            return Err(Status::fail(format!("the allocator has no {bytes} bytes")));
        }
        Ok(self.adopt(start.unwrap_or_default()))
    }

    /// Takes charge of memory that the caller says is this allocator's.
    pub fn adopt(self, start: *mut c_void) -> Allocation {
        Allocation { allocator: self, start }
    }

    /// An array of `items`. They are made only once there is room.
    pub fn array<T>(self, items: impl ExactSizeIterator<Item = T>) -> Result<Allocation> {
        let len = items.len();
        let allocation = self.allocate(len * size_of::<T>())?;
        for (index, item) in items.take(len).enumerate() {
            // SAFETY: There is room for `len`.
            unsafe { allocation.start.cast::<T>().add(index).write_unaligned(item) };
        }
        Ok(allocation)
    }

    pub fn string(self, text: &str) -> Result<Allocation> {
        self.array([text.as_bytes(), &[0]].concat().into_iter())
    }

    /// An array of strings, each of which the caller frees.
    pub fn strings<'a>(self, texts: impl Iterator<Item = &'a str>) -> Result<Allocation> {
        let strings: Vec<_> = texts.map(|text| self.string(text)).collect::<Result<_>>()?;
        self.array(strings.into_iter().map(Allocation::leak))
    }

    pub fn memory_info(self) -> Result<MemoryInfo> {
        // SAFETY: An allocator's description is null or live.
        let info = unsafe { <Option<&MemoryInfo>>::from_raw(self.info().cast_mut()) };
        Ok(info.map_err(|fault| fault.about("the allocator's info"))?.unwrap_or(&CPU).clone())
    }

    fn info(self) -> *const Tagged<MemoryInfo> {
        let raw = self.0.as_ptr();
        // SAFETY: It is a live allocator.
        unsafe { (*raw).info.map_or(CPU.lend(), |info| info(raw)) }
    }
}

pub struct Allocation {
    allocator: Allocator,
    start: *mut c_void,
}

impl Allocation {
    pub fn start(&self) -> *mut c_void {
        self.start
    }

    /// Leaves freeing it to the caller.
    pub fn leak(self) -> *mut c_void {
        let start = self.start;
        forget(self);
        start
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let raw = self.allocator.0.as_ptr();
        // SAFETY: The allocator outlives its memory, and this is freed once.
        unsafe { (*raw).free.filter(|_| !self.start.is_null()).inspect(|it| it(raw, self.start)) };
    }
}

pub fn get_default(out: Out<*const Functions>) -> Result {
    out.set(from_ref(&DEFAULT))
}

/// All sessions share the default allocator, so releasing one does nothing.
pub fn create(_: &Session, memory: &MemoryInfo, out: Out<*const Functions>) -> Result {
    memory.require_cpu()?;
    get_default(out)
}

pub fn get_shared(_: &Environment, memory: &MemoryInfo, out: Out<*const Functions>) -> Result {
    out.set(if memory.is_cpu() { from_ref(&DEFAULT) } else { std::ptr::null() })
}

pub fn alloc(allocator: Allocator, bytes: usize, out: Out<*mut c_void>) -> Result {
    out.set(allocator.allocate(bytes)?.leak())
}

pub fn free(allocator: Allocator, start: *mut c_void) -> Result {
    drop(allocator.adopt(start));
    Ok(())
}

pub fn info(allocator: Allocator, out: Out<*const Tagged<MemoryInfo>>) -> Result {
    out.set(allocator.info())
}

/// An allocator that keeps no statistics gives no pairs.
pub fn stats(allocator: Allocator, out: New<KeyValues>) -> Result {
    let (raw, mut pairs) = (allocator.0.as_ptr(), null_mut());
    // SAFETY: It is a live allocator, and its version says which fields it has. What `get_stats`
    // gives is ours to release.
    unsafe {
        let has_field = (*raw).version >= STATS_VERSION;
        let Some(get_stats) = has_field.then(|| (*raw).get_stats).flatten() else {
            return out.give(KeyValues::default());
        };
        let status = <Option<Owned<Status>>>::from_raw(get_stats(raw, &mut pairs).cast())?;
        status.map_or(Ok(()), |status| Err(status.into_inner()))?;
        out.give(Owned::<KeyValues>::from_raw(pairs.cast())?.into_inner())
    }
}

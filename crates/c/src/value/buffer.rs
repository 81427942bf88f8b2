//! The bytes of a tensor, to which C holds a pointer too.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use bayplan::{ElementType, Tensor};

use crate::allocator::{Allocation, Allocator};
use crate::boundary::Count;
use crate::status::{Result, Status};

pub struct Buffer {
    /// It may be null if `len` is 0.
    start: *mut u8,
    len: usize,
    _owner: Owner,
}

#[expect(dead_code, reason = "the fields are held to be dropped")]
enum Owner {
    Caller,
    Allocator(Allocation),
    /// Moving an `Arc` leaves pointers into it valid, which moving a `Box` does not.
    Library(Arc<Tensor>),
}

// SAFETY: The header leaves it to the caller to keep threads from racing on a tensor, and has
// allocators called from any thread.
unsafe impl Send for Buffer {}
// SAFETY: As above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The first `len` of the caller's bytes. A `deleter` frees them afterwards.
    pub fn lent(
        (start, room): (*mut c_void, Count),
        len: usize,
        deleter: Option<Allocator>,
    ) -> Result<Self> {
        if room.get() < len {
            let room = room.get();
            return Err(Status::argument(format!("the tensor needs {len} bytes, and has {room}")));
        }
        if start.is_null() && len > 0 {
            return Err(Status::argument("the data is null"));
        }
        let owner = deleter.map_or(Owner::Caller, |it| Owner::Allocator(it.adopt(start)));
        Ok(Self { start: start.cast(), len, _owner: owner })
    }

    pub fn zeros(allocator: Allocator, len: usize) -> Result<Self> {
        // This way the system zeroes large ones, and only the pages that are used.
        if allocator.is_default() {
            return Ok(Tensor::zeros(ElementType::U8, &[len])?.into());
        }
        let allocation = allocator.allocate(len)?;
        let start = allocation.start().cast::<u8>();
        // SAFETY: So many bytes were just allocated.
        unsafe { start.write_bytes(0, len) };
        Ok(Self { start, len, _owner: Owner::Allocator(allocation) })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, theirs) = (self.start.addr(), other.start.addr());
        own < theirs + other.len && theirs < own + self.len
    }

    fn slice_start(&self) -> *mut u8 {
        NonNull::new(self.start).unwrap_or(NonNull::dangling()).as_ptr()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: They live as long as `self`, and the caller does not write them during a call.
        unsafe { slice::from_raw_parts(self.slice_start(), self.len) }
    }

    /// # Safety
    ///
    /// While the result lives, no slice of a buffer that overlaps this one may.
    #[expect(clippy::mut_from_ref, reason = "C shares the bytes, so Rust cannot own them")]
    pub unsafe fn bytes_mut(&self) -> &mut [u8] {
        // SAFETY: As for `bytes`, and the caller promises the rest.
        unsafe { slice::from_raw_parts_mut(self.slice_start(), self.len) }
    }

    /// Copies from a buffer of the same length, which may overlap this one.
    pub fn copy_from(&self, source: &Self) {
        assert_eq!(self.len, source.len);
        // SAFETY: Both are so long, and no slice is held from one step of an entry to the next.
        unsafe { self.slice_start().copy_from(source.slice_start(), self.len) };
    }
}

impl From<Tensor> for Buffer {
    fn from(tensor: Tensor) -> Self {
        let mut tensor = Arc::new(tensor);
        let mut view = Arc::get_mut(&mut tensor).expect("it is new").view_mut();
        let bytes = view.as_mut_bytes();
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), _owner: Owner::Library(tensor) }
    }
}

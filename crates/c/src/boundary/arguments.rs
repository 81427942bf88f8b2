//! The types of an entry's parameters, other than objects.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;

use crate::status::{Result, Status};

/// A checked form of what C passes.
pub trait Argument: Sized {
    type Raw: Copy;

    /// # Safety
    ///
    /// A pointer must be null, or valid as the header describes for as long as the result lives.
    unsafe fn from_raw(raw: Self::Raw) -> Result<Self>;
}

macro_rules! plain_arguments {
    ($($ty:ty),*) => {$(
        impl Argument for $ty {
            type Raw = Self;

            unsafe fn from_raw(raw: Self) -> Result<Self> {
                Ok(raw)
            }
        }
    )*};
}

plain_arguments!(bool, i32, u32, i64, usize, *mut c_void);

pub(super) fn non_null<T>(raw: *mut T) -> Result<NonNull<T>> {
    NonNull::new(raw).ok_or_else(|| Status::argument("is null"))
}

/// A pointer that may be null.
impl<A: Argument<Raw = *mut T>, T> Argument for Option<A> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Result<Self> {
        // SAFETY: The caller promises it.
        (!raw.is_null()).then(|| unsafe { A::from_raw(raw) }).transpose()
    }
}

impl Argument for &CStr {
    type Raw = *mut c_char;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: The caller promises a string that ends.
        Ok(unsafe { CStr::from_ptr(non_null(raw)?.as_ptr()) })
    }
}

pub fn utf8(text: &CStr) -> Result<&str> {
    text.to_str().map_err(|_| Status::argument(format!("{text:?} is not UTF-8")))
}

/// A string in an array.
#[repr(transparent)]
pub struct Text(*mut c_char);

impl Text {
    pub fn get(&self) -> Result<&CStr> {
        // SAFETY: A `Text` exists only in the caller's array of strings.
        unsafe { Argument::from_raw(self.0) }.map_err(|fault| fault.about("a string"))
    }
}

/// Where a result goes.
pub struct Out<'a, T>(NonNull<T>, PhantomData<&'a mut T>);

impl<T> Argument for Out<'_, T> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Result<Self> {
        Ok(Self(non_null(raw)?, PhantomData))
    }
}

impl<T> Out<'_, T> {
    pub fn put(self, value: T) {
        // SAFETY: The caller lent it for writing.
        unsafe { self.0.write(value) };
    }

    /// The same, as the last step of an entry that returns a status.
    pub fn set(self, value: T) -> Result {
        self.put(value);
        Ok(())
    }
}

/// A size that the caller gives and gets back.
impl Argument for &mut usize {
    type Raw = *mut usize;

    unsafe fn from_raw(raw: *mut usize) -> Result<Self> {
        // SAFETY: The caller promises it.
        Ok(unsafe { non_null(raw)?.as_mut() })
    }
}

/// The caller's word for the length of an array. Only C can make one, and an entry must use it
/// only with the arrays to which the header ties it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Count(usize);

impl Argument for Count {
    type Raw = usize;

    unsafe fn from_raw(raw: usize) -> Result<Self> {
        Ok(Self(raw))
    }
}

impl Count {
    pub fn get(self) -> usize {
        self.0
    }
}

/// The start of an array to read. It may be null if the array is empty.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<'a, T>(*mut T, PhantomData<&'a [T]>);

/// The start of an array to write.
pub struct ArrayMut<'a, T>(*mut T, PhantomData<&'a mut [T]>);

impl<T> Argument for Array<'_, T> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Result<Self> {
        Ok(Self(raw, PhantomData))
    }
}

impl<T> Argument for ArrayMut<'_, T> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Result<Self> {
        Ok(Self(raw, PhantomData))
    }
}

fn start_of<T>(raw: *mut T, len: usize) -> Result<*mut T> {
    match len {
        0 => Ok(NonNull::dangling().as_ptr()),
        _ if raw.is_null() => Err(Status::argument(format!("an array of {len} is null"))),
        _ if !raw.is_aligned() => Err(Status::argument("an array is not aligned")),
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(Status::argument(format!("no array can have {len} elements")))
        }
        _ => Ok(raw),
    }
}

impl<'a, T> Array<'a, T> {
    pub fn of(self, Count(len): Count) -> Result<&'a [T]> {
        // SAFETY: The caller said that it is so long.
        Ok(unsafe { slice::from_raw_parts(start_of(self.0, len)?, len) })
    }

    /// For a pointer to one structure.
    pub fn single(self) -> Result<&'a T> {
        Ok(&self.of(Count(1))?[0])
    }
}

impl<'a, T> ArrayMut<'a, T> {
    /// For an array that the caller has filled.
    pub fn of(self, Count(len): Count) -> Result<&'a mut [T]> {
        // SAFETY: The caller said that it is so long.
        Ok(unsafe { slice::from_raw_parts_mut(start_of(self.0, len)?, len) })
    }

    /// Writes as many of `items` as fit.
    pub fn fill(self, len: Count, items: impl IntoIterator<Item = T>) -> Result {
        let places = ArrayMut(self.0.cast::<MaybeUninit<T>>(), PhantomData).of(len)?;
        for (place, item) in places.iter_mut().zip(items) {
            place.write(item);
        }
        Ok(())
    }
}

impl ArrayMut<'_, u8> {
    /// Writes `text` if `size` has room for it, and sets `size` to what it takes. A null array only
    /// asks for that.
    pub fn fill_sized(self, size: &mut usize, text: &CStr) -> Result {
        let bytes = text.to_bytes_with_nul();
        let room = std::mem::replace(size, bytes.len());
        if self.0.is_null() {
            return Ok(());
        }
        if room < bytes.len() {
            return Err(Status::argument(format!("{size} bytes are needed, and there are {room}")));
        }
        self.fill(Count(room), bytes.iter().copied())
    }
}

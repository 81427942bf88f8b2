//! The objects to which C holds opaque pointers.

use std::ops::Deref;
use std::ptr::{from_ref, null_mut};

use super::arguments::{Argument, Out, non_null};
use crate::status::{Result, Status};

pub trait Object: Sized {
    /// The header's name for it.
    const NAME: &str;
}

/// An object as C sees it. The tag tells it from those of other types.
#[derive(Clone)]
#[repr(C)]
pub struct Tagged<T> {
    tag: u64,
    object: T,
}

impl<T: Object> Tagged<T> {
    /// The FNV-1a hash of the name.
    const TAG: u64 = {
        let (mut hash, mut rest) = (0xcbf2_9ce4_8422_2325_u64, T::NAME.as_bytes());
        while let [first, others @ ..] = rest {
            (hash, rest) = ((hash ^ *first as u64).wrapping_mul(0x100_0000_01b3), others);
        }
        hash
    };

    pub const fn new(object: T) -> Self {
        Self { tag: Self::TAG, object }
    }

    /// A pointer that the caller must release.
    pub fn give(object: T) -> *mut Self {
        Box::into_raw(Box::new(Self::new(object)))
    }

    /// A pointer that is good while `self` lives.
    pub fn lend(&self) -> *const Self {
        from_ref(self)
    }

    /// # Safety
    ///
    /// `raw` is null, or has eight readable bytes.
    unsafe fn check(raw: *mut Self) -> Result<*mut Self> {
        // SAFETY: The caller promises it.
        if non_null(raw)?.is_aligned() && unsafe { raw.cast::<u64>().read() } == Self::TAG {
            Ok(raw)
        } else {
            Err(Status::argument(format!("is no {}", T::NAME)))
        }
    }
}

impl<T> Deref for Tagged<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Object> Argument for &Tagged<T> {
    type Raw = *mut Tagged<T>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: The caller promises a live object, and its tag shows the type.
        Ok(unsafe { &*Tagged::check(raw)? })
    }
}

impl<T: Object> Argument for &T {
    type Raw = *mut Tagged<T>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: As above.
        Ok(unsafe { &(*Tagged::check(raw)?).object })
    }
}

impl<T: Object> Argument for &mut T {
    type Raw = *mut Tagged<T>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: As above, and the caller promises that nothing else uses it meanwhile.
        Ok(unsafe { &mut (*Tagged::check(raw)?).object })
    }
}

/// An object that the caller gives up.
pub struct Owned<T>(Box<Tagged<T>>);

impl<T: Object> Argument for Owned<T> {
    type Raw = *mut Tagged<T>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: The caller promises one that came from `give`, and its tag shows the type.
        Ok(Self(unsafe { Box::from_raw(Tagged::check(raw)?) }))
    }
}

impl<T> Owned<T> {
    pub fn into_inner(self) -> T {
        self.0.object
    }
}

pub fn release<T>(object: Option<Owned<T>>) {
    drop(object);
}

/// Where a new object goes. It is null if the entry fails.
pub struct New<'a, T>(Out<'a, *mut Tagged<T>>);

impl<T> Argument for New<'_, T> {
    type Raw = *mut *mut Tagged<T>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        // SAFETY: The caller promises it.
        unsafe {
            Out::from_raw(raw)?.put(null_mut());
            Out::from_raw(raw).map(Self)
        }
    }
}

impl<T: Object> New<'_, T> {
    pub fn put(self, object: T) {
        self.0.put(Tagged::give(object));
    }

    /// The same, as the last step of an entry that returns a status.
    pub fn give(self, object: T) -> Result {
        self.0.set(Tagged::give(object))
    }
}

/// An object in an array, or null.
#[repr(transparent)]
pub struct Handle<T>(*mut Tagged<T>);

impl<T: Object> Handle<T> {
    /// One that the caller must release.
    pub fn give(object: T) -> Self {
        Self(Tagged::give(object))
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self) -> Result<&T> {
        self.optional()?.ok_or_else(|| Status::argument(format!("an {} is null", T::NAME)))
    }

    pub fn optional(&self) -> Result<Option<&T>> {
        // SAFETY: A handle comes from `give`, or from the caller's array of live objects.
        unsafe { Argument::from_raw(self.0) }.map_err(|fault| fault.about("an item"))
    }
}

//! Makes C functions of safe ones.
//!
//! What can be checked is: a null, or one of our objects in the place of another. The rest is the
//! header's contract with the caller: that pointers are live and as long as it says, and that
//! nothing else uses an object while it is changed or released.

#![allow(unsafe_code)]

mod arguments;
mod objects;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};

pub use self::arguments::{Argument, Array, ArrayMut, Count, Out, Text, utf8};
pub use self::objects::{Handle, New, Object, Owned, Tagged, release};
use crate::status::{Code, Result, Status};

/// The address of a C function, as the table holds it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(*const ());

// SAFETY: It points at code.
unsafe impl Sync for Slot {}

/// The header's name for an entry, which begins each of its error messages.
pub trait Named {
    const NAME: &str;
}

/// What an entry can return.
pub trait Outcome {
    type Raw;

    /// Entries that cannot return a status give null, zero or nothing for it.
    fn into_raw(outcome: Result<Self>, entry: &str) -> Self::Raw
    where
        Self: Sized;
}

impl Outcome for Result {
    type Raw = *mut Tagged<Status>;

    #[inline]
    fn into_raw(outcome: Result<Self>, entry: &str) -> Self::Raw {
        outcome.flatten().map_or_else(|it| Tagged::give(it.in_entry(entry)), |()| null_mut())
    }
}

impl<T> Outcome for *const T {
    type Raw = Self;

    fn into_raw(outcome: Result<Self>, _: &str) -> Self {
        outcome.unwrap_or(null())
    }
}

macro_rules! plain_outcomes {
    ($($ty:ty),*) => {$(
        impl Outcome for $ty {
            type Raw = Self;

            fn into_raw(outcome: Result<Self>, _: &str) -> Self {
                outcome.unwrap_or_default()
            }
        }
    )*};
}

plain_outcomes!((), bool, i32, u32, i64, usize);

/// Calls `body`, and turns a panic into an error.
pub fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(describe_panic(&*panic)))
}

fn describe_panic(panic: &dyn std::any::Any) -> Status {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    Status::new(Code::RuntimeException, format!("a fault in bayplan: {text}"))
}

/// Calls the body of an entry, and gives its outcome as C expects it.
pub fn guard<R: Outcome>(entry: &str, body: impl FnOnce() -> Result<R>) -> R::Raw {
    R::into_raw(catch(body), entry)
}

/// Checks the argument at `position`, which counts from 1.
///
/// # Safety
///
/// As for [`Argument::from_raw`].
pub unsafe fn argument<A: Argument>(raw: A::Raw, position: usize) -> Result<A> {
    // SAFETY: The caller promises it.
    unsafe { A::from_raw(raw) }.map_err(|fault| fault.about(format_args!("argument {position}")))
}

/// A function that C can call under the name `N`.
///
/// It may leave out trailing parameters that it does not need, since on Unix the caller cleans up.
pub trait Entry<N, Arguments> {
    const SLOT: Slot;
}

pub const fn slot<N, Arguments, F: Entry<N, Arguments>>(_: &F) -> Slot {
    F::SLOT
}

macro_rules! entry_of_arity {
    ($($position:literal $value:ident $ty:ident),*) => {
        impl<N: Named, F: Fn($($ty),*) -> R + Copy, R: Outcome, $($ty: Argument),*>
            Entry<N, ($($ty,)*)> for F
        {
            const SLOT: Slot = {
                unsafe extern "C" fn call<N, F, R, $($ty),*>($($value: $ty::Raw),*) -> R::Raw
                where
                    N: Named,
                    F: Fn($($ty),*) -> R + Copy,
                    R: Outcome,
                    $($ty: Argument,)*
                {
                    const { assert!(size_of::<F>() == 0) };
                    // SAFETY: A function item has no bytes, and `slot` was shown one.
                    let function: F = unsafe { std::mem::zeroed() };
                    guard(N::NAME, || {
                        // SAFETY: The header's contract binds the caller.
                        $(let $value = unsafe { argument($value, $position) }?;)*
                        Ok(function($($value),*))
                    })
                }
                Slot(call::<N, F, R, $($ty),*> as *const ())
            };
        }
    };
}

entry_of_arity!();
entry_of_arity!(1 a A);
entry_of_arity!(1 a A, 2 b B);
entry_of_arity!(1 a A, 2 b B, 3 c C);
entry_of_arity!(1 a A, 2 b B, 3 c C, 4 d D);
entry_of_arity!(1 a A, 2 b B, 3 c C, 4 d D, 5 e E);
entry_of_arity!(1 a A, 2 b B, 3 c C, 4 d D, 5 e E, 6 g G);
entry_of_arity!(1 a A, 2 b B, 3 c C, 4 d D, 5 e E, 6 g G, 7 h H);
entry_of_arity!(1 a A, 2 b B, 3 c C, 4 d D, 5 e E, 6 g G, 7 h H, 8 i I);
entry_of_arity!(1 a A, 2 b B, 3 c C, 4 d D, 5 e E, 6 g G, 7 h H, 8 i I, 9 j J, 10 k K);

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::status;

    #[test]
    fn a_panic_comes_back_as_a_status() {
        struct Name;
        impl Named for Name {
            const NAME: &str = "Faulty";
        }
        fn faulty(index: usize) -> Result {
            panic!("no item {index}")
        }
        let Slot(address) = slot::<Name, _, _>(&faulty);

        // SAFETY: That is the C form of `faulty`. The status is ours, and outlives its message.
        let (code, message) = unsafe {
            let call: extern "C" fn(usize) -> *mut Tagged<Status> = std::mem::transmute(address);
            let error = Box::from_raw(call(3));
            (status::code(Some(&error)), CStr::from_ptr(status::message(Some(&error))).to_owned())
        };
        assert_eq!((code, &*message), (6, c"Faulty: a fault in bayplan: no item 3"));
    }
}

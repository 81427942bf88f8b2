//! The two symbols that the library exports.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ptr::null;

use crate::boundary::{self, Slot, Tagged};
use crate::session_options::{self, SessionOptions};
use crate::status::Status;
use crate::table::{API_VERSION, RELEASE, TABLE};

/// `OrtApiBase`.
#[repr(C)]
struct ApiBase {
    get_api: extern "C" fn(u32) -> *const Slot,
    get_version_string: extern "C" fn() -> *const c_char,
}

static API_BASE: ApiBase = ApiBase { get_api, get_version_string };

/// Each version of the table begins with the one before, so one serves all.
extern "C" fn get_api(version: u32) -> *const Slot {
    if (1..=API_VERSION).contains(&version) { TABLE.as_ptr() } else { null() }
}

extern "C" fn get_version_string() -> *const c_char {
    RELEASE.as_ptr()
}

#[cfg_attr(any(test, not(symbol_versions)), unsafe(export_name = "OrtGetApiBase"))]
extern "C" fn get_api_base() -> &'static ApiBase {
    &API_BASE
}

/// # Safety
///
/// `options` is null, or an object of this library that no other thread is using.
#[cfg_attr(
    any(test, not(symbol_versions)),
    unsafe(export_name = "OrtSessionOptionsAppendExecutionProvider_CPU")
)]
unsafe extern "C" fn append_cpu_provider(
    options: *mut Tagged<SessionOptions>,
    _use_arena: c_int,
) -> *mut Tagged<Status> {
    boundary::guard("OrtSessionOptionsAppendExecutionProvider_CPU", || {
        // SAFETY: The caller promises it.
        Ok(session_options::accept(unsafe { boundary::argument(options, 1) }?))
    })
}

#[cfg(all(symbol_versions, not(test)))]
std::arch::global_asm!(
    include_str!(concat!(env!("OUT_DIR"), "/exports.s")),
    sym get_api_base,
    sym append_cpu_provider,
);

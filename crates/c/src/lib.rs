//! bayplan behind ONNX Runtime's C API, as a replacement for `libonnxruntime.so`.
//!
//! `table` lists the API's entries. Each is a safe function whose parameter types say what C
//! passes, and `boundary` makes a C function of it that checks them and catches panics.

#![cfg(all(unix, target_pointer_width = "64"))]

mod allocator;
mod boundary;
mod devices;
mod element;
mod environment;
mod exports;
mod key_values;
mod memory_info;
mod ort_format;
mod run_options;
mod session;
mod session_options;
mod status;
mod table;
mod type_info;
mod value;

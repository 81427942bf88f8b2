//! `OrtModelMetadata`.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use bayplan::Metadata;

use super::Session;
use crate::allocator::Allocator;
use crate::boundary::{New, Object, Out};
use crate::status::Result;

impl Object for Metadata {
    const NAME: &str = "OrtModelMetadata";
}

pub fn of(session: &Session, out: New<Metadata>) -> Result {
    out.give(session.runner.model.metadata())
}

macro_rules! text_fields {
    ($($field:ident),*) => {$(
        pub fn $field(metadata: &Metadata, allocator: Allocator, out: Out<*mut c_void>) -> Result {
            out.set(allocator.string(&metadata.$field)?.leak())
        }
    )*};
}

text_fields!(producer_name, graph_name, domain, description, graph_description);

/// For a model that has none, ONNX Runtime gives the largest number.
pub fn version(metadata: &Metadata, out: Out<i64>) -> Result {
    out.set(metadata.version.unwrap_or(i64::MAX))
}

pub fn property(
    metadata: &Metadata,
    allocator: Allocator,
    key: &CStr,
    out: Out<*mut c_void>,
) -> Result {
    match metadata.properties.get(&*key.to_string_lossy()) {
        Some(value) => out.set(allocator.string(value)?.leak()),
        None => out.set(null_mut()),
    }
}

pub fn property_keys(
    metadata: &Metadata,
    allocator: Allocator,
    keys: Out<*mut c_void>,
    count: Out<i64>,
) -> Result {
    keys.put(allocator.strings(metadata.properties.keys().map(String::as_str))?.leak());
    count.set(metadata.properties.len() as i64)
}

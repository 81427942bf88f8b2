//! Zarr 2 and 3 in a folder, with the attributes of OME-Zarr, xarray and GeoZarr.

mod attributes;
mod read;
mod write;

use std::io;
use std::path::Path;

use serde_json::Value;

pub(crate) use self::read::{find_array, open};
pub(crate) use self::write::{PartialStore, chunk_path, write_chunk};
use crate::invalid;

/// A document of metadata, which is null if there is no such file.
fn read_json(folder: &Path, name: &str) -> io::Result<Value> {
    match std::fs::read(folder.join(name)) {
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map_err(|it| invalid(format!("`{name}` is damaged: {it}"))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Value::Null),
        Err(cause) => Err(cause),
    }
}

fn is_array(folder: &Path) -> io::Result<bool> {
    Ok(read_json(folder, "zarr.json")?["node_type"] == "array" || folder.join(".zarray").is_file())
}

/// Those of the array or group in `folder`.
fn read_attributes(folder: &Path) -> io::Result<Value> {
    match read_json(folder, "zarr.json")? {
        Value::Object(mut node) => Ok(node.remove("attributes").unwrap_or_default()),
        _ => read_json(folder, ".zattrs"),
    }
}

//! Tensil's files: the manifest with its program and constants, and vectors as CSV.

mod manifest;
mod vectors;

use std::borrow::Cow;

use bayplan_graph::{Invalid, invalid};
pub use manifest::{Manifest, Port, Program};
use serde::de::DeserializeOwned;
pub use vectors::{format_csv, parse_csv};

/// The text of a file in UTF-8, or in what its byte order mark says.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// An error names the key at fault.
pub(crate) fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Invalid> {
    let value: serde_json::Value =
        serde_json::from_str(&text(bytes)).map_err(|cause| invalid!("it is not JSON: {cause}"))?;
    serde_path_to_error::deserialize(value).map_err(|cause| match cause.path().iter().next() {
        Some(_) => invalid!("`{}`: {}", cause.path(), cause.inner()),
        None => invalid!("{}", cause.inner()),
    })
}

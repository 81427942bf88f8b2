//! Reading a model in either format, and saving one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bayplan::{ErrorKind, Model};

use crate::ort_format::{is_ort, to_onnx};
use crate::status::{Code, Result, Status};

pub fn read(bytes: &[u8]) -> Result<Model> {
    Ok(Model::from_bytes(if is_ort(bytes) { to_onnx(bytes)? } else { bytes.to_vec() })?)
}

pub fn load(file: &Path) -> Result<Model> {
    Model::load(file).or_else(|error| match error.kind() {
        ErrorKind::Io if !file.exists() => Err(Status::new(Code::NoSuchFile, error)),
        ErrorKind::Format if is_ort_file(file) => read(&fs::read(file).map_err(Status::fail)?),
        _ => Err(error.into()),
    })
}

fn is_ort_file(file: &Path) -> bool {
    let mut start = [0; 8];
    file.is_file()
        && File::open(file).and_then(|mut it| it.read_exact(&mut start)).is_ok()
        && is_ort(&start)
}

/// A program that asks for the optimised model will load that file next time, so it gets the model
/// as it is. The file is replaced whole, since it may be one that is mapped.
pub fn save(model: &Model, file: &Path) -> io::Result<()> {
    let mut copy = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(file.parent().unwrap_or(file))?;
    copy.write_all(model.as_bytes())?;
    Ok(copy.persist(file).map(drop)?)
}

//! Tensors in files. A file's extension, in any letter case, says what format it is.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;

use bayplan_tensor::files::{self, image, npy, npz, safetensors};

use crate::{Dim, Error, ErrorKind, Result, Tensor, TensorInfo, TensorView};

/// Reads one tensor from a `.npy` file or an ONNX `.pb` file.
pub fn read_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    read_one(path.as_ref(), ".npy or .pb")
}

/// Reads a value for `input`: a tensor as [`read_tensor`] does, or a PNG or JPEG image.
///
/// An image becomes grey or RGB, with channels first or last, as the input's shape has it. Floats
/// run from 0 to 1, and `u8` from 0 to 255. Transparent parts are laid over white. It is not
/// resized.
pub fn read_input(path: impl AsRef<Path>, input: &TensorInfo) -> Result<Tensor> {
    let path = path.as_ref();
    if !matches!(&*extension(path), "png" | "jpg" | "jpeg") {
        return read_one(path, ".npy, .pb, .png, .jpg or .jpeg");
    }
    let shape: Vec<_> = input.shape().iter().map(Dim::fixed).collect();
    in_file(path, open(path).and_then(|file| image::read(file, input.element_type(), &shape)))
}

/// Reads every tensor, with its name, from a `.npz` or `.safetensors` file.
pub fn read_named_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    match &*extension(path) {
        "npz" => in_file(path, open(path).and_then(npz::read)),
        "safetensors" => in_file(path, fs::read(path).and_then(|bytes| safetensors::read(&bytes))),
        _ => Err(unknown_extension(path, ".npz or .safetensors")),
    }
}

/// Writes a `.npy` file, whole or not at all. NumPy has no `bf16`, so that is written as `f32`.
pub fn write_npy(path: impl AsRef<Path>, tensor: TensorView<'_>) -> Result<()> {
    in_file(path.as_ref(), files::write_whole(path.as_ref(), |file| npy::write(file, tensor)))
}

/// Writes a `.npz` file of named tensors, whole or not at all.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, TensorView<'a>)>,
) -> Result<()> {
    in_file(path.as_ref(), files::write_whole(path.as_ref(), |file| npz::write(file, tensors)))
}

fn read_one(path: &Path, accepted: &str) -> Result<Tensor> {
    match &*extension(path) {
        "npy" => in_file(path, open(path).and_then(npy::read)),
        "pb" => bayplan_onnx::read_tensor(in_file(path, fs::read(path))?)
            .map_err(|cause| Error::new(ErrorKind::Format, cause).in_file(path)),
        _ => Err(unknown_extension(path, accepted)),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn unknown_extension(path: &Path, accepted: &str) -> Error {
    Error::new(ErrorKind::Format, format!("expected a file that ends in {accepted}")).in_file(path)
}

fn open(path: &Path) -> io::Result<BufReader<File>> {
    File::open(path).map(BufReader::new)
}

fn in_file<T>(path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|cause| Error::io(cause).in_file(path))
}

//! Tensors in files. A file's extension, in any letter case, says what format it is.
//!
//! A write-protected file is never replaced, and any other keeps its permissions.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;
#[cfg(feature = "queue")]
use std::sync::Arc;

pub use bayplan_tensor::files::image::ImageOptions;
use bayplan_tensor::files::{self, image, npy, npz, safetensors};
use bayplan_tensor::scalar::{self, ReadScalars};

#[cfg(feature = "queue")]
use crate::queue::{Buffer, Data, Mapper, Queue};
#[cfg(feature = "queue")]
use crate::tile::SharedFile;
use crate::{
    Dim, ElementType, Error, ErrorKind, Result, Tensor, TensorInfo, TensorView, Value, ValueType,
};

/// Reads one tensor from a `.npy` file or an ONNX `.pb` file.
pub fn read_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    read_one(path.as_ref(), ".npy or .pb")
}

/// Reads any value from an ONNX `.pb` file, whose bytes do not say what kind it is. A tensor may be
/// a `.npy` file too.
pub fn read_value(path: impl AsRef<Path>, ty: &ValueType) -> Result<Value> {
    let path = path.as_ref();
    if extension(path) != "pb" {
        return read_tensor(path).map(Value::Tensor);
    }
    let value = bayplan_onnx::read_value(in_file(path, fs::read(path))?, ty);
    value.map_err(|cause| Error::new(ErrorKind::Format, cause).in_file(path))
}

/// Reads a value for `input`: a tensor as [`read_tensor`] does, or a PNG or JPEG image.
///
/// An image becomes grey or RGB, with channels first or last, as the input's shape has it. A free
/// axis with `channel` in its name is RGB. Floats
/// run from 0 to 1, and `u8` from 0 to 255. Transparent parts are laid over white. It is not
/// resized.
pub fn read_input(path: impl AsRef<Path>, input: &TensorInfo) -> Result<Tensor> {
    read_input_with(path, input, &ImageOptions::new())
}

/// The same as [`read_input`], with an image resized and normalised as `options` say.
pub fn read_input_with(
    path: impl AsRef<Path>,
    input: &TensorInfo,
    options: &ImageOptions,
) -> Result<Tensor> {
    let path = path.as_ref();
    if !is_image(path) {
        return read_one(path, ".npy, .pb, .png, .jpg or .jpeg");
    }
    let length = |dim: &Dim| match dim {
        Dim::Free(Some(name)) if name.to_lowercase().contains("channel") => Some(3),
        _ => dim.fixed(),
    };
    let shape: Vec<_> = input.shape().iter().map(length).collect();
    in_file(
        path,
        open(path).and_then(|file| image::read(file, input.element_type(), &shape, options)),
    )
}

/// Whether [`read_input`] takes the file for an image.
pub fn is_image(path: impl AsRef<Path>) -> bool {
    matches!(&*extension(path.as_ref()), "png" | "jpg" | "jpeg")
}

/// The same numbers as another element type, such as NumPy's default `f64` as `f32`.
///
/// Floats are rounded to a narrower float. Any other value that would change is an error.
pub fn convert(tensor: TensorView<'_>, to: ElementType) -> Result<Tensor> {
    let values = || (0..tensor.len()).map(|index| tensor.get(index));
    let converted = scalar::collect(to, tensor.shape(), values())?;
    let view = converted.view();
    let is_rounded = tensor.element_type().is_float() && to.is_float();
    let misfit = values().enumerate().find(|&(index, old)| {
        let new = view.get(index);
        if is_rounded {
            old.to_f64().is_finite() != new.to_f64().is_finite()
        } else {
            (old.to_int(), old.to_f64()) != (new.to_int(), new.to_f64())
        }
    });
    match misfit {
        Some((index, value)) => {
            Err(Error::argument(format!("the value {value} at index {index} does not fit {to}")))
        }
        None => Ok(converted),
    }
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

/// Writes a queue's buffer to a `.npy` file, whole or not at all, and waits for that.
///
/// Each node writes its share of the first axis, so none holds all of it, and all must see the same
/// folder. A failure is one of the queue too.
#[cfg(feature = "queue")]
pub fn write_buffer<T: crate::Number + Data, const N: usize>(
    queue: &mut Queue,
    path: impl AsRef<Path>,
    buffer: &Buffer<T, N>,
) -> Result<()> {
    let file = Arc::new(SharedFile::create(queue, path, T::TYPE, &buffer.shape())?);
    let (shared, elements) = (Arc::downgrade(&file), buffer.read(Mapper::one_to_one()));
    let task = queue.host_task(format!("save {}", buffer.name()), buffer.shape());
    task.try_run(elements, move |chunk, view| {
        let (file, part) = (shared.upgrade().ok_or("the file is gone")?, chunk.ranges());
        let values = view.as_slice().ok_or("the share has gaps")?;
        Ok(file.write(&part, TensorView::new(&chunk.shape(), values)?, &part)?)
    })?;
    queue.wait()?;
    SharedFile::finish(queue, vec![Arc::into_inner(file).expect("the task has ended")])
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
        "npy" => in_file(path, open(path).and_then(read_npy)),
        "pb" => bayplan_onnx::read_tensor(in_file(path, fs::read(path))?)
            .map_err(|cause| Error::new(ErrorKind::Format, cause).in_file(path)),
        _ => Err(unknown_extension(path, accepted)),
    }
}

fn read_npy(file: BufReader<File>) -> io::Result<Tensor> {
    // A pipe has no length.
    let metadata = file.get_ref().metadata()?;
    npy::read(file, if metadata.is_file() { metadata.len() } else { u64::MAX })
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

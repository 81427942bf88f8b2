//! `OrtSessionOptions`.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::boundary::{Array, ArrayMut, Count, New, Object, Out, Text, utf8};
use crate::key_values::KeyValues;
use crate::status::{Result, Status};

const OPTIMISATION_LEVELS: [i32; 5] = [0, 1, 2, 3, 99];

#[derive(Clone, Default)]
pub struct SessionOptions {
    /// 0 is the default number.
    pub threads: usize,
    pub uses_global_threads: bool,
    /// The lengths of free axes, by their names.
    pub axes: HashMap<String, usize>,
    pub external_data: Vec<(String, Arc<[u8]>)>,
    pub profile_prefix: Option<PathBuf>,
    pub saved_model: Option<PathBuf>,
    pub entries: KeyValues,
    pub is_load_cancelled: Flag,
    // These two have no effect, but can be read back.
    execution_mode: i32,
    lacks_memory_pattern: bool,
}

impl Object for SessionOptions {
    const NAME: &str = "OrtSessionOptions";
}

/// It is set while another thread reads the options. A clone has its own.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Clone for Flag {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}

pub fn path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

pub fn create(out: New<SessionOptions>) -> Result {
    out.give(SessionOptions::default())
}

pub fn clone(options: &SessionOptions, out: New<SessionOptions>) -> Result {
    out.give(options.clone())
}

/// For a setting that only tunes ONNX Runtime.
pub fn accept(_: &SessionOptions) -> Result {
    Ok(())
}

pub fn accept_text(_: &SessionOptions, _: &CStr) -> Result {
    Ok(())
}

pub fn accept_optimisation_level(_: &SessionOptions, level: i32) -> Result {
    if OPTIMISATION_LEVELS.contains(&level) {
        return Ok(());
    }
    Err(Status::argument(format!("there is no level {level}: expected {OPTIMISATION_LEVELS:?}")))
}

pub fn set_threads(options: &mut SessionOptions, count: i32) -> Result {
    options.threads = count.max(0) as usize;
    Ok(())
}

pub fn use_global_threads(options: &mut SessionOptions) -> Result {
    options.uses_global_threads = true;
    Ok(())
}

pub fn set_execution_mode(options: &mut SessionOptions, mode: i32) -> Result {
    if !matches!(mode, 0 | 1) {
        return Err(Status::argument(format!("there is no mode {mode}: expected 0 or 1")));
    }
    options.execution_mode = mode;
    Ok(())
}

pub fn execution_mode(options: &SessionOptions, out: Out<i32>) -> Result {
    out.set(options.execution_mode)
}

pub fn set_memory_pattern<const IS_ON: bool>(options: &mut SessionOptions) -> Result {
    options.lacks_memory_pattern = !IS_ON;
    Ok(())
}

pub fn has_memory_pattern(options: &SessionOptions, out: Out<i32>) -> Result {
    out.set((!options.lacks_memory_pattern).into())
}

pub fn enable_profiling(options: &mut SessionOptions, prefix: &CStr) -> Result {
    options.profile_prefix = Some(path(prefix).into());
    Ok(())
}

pub fn disable_profiling(options: &mut SessionOptions) -> Result {
    options.profile_prefix = None;
    Ok(())
}

pub fn set_saved_model(options: &mut SessionOptions, file: &CStr) -> Result {
    options.saved_model = (!file.is_empty()).then(|| path(file).into());
    Ok(())
}

pub fn cancel_loading(options: &SessionOptions, is_cancelled: bool) -> Result {
    options.is_load_cancelled.0.store(is_cancelled, Ordering::Relaxed);
    Ok(())
}

pub fn fix_axis(options: &mut SessionOptions, name: &CStr, len: i64) -> Result {
    let name = utf8(name)?;
    match usize::try_from(len) {
        Ok(len) => options.axes.insert(name.into(), len),
        // In a model's file too, a negative length means a free axis.
        Err(_) => options.axes.remove(name),
    };
    Ok(())
}

pub fn add_external_data(
    options: &mut SessionOptions,
    names: Array<Text>,
    contents: Array<Array<u8>>,
    lengths: Array<Count>,
    count: Count,
) -> Result {
    let files = names.of(count)?.iter().zip(contents.of(count)?).zip(lengths.of(count)?);
    let files = files
        .map(|((name, bytes), &len)| Ok((utf8(name.get()?)?.to_owned(), bytes.of(len)?.into())));
    options.external_data.extend(files.collect::<Result<Vec<_>>>()?);
    Ok(())
}

pub fn add_entry(options: &mut SessionOptions, key: &CStr, value: &CStr) -> Result {
    if key.is_empty() {
        return Err(Status::argument("the key is empty"));
    }
    options.entries.insert(key, value);
    Ok(())
}

pub fn has_entry(options: &SessionOptions, key: &CStr, out: Out<i32>) -> Result {
    out.set(options.entries.get(key).is_some().into())
}

pub fn entry(
    options: &SessionOptions,
    key: &CStr,
    value: ArrayMut<u8>,
    size: &mut usize,
) -> Result {
    let missing = || Status::argument(format!("there is no entry {key:?}"));
    value.fill_sized(size, options.entries.get(key).ok_or_else(missing)?)
}

pub fn entries(options: &SessionOptions, out: New<KeyValues>) -> Result {
    out.give(options.entries.clone())
}

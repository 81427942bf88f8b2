//! `OrtRunOptions`.

use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::boundary::{New, Object, Out};
use crate::key_values::{self, KeyValues};
use crate::status::{Result, Status};

const SHRINKAGE: &CStr = c"memory.enable_memory_arena_shrinkage";

#[derive(Clone)]
pub struct RunOptions {
    /// Clones share it, so that it reaches a run on another thread.
    pub is_terminated: Arc<AtomicBool>,
    entries: KeyValues,
    // These three have no effect, but can be read back.
    tag: CString,
    log_severity: i32,
    log_verbosity: i32,
}

impl Object for RunOptions {
    const NAME: &str = "OrtRunOptions";
}

impl RunOptions {
    pub fn releases_memory(&self) -> bool {
        self.entries.get(SHRINKAGE).is_some_and(|devices| !devices.is_empty())
    }
}

pub fn create(out: New<RunOptions>) -> Result {
    out.give(RunOptions {
        is_terminated: Arc::default(),
        entries: KeyValues::default(),
        tag: CString::default(),
        log_severity: -1,
        log_verbosity: 0,
    })
}

pub fn set_terminate<const IS_SET: bool>(options: &RunOptions) -> Result {
    options.is_terminated.store(IS_SET, Ordering::Relaxed);
    Ok(())
}

pub fn add_entry(options: &mut RunOptions, key: &CStr, value: &CStr) -> Result {
    if key.is_empty() {
        return Err(Status::argument("the key is empty"));
    }
    options.entries.insert(key, value);
    Ok(())
}

pub fn entry(options: &RunOptions, key: &CStr) -> *const c_char {
    key_values::get(&options.entries, key)
}

pub fn set_tag(options: &mut RunOptions, tag: Option<&CStr>) -> Result {
    tag.inspect(|&tag| options.tag = tag.into());
    Ok(())
}

pub fn tag(options: &RunOptions, out: Out<*const c_char>) -> Result {
    out.set(options.tag.as_ptr())
}

pub fn set_log_severity(options: &mut RunOptions, level: i32) -> Result {
    options.log_severity = level;
    Ok(())
}

pub fn log_severity(options: &RunOptions, out: Out<i32>) -> Result {
    out.set(options.log_severity)
}

pub fn set_log_verbosity(options: &mut RunOptions, level: i32) -> Result {
    options.log_verbosity = level;
    Ok(())
}

pub fn log_verbosity(options: &RunOptions, out: Out<i32>) -> Result {
    out.set(options.log_verbosity)
}

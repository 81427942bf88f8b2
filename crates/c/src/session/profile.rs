//! A session's profile, which is bayplan's trace.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use bayplan::Trace;

use super::Session;
use crate::allocator::Allocator;
use crate::boundary::Out;
use crate::status::Result;

#[derive(Default)]
pub struct Profile {
    is_recording: AtomicBool,
    trace: Trace,
    file: PathBuf,
    start_ns: u64,
}

impl Profile {
    /// Without a prefix for its file, it records nothing.
    pub fn new(prefix: Option<&Path>) -> Self {
        let Some(prefix) = prefix else { return Self::default() };
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (start_ns, mut file) = (since_epoch.as_nanos() as u64, prefix.as_os_str().to_owned());
        file.push(format!("_{start_ns}.json"));
        Self { is_recording: true.into(), trace: Trace::new(), file: file.into(), start_ns }
    }

    pub fn record<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_recording.load(Ordering::Relaxed) { self.trace.record(work) } else { work() }
    }

    /// Writes the file and gives its path, which is empty if nothing was being recorded.
    fn end(&self) -> Result<&Path> {
        if !self.is_recording.swap(false, Ordering::Relaxed) {
            return Ok(Path::new(""));
        }
        self.trace.write_json(&self.file)?;
        Ok(&self.file)
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        // Releasing a session cannot report an error.
        self.end().ok();
    }
}

pub fn end(session: &Session, allocator: Allocator, out: Out<*mut c_void>) -> Result {
    out.set(allocator.string(&session.runner.profile.end()?.to_string_lossy())?.leak())
}

pub fn start_ns(session: &Session, out: Out<u64>) -> Result {
    out.set(session.runner.profile.start_ns)
}

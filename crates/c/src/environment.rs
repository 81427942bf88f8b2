//! `OrtEnv`, and the objects that configure it.
//!
//! bayplan writes no log, has one thread pool and plans its own memory, so all that is kept is a
//! number of threads.

use std::ffi::{CStr, c_void};

use crate::allocator::Allocator;
use crate::boundary::{Array, Count, Handle, New, Object, Text};
use crate::memory_info::MemoryInfo;
use crate::status::Result;

#[derive(Default)]
pub struct Environment {
    /// For sessions that have no threads of their own. 0 is the default number.
    pub threads: usize,
}

#[derive(Default)]
pub struct ThreadingOptions {
    threads: usize,
}

pub struct ArenaConfig;

pub struct PrepackedWeights;

impl Object for Environment {
    const NAME: &str = "OrtEnv";
}

impl Object for ThreadingOptions {
    const NAME: &str = "OrtThreadingOptions";
}

impl Object for ArenaConfig {
    const NAME: &str = "OrtArenaCfg";
}

impl Object for PrepackedWeights {
    const NAME: &str = "OrtPrepackedWeightsContainer";
}

/// The start of `OrtEnvCreationOptions`.
#[repr(C)]
pub struct CreationOptions {
    version: u32,
    log_level: i32,
    log_id: Text,
    logger: [*mut c_void; 2],
    threading: Handle<ThreadingOptions>,
}

pub fn create(_log_level: i32, _log_id: Option<&CStr>, out: New<Environment>) -> Result {
    out.give(Environment::default())
}

pub fn create_with_logger(
    _logger: *mut c_void,
    _logger_state: *mut c_void,
    log_level: i32,
    log_id: Option<&CStr>,
    out: New<Environment>,
) -> Result {
    create(log_level, log_id, out)
}

pub fn create_with_threads(
    _log_level: i32,
    _log_id: Option<&CStr>,
    threading: Option<&ThreadingOptions>,
    out: New<Environment>,
) -> Result {
    out.give(Environment { threads: threading.map_or(0, |it| it.threads) })
}

pub fn create_with_logger_and_threads(
    _logger: *mut c_void,
    _logger_state: *mut c_void,
    log_level: i32,
    log_id: Option<&CStr>,
    threading: Option<&ThreadingOptions>,
    out: New<Environment>,
) -> Result {
    create_with_threads(log_level, log_id, threading, out)
}

pub fn create_with_options(options: Array<CreationOptions>, out: New<Environment>) -> Result {
    let options = options.single()?;
    create_with_threads(options.log_level, None, options.threading.optional()?, out)
}

/// For a setting that only tunes ONNX Runtime.
pub fn accept(_: &Environment) -> Result {
    Ok(())
}

pub fn accept_memory(_: &Environment, memory: &MemoryInfo) -> Result {
    memory.require_cpu()
}

pub fn accept_provider_memory(_: &Environment, _provider: &CStr, memory: &MemoryInfo) -> Result {
    memory.require_cpu()
}

pub fn accept_allocator(_: &Environment, _: Allocator) -> Result {
    Ok(())
}

pub fn create_threading_options(out: New<ThreadingOptions>) -> Result {
    out.give(ThreadingOptions::default())
}

pub fn set_threads(options: &mut ThreadingOptions, count: i32) -> Result {
    options.threads = count.max(0) as usize;
    Ok(())
}

pub fn accept_for_threads(_: &ThreadingOptions) -> Result {
    Ok(())
}

pub fn create_arena_config(
    _max_bytes: usize,
    _strategy: i32,
    _first_chunk_bytes: i32,
    _max_dead_bytes: i32,
    out: New<ArenaConfig>,
) -> Result {
    out.give(ArenaConfig)
}

pub fn create_arena_config_from_keys(
    keys: Array<Text>,
    _values: Array<usize>,
    count: Count,
    out: New<ArenaConfig>,
) -> Result {
    keys.of(count)?.iter().try_for_each(|key| key.get().map(drop))?;
    out.give(ArenaConfig)
}

pub fn create_prepacked_weights(out: New<PrepackedWeights>) -> Result {
    out.give(PrepackedWeights)
}

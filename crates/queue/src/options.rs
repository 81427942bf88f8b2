//! How a queue is set up.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bayplan_threads::{MAX_THREADS, physical_cores};

use crate::device::{AsGpu, DeviceSource};
use crate::{Error, Result};

pub(crate) const MAX_NODES: usize = 256;
pub(crate) const MAX_DEVICES: usize = 64;
const MAX_HORIZON_SETTING: usize = 65_536;
const DEFAULT_LOOKAHEAD_MAX: usize = 16_384;

/// How long a command that needs new memory is held, so that later needs can join its allocation.
///
/// It parses from `none`, `auto` and `infinite`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lookahead {
    /// Nothing is held.
    None,
    /// Until the last command that needs new memory is two horizons behind, or until the executor
    /// has been idle for 10 ms. With GPUs that is 100 ms, in which no task has been submitted either.
    /// [`Growth::Exact`] turns the second rule off.
    #[default]
    Auto,
    /// Until a fence, a wait, a flush or a discard.
    Infinite,
}

/// What happens when a task needs more of a buffer than is allocated.
///
/// It parses from `exact`, `geometric` and `in-place`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Growth {
    /// Allocates just what is needed, and copies. Nothing is released early, so the schedule does
    /// not depend on timing.
    Exact,
    /// The same, but an allocation that keeps growing doubles.
    Geometric,
    /// Reserves addresses for the whole buffer, and uses pages as they are touched, so nothing
    /// moves and nothing needs to be held. Where that cannot be done, it is geometric.
    #[default]
    InPlace,
}

impl FromStr for Lookahead {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match &*text.to_lowercase() {
            "none" => Ok(Self::None),
            "auto" | "automatic" => Ok(Self::Auto),
            "infinite" => Ok(Self::Infinite),
            _ => Err(Error::argument("expected none, auto or infinite")),
        }
    }
}

impl FromStr for Growth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match &*text.to_lowercase() {
            "exact" => Ok(Self::Exact),
            "geometric" => Ok(Self::Geometric),
            "in-place" | "in_place" => Ok(Self::InPlace),
            _ => Err(Error::argument("expected exact, geometric or in-place")),
        }
    }
}

/// Options for [`Queue::new`](crate::Queue::new).
///
/// Three of them take their defaults from the environment. What is set here comes first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    devices: usize,
    threads: usize,
    pub(crate) gpus: Option<Vec<Arc<dyn DeviceSource>>>,
    lookahead: Option<Lookahead>,
    lookahead_max: Option<usize>,
    growth: Option<Growth>,
    pub(crate) horizon_step: usize,
    pub(crate) horizon_parallelism: usize,
    pub(crate) memory_budget: usize,
    pub(crate) host_memory_budget: usize,
    pub(crate) is_alone: bool,
    pub(crate) is_strict: bool,
    pub(crate) is_recorded: bool,
    pub(crate) dry_run_nodes: Option<usize>,
    pub(crate) warnings: Warnings,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            devices: 1,
            threads: 0,
            gpus: None,
            lookahead: None,
            lookahead_max: None,
            growth: None,
            horizon_step: 4,
            horizon_parallelism: 64,
            memory_budget: usize::MAX,
            host_memory_budget: usize::MAX,
            is_alone: false,
            is_strict: false,
            is_recorded: false,
            dry_run_nodes: None,
            warnings: Warnings(Arc::new(|message| eprintln!("warning: {message}"))),
        }
    }
}

impl Options {
    /// One CPU device, with a thread for each core.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of CPU devices, from 1 to 64. Each has its own memory.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Sets the threads of each device, or with 0, shares the cores among the devices. Results do
    /// not depend on it.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count;
        self
    }

    /// Makes from 1 to 64 open GPUs the devices, in place of those that [`devices`](Self::devices)
    /// and [`threads`](Self::threads) describe. Each is a `bayplan::gpu::Gpu`, which needs the feature
    /// `gpu`. Kernels must then be [in WGSL](crate::RangeTask::run_wgsl).
    ///
    /// Queues and simulated nodes can share a GPU. Each has its own allocations there.
    pub fn gpus(mut self, gpus: impl IntoIterator<Item = impl AsGpu>) -> Self {
        self.gpus = Some(gpus.into_iter().map(|gpu| gpu.device_source()).collect());
        self
    }

    /// Sets the lookahead to begin with. The default is `BAYPLAN_LOOKAHEAD`, or else automatic.
    pub fn lookahead(mut self, lookahead: Lookahead) -> Self {
        self.lookahead = Some(lookahead);
        self
    }

    /// Limits how many commands are held. The default is `BAYPLAN_LOOKAHEAD_MAX`, or else 16,384.
    pub fn lookahead_max(mut self, commands: usize) -> Self {
        self.lookahead_max = Some(commands);
        self
    }

    /// Sets how allocations grow. The default is `BAYPLAN_GROWTH`, or else in place.
    pub fn growth(mut self, growth: Growth) -> Self {
        self.growth = Some(growth);
        self
    }

    /// Inserts a horizon whenever the longest chain of tasks has grown by this much. The default is
    /// 4, and the limit 65,536.
    pub fn horizon_step(mut self, tasks: usize) -> Self {
        self.horizon_step = tasks;
        self
    }

    /// Inserts a horizon whenever this many tasks have no successor. The default is 64, and the
    /// limit 65,536.
    pub fn horizon_parallelism(mut self, tasks: usize) -> Self {
        self.horizon_parallelism = tasks;
        self
    }

    /// Limits the bytes in the memories of this node's devices, taken together.
    ///
    /// Near the limit the queue evicts copies that are stale or that it can make again. It stops
    /// before it would pass it, with an error that lists the live buffers. GPUs keep up to a
    /// sixteenth of it for data on its way.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// The same for host memory, where host tasks, fences and messages find their data. It also
    /// counts the values given to [`buffer_from`](crate::Queue::buffer_from).
    pub fn host_memory_budget(mut self, bytes: usize) -> Self {
        self.host_memory_budget = bytes;
        self
    }

    /// Keeps the queue to this process, even where that is a rank of an MPI job.
    pub fn alone(mut self, is_alone: bool) -> Self {
        self.is_alone = is_alone;
        self
    }

    /// Makes the first resize an error that names the task, the buffer and both sizes.
    pub fn strict(mut self, is_strict: bool) -> Self {
        self.is_strict = is_strict;
        self
    }

    /// Keeps every task, command and instruction for [`Queue::record`](crate::Queue::record).
    /// Memory then grows with the number of tasks.
    pub fn record(mut self, is_recorded: bool) -> Self {
        self.is_recorded = is_recorded;
        self
    }

    /// Schedules as node 0 of `nodes`, up to 256, and runs nothing. The counters and the record
    /// tell what a real run would do. Waiting for a fence is an error.
    pub fn dry_run(mut self, nodes: usize) -> Self {
        self.dry_run_nodes = Some(nodes);
        self
    }

    /// Sends warnings to `handler`, on any thread, and not to standard error.
    pub fn on_warning(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warnings = Warnings(Arc::new(handler));
        self
    }

    pub(crate) fn policy(&self) -> Result<Policy> {
        check_count("the horizon step", self.horizon_step, MAX_HORIZON_SETTING)?;
        check_count("the horizon parallelism", self.horizon_parallelism, MAX_HORIZON_SETTING)?;
        Ok(Policy {
            lookahead: or_variable(self.lookahead, "BAYPLAN_LOOKAHEAD")?.unwrap_or_default(),
            lookahead_max: or_variable(self.lookahead_max, "BAYPLAN_LOOKAHEAD_MAX")?
                .unwrap_or(DEFAULT_LOOKAHEAD_MAX),
            growth: or_variable(self.growth, "BAYPLAN_GROWTH")?.unwrap_or_default(),
        })
    }

    /// The number of devices, and of threads on each, where `nodes` share this machine.
    pub(crate) fn cpu_devices(&self, nodes: usize) -> Result<(usize, usize)> {
        check_count("the number of devices", self.devices, MAX_DEVICES)?;
        let threads = match self.threads {
            0 => (physical_cores().get() / self.devices / nodes).clamp(1, MAX_THREADS),
            count => count,
        };
        check_count("the number of threads", threads, MAX_THREADS)?;
        Ok((self.devices, threads))
    }
}

/// The options that the environment may fill in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub lookahead: Lookahead,
    pub lookahead_max: usize,
    pub growth: Growth,
}

#[derive(Clone)]
pub(crate) struct Warnings(Arc<dyn Fn(&str) + Send + Sync>);

impl Warnings {
    pub fn warn(&self, message: &str) {
        (self.0)(message);
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

pub(crate) fn check_count(what: &str, count: usize, limit: usize) -> Result<()> {
    if (1..=limit).contains(&count) {
        return Ok(());
    }
    Err(Error::argument(format!("{what} is {count}, and must be from 1 to {limit}")))
}

fn or_variable<T: FromStr<Err: fmt::Display>>(set: Option<T>, name: &str) -> Result<Option<T>> {
    let text = std::env::var_os(name).unwrap_or_default();
    match text.to_string_lossy().trim() {
        text if text.is_empty() || set.is_some() => Ok(set),
        text => (text.parse().map(Some))
            .map_err(|cause| Error::argument(format!("{name} is `{text}`: {cause}"))),
    }
}

//! How a model is compiled.

use std::env;
use std::num::NonZeroUsize;
use std::path::{self, PathBuf};

use bayplan_cache::Cache;
use bayplan_plan::Budget;
use bayplan_threads::{MAX_THREADS, physical_cores};
use bytesize::ByteSize;

use crate::{Error, Precision, Result, Strategy};

const DEFAULT_ITERATION_LIMIT: u64 = 100_000_000;
const DEFAULT_CACHE_LIMIT: ByteSize = ByteSize::gib(16);

/// What runs a compiled function.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Target {
    /// Vectorised, threaded kernels in planned memory.
    #[default]
    Cpu,
    /// Each operator's plain definition, with no optimisation. It is hundreds of times slower, and
    /// is there to check the other targets.
    Reference,
    /// An emulator of Tensil's accelerator with this architecture. It computes in the
    /// architecture's numbers, and packs and unpacks `f32` tensors on the way.
    #[cfg(feature = "tcu")]
    Tcu(crate::tcu::Architecture),
    /// Shaders on this device, which compute in `f32`. What it lacks runs on the CPU.
    #[cfg(feature = "gpu")]
    Gpu(crate::gpu::Gpu),
}

/// Options for [`Model::compile`](crate::Model::compile).
///
/// ```
/// let options = bayplan::Options::new().threads(2);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) target: Target,
    pub(crate) strategy: Strategy,
    pub(crate) input_ranks: Vec<(String, usize)>,
    pub(crate) input_lengths: Vec<(String, usize, usize)>,
    pub(crate) outputs: Option<Vec<String>>,
    pub(crate) carried: Vec<(String, String)>,
    pub(crate) carries_cache: bool,
    /// An output of `[batch, tokens, words]` that is computed only for its last token, as `f32`.
    pub(crate) last_token_output: Option<String>,
    has_half_weights: bool,
    pub(crate) precision: Precision,
    pub(crate) allows_clipping: bool,
    pub(crate) forbids_cpu_fallback: bool,
    threads: usize,
    memory_limit: Option<usize>,
    iteration_limit: Option<u64>,
    cache: Option<PathBuf>,
    cache_limit: Option<u64>,
}

impl Options {
    /// The CPU, with a thread for each core.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what runs the function.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Sets where values are kept between layers.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Gives an input so many free axes, where the model declares no shape for it. Tiles, carried
    /// state and the TCU need this.
    pub fn input_rank(mut self, input: impl Into<String>, rank: usize) -> Self {
        self.input_ranks.push((input.into(), rank));
        self
    }

    /// Fixes the length of an input's axis. The TCU needs this for every free axis but the batch.
    pub fn input_length(mut self, input: impl Into<String>, axis: usize, len: usize) -> Self {
        self.input_lengths.push((input.into(), axis, len));
        self
    }

    /// Computes these of the model's tensors in place of its outputs, and only what they need.
    pub fn outputs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.outputs = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Has each [`Context`](crate::Context) keep `output`, and give it to its next run as `input`.
    /// Callers then see neither.
    ///
    /// The first run gets zeros. A free axis has the length that the model needs it to share with
    /// the other inputs, or else 0. [`Context::set_state`](crate::Context::set_state) gives any
    /// other start. Where the output only extends the input, and nothing but attention reads it, a
    /// run writes just the new rows.
    pub fn carry(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.carried.push((output.into(), input.into()));
        self
    }

    /// [Carries](Self::carry) each output `present.*` into the input `past_key_values.*`, as
    /// Hugging Face's decoders name them. An encoder's keys and values are left to you.
    pub fn carry_cache(mut self, is_carried: bool) -> Self {
        self.carries_cache = is_carried;
        self
    }

    /// Allows the weights of products and convolutions to be rounded to `f16`, which halves their
    /// bytes and changes results by about a thousandth. Sums stay `f32`.
    ///
    /// Weights beyond the range of that type stay as they are.
    pub fn half_weights(mut self, is_allowed: bool) -> Self {
        self.has_half_weights = is_allowed;
        self
    }

    /// Sets how many digits products may give up. [`Precision::Half`] includes
    /// [`half_weights`](Self::half_weights).
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    pub(crate) fn rounds_weights(&self) -> bool {
        self.has_half_weights || self.precision == Precision::Half
    }

    /// Lets the TCU clip what is beyond the range of its numbers, as Tensil's own tools do.
    ///
    /// By default, compiling refuses a constant that cannot be applied in parts, and a run fails if
    /// an input is out of range or a layer saturates.
    pub fn allow_clipping(mut self, is_allowed: bool) -> Self {
        self.allows_clipping = is_allowed;
        self
    }

    /// Sets whether a GPU may leave the nodes that it lacks to the CPU, as it does by default. If
    /// not, compiling fails and lists them.
    pub fn cpu_fallback(mut self, is_allowed: bool) -> Self {
        self.forbids_cpu_fallback = !is_allowed;
        self
    }

    /// Sets how many threads work on one run, or with 0, one for each physical core that the
    /// process may use. All functions share one pool. The CPU's results do not depend on the count.
    ///
    /// For the most runs per second, use 1 and call the function from a thread on each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count;
        self
    }

    /// Limits the bytes of the packed weights, one context's working memory and state, and the
    /// outputs that one run allocates, taken together. What packing the weights needs on the way
    /// counts too. There is no limit by default.
    ///
    /// Compiling, or a run, fails before it allocates past the limit, with an error of the kind
    /// [`Resources`](crate::ErrorKind::Resources) that says how much is needed.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Limits the iterations of all loops in one run, so that a `Loop` that never ends is an error.
    /// The default is 100 million. Each time step of a recurrent layer counts.
    pub fn iteration_limit(mut self, iterations: u64) -> Self {
        self.iteration_limit = Some(iterations);
        self
    }

    /// Keeps packed weights in `folder`. A later compilation maps them from there, and processes
    /// share their memory. The default is the variable `BAYPLAN_CACHE`, and without that no cache.
    /// An empty path means none too. A GPU keeps its tuning and its pipelines there instead.
    ///
    /// The folder can be deleted at any time. If it cannot be used, compiling only takes longer.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache = Some(resolved(folder.into()));
        self
    }

    /// Limits the bytes in the [cache](Self::cache), which drops what was used longest ago. The
    /// default is the variable `BAYPLAN_CACHE_LIMIT`, and without that 16 GiB.
    pub fn cache_limit(mut self, bytes: u64) -> Self {
        self.cache_limit = Some(bytes);
        self
    }

    /// The cache that is asked for, if any.
    pub(crate) fn open_cache(&self) -> Result<Option<Cache>> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let folder =
            self.cache.clone().or_else(|| variable("BAYPLAN_CACHE").map(|it| resolved(it.into())));
        let Some(folder) = folder.filter(|it| !it.as_os_str().is_empty()) else { return Ok(None) };
        let limit = match (self.cache_limit, variable("BAYPLAN_CACHE_LIMIT")) {
            (Some(bytes), _) => ByteSize(bytes),
            (None, None) => DEFAULT_CACHE_LIMIT,
            (None, Some(text)) => text.to_string_lossy().trim().parse().map_err(|_| {
                Error::argument(format!(
                    "BAYPLAN_CACHE_LIMIT is {text:?}: expected bytes, or a size such as 4GiB"
                ))
            })?,
        };
        Ok(Some(Cache::new(folder, limit.0, env!("BAYPLAN_BUILD"))))
    }

    #[cfg(feature = "text")]
    pub(crate) fn last_token_only(self, output: &str) -> Self {
        Self { last_token_output: Some(output.into()), ..self }
    }

    /// State belongs to one graph, and so does a program for the TCU.
    pub(crate) fn allows_variants(&self) -> bool {
        #[cfg(feature = "tcu")]
        if let Target::Tcu(_) = self.target {
            return false;
        }
        self.carried.is_empty() && !self.carries_cache
    }

    pub(crate) fn check_for_target(&self) -> Result<()> {
        self.thread_count()?;
        match self.target {
            Target::Cpu => self.strategy.for_cpu().map(drop),
            #[cfg(feature = "gpu")]
            Target::Gpu(_) => self.strategy.check_for_gpu(),
            _ => Ok(()),
        }
    }

    pub(crate) fn budget(&self) -> Budget {
        Budget {
            byte_limit: self.memory_limit.unwrap_or(usize::MAX),
            iteration_limit: self.iteration_limit.unwrap_or(DEFAULT_ITERATION_LIMIT),
            ..Budget::UNLIMITED
        }
    }

    pub(crate) fn thread_count(&self) -> Result<NonZeroUsize> {
        match self.threads {
            count if count > MAX_THREADS => Err(Error::argument(format!(
                "{count} threads were asked for, and the limit is {MAX_THREADS}"
            ))),
            count => Ok(NonZeroUsize::new(count).unwrap_or_else(physical_cores)),
        }
    }
}

/// No shell expands the `~` of a path in a program, and the working directory may change before a
/// variant is compiled.
fn resolved(folder: PathBuf) -> PathBuf {
    let in_home = folder.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    path::absolute(in_home.unwrap_or(folder)).unwrap_or_default()
}

//! Tuning a model's products on the user's GPU.

use std::sync::Arc;

use bayplan_cache::Cache;
use bayplan_gpu::{Layers, Winners};

use super::device::trial_host;
use super::{Gpu, TunedLayer};
use crate::{Error, ErrorKind, Options, Result, Target};

/// Finds the fastest tiles for matrix products and convolutions, and keeps them in the
/// [cache](Options::cache). Whatever is compiled later with that cache, for the same adapter and
/// driver, takes them.
///
/// ```no_run
/// use bayplan::gpu::{Gpu, Tuner};
/// use bayplan::{Model, Options, Target};
///
/// let options = Options::new().target(Target::Gpu(Gpu::new()?)).cache("cache");
/// let model = Model::load("examples/digits/digits.onnx")?;
///
/// let tuner = Tuner::new(&options)?;
/// model.compile(tuner.options())?.plan([("image", [64, 1, 8, 8])])?;
/// tuner.tune()?;
///
/// let function = model.compile(&options)?;
/// # Ok::<(), bayplan::Error>(())
/// ```
#[derive(Debug)]
pub struct Tuner {
    gpu: Gpu,
    options: Options,
    layers: Arc<Layers>,
    cache: Cache,
}

impl Tuner {
    /// `options` must have a GPU as their target, and a cache that can be written.
    pub fn new(options: &Options) -> Result<Self> {
        let Target::Gpu(gpu) = &options.target else {
            return Err(Error::argument("only the GPU target can be tuned"));
        };
        let cache = options.open_cache()?.ok_or_else(|| {
            Error::argument(
                "tuning needs a cache in which to keep what it finds\n\
                 help: name a folder with `--cache`, `Options::cache` or BAYPLAN_CACHE",
            )
        })?;
        let layers = Arc::<Layers>::default();
        let gpu = Gpu(gpu.0.with_cache(Some(cache.clone())), Some(layers.clone()));
        let options = options.clone().target(Target::Gpu(gpu.clone()));
        let tuner = Self { gpu, options, layers, cache };
        tuner.keep(&Winners::default()).map(|()| tuner)
    }

    /// A function that is compiled with these notes the products of each set of shapes that it plans
    /// or runs. Only a run reaches the bodies of branches and loops, and sizes that depend on data.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Tunes the products that have been noted since the last call.
    pub fn tune(&self) -> Result<Vec<TunedLayer>> {
        let settings = self.gpu.plain_settings(&self.options);
        let tuned = bayplan_gpu::tune(&self.gpu.0, &self.layers, &settings, trial_host()?);
        let (winners, layers) = tuned.map_err(Error::gpu)?;
        self.keep(&winners).map(|()| layers)
    }

    fn keep(&self, winners: &Winners) -> Result<()> {
        if winners.save(&self.cache, self.gpu.0.adapter()) {
            return Ok(());
        }
        let cause = "the cache's folder cannot be written, or its limit leaves no room";
        Err(Error::new(ErrorKind::Io, cause))
    }
}

//! Tensil's FPGA accelerator, the TCU.
//!
//! To run a model on the emulator, compile it with [`Target::Tcu`]. To make the files for a board,
//! use a [`Compiler`]:
//!
//! ```no_run
//! use bayplan::tcu::{Architecture, Compiler};
//! use bayplan::{Model, Options, Strategy, Target};
//!
//! let options = Options::new().target(Target::Tcu(Architecture::load("pynqz1.tarch")?));
//! let program = Compiler::new(&Model::load("digits.onnx")?, &options)?.compile(Strategy::Auto)?;
//! println!("{} cycles", program.cycles());
//! program.save("sdcard", "digits_onnx_pynqz1")?;
//! # Ok::<(), bayplan::Error>(())
//! ```

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bayplan_graph::Graph;
use bayplan_graph::backend::Backend;
use bayplan_onnx::Obstacle;
use bayplan_tcu::{Compiled, Lowered, TcuBackend};
use bayplan_tensor::files::write_whole;

use crate::{
    Error, ErrorKind, MemoryPlan, Model, Options, Result, Strategy, StrategyPlan, Target,
    TensorView,
};

/// The parameters of one design of the accelerator.
#[derive(Clone, Debug)]
pub struct Architecture(bayplan_tcu::Architecture);

impl Architecture {
    /// Reads a `.tarch` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let json = std::fs::read(path).map_err(Error::io);
        json.and_then(Self::from_json).map_err(|cause| cause.in_file(path))
    }

    /// Reads the contents of a `.tarch` file.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        let parsed = bayplan_tcu::Architecture::parse(json.as_ref());
        parsed.map(Self).map_err(|cause| Error::new(ErrorKind::Format, cause))
    }
}

/// A model as layers for one architecture, ready for any strategy.
#[derive(Debug)]
pub struct Compiler(Lowered);

impl Compiler {
    /// The options' target must be [`Target::Tcu`]. A free batch axis gives a program for one
    /// image.
    ///
    /// Their strategy does not count here, since [`compile`](Self::compile) takes its own. The
    /// error lists every node that the accelerator cannot compute.
    pub fn new(model: &Model, options: &Options) -> Result<Self> {
        let Target::Tcu(architecture) = &options.target else {
            return Err(Error::argument("the options' target is not the TCU"));
        };
        Self::of_graph(model, &model.graph(options)?, architecture)
    }

    pub(crate) fn of_graph(
        model: &Model,
        graph: &Graph,
        architecture: &Architecture,
    ) -> Result<Self> {
        let inputs = graph.inputs().iter();
        let channels_last: Vec<_> =
            inputs.map(|(name, _)| model.onnx.is_channels_last(name)).collect();
        Lowered::new(graph, &channels_last, architecture.0).map(Self).map_err(|mut refusals| {
            refusals.sort_by(|a, b| a.1.0.cmp(&b.1.0));
            let obstacles = refusals.chunk_by(|a, b| a.1 == b.1).map(|same| Obstacle {
                cause: same[0].1.to_string(),
                places: same.iter().map(|(origin, _)| origin.clone()).collect(),
            });
            Error::compile(obstacles.collect())
        })
    }

    /// The least `local_depth` with which a strategy fits.
    pub fn least_local_depth(&self, strategy: Strategy) -> usize {
        self.0.needs(strategy.for_tcu()).local
    }

    /// If the strategy does not fit, the error says how much it needs, and which would fit.
    pub fn compile(&self, strategy: Strategy) -> Result<Program> {
        let compiled = self.0.compile(strategy.for_tcu());
        compiled
            .map(|it| Program(Arc::new(it)))
            .map_err(|cause| Error::new(ErrorKind::Resources, cause))
    }

    pub(crate) fn compare(&self, chosen: Strategy) -> impl Iterator<Item = StrategyPlan> {
        Strategy::ALL.iter().map(move |&strategy| {
            let program = self.compile(strategy).ok();
            StrategyPlan {
                strategy,
                is_chosen: strategy == chosen,
                least_local_depth: self.least_local_depth(strategy),
                cycles: program.as_ref().map(Program::cycles),
                plan: program.map(|program| MemoryPlan::new(program.0.report())),
            }
        })
    }
}

/// Instructions and constants for the accelerator. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Program(Arc<Compiled>);

impl Program {
    /// The length of one run, by Tensil's estimator.
    pub fn cycles(&self) -> u64 {
        self.0.summary.estimate.cycles
    }

    /// The outputs that the program gives before the model's final softmax.
    pub fn logit_outputs(&self) -> impl Iterator<Item = &str> {
        self.0.summary.logits.iter().map(String::as_str)
    }

    /// Writes `STEM.tdata`, `STEM.tprog` and `STEM.tmodel` for Tensil's drivers into a folder,
    /// which is made if need be. Returns the manifest's path.
    pub fn save(&self, folder: impl AsRef<Path>, stem: &str) -> Result<PathBuf> {
        let folder = folder.as_ref();
        if stem.is_empty() || stem.contains(std::path::is_separator) {
            return Err(Error::argument(format!("`{stem}` cannot begin a file's name")));
        }
        std::fs::create_dir_all(folder).map_err(|cause| Error::io(cause).in_file(folder))?;
        let mut path = PathBuf::new();
        for (name, bytes) in self.0.program.files(stem) {
            path = folder.join(name);
            let written = write_whole(&path, |file| file.write_all(&bytes));
            written.map_err(|cause| Error::io(cause).in_file(&path))?;
        }
        Ok(path)
    }

    /// For the tables of the `bayplan` program. It is not part of the API, and may change.
    #[doc(hidden)]
    pub fn internals(&self) -> &Compiled {
        &self.0
    }

    pub(crate) fn backend(&self) -> Box<dyn Backend> {
        Box::new(TcuBackend::new(self.0.clone()))
    }

    pub(crate) fn layer_errors(&self, inputs: &[TensorView<'_>]) -> Result<Vec<LayerAccuracy>> {
        let errors =
            self.0.batch(inputs).and_then(|(inputs, runs)| self.0.layer_errors(&inputs, runs));
        let errors = errors.map_err(Error::argument)?.into_iter().map(|layer| LayerAccuracy {
            node: layer.origin.to_string(),
            peak: layer.peak,
            max_error: layer.max_error,
            rms_error: layer.rms_error,
            saturations: layer.saturations,
        });
        Ok(errors.collect())
    }
}

/// How far one layer's result is from what `f32` gives, including what earlier layers passed on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerAccuracy {
    /// The model's node that the layer begins with.
    pub node: String,
    /// The largest size of an element in `f32`.
    pub peak: f64,
    /// The largest difference.
    pub max_error: f64,
    /// The root of the mean squared difference.
    pub rms_error: f64,
    /// How many of its sums and products left the range of the numbers.
    pub saturations: u64,
}

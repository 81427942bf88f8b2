//! The arguments that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bayplan::tcu::Architecture;
use bayplan::{Model, Options, Strategy, Target};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};

use crate::commands::devices;
use crate::input_shapes::InputShapes;

#[derive(Args)]
pub struct ModelArgument {
    /// An .onnx file, or hf:OWNER/REPO[/FILE] on the Hugging Face Hub
    model: PathBuf,
}

impl ModelArgument {
    /// The model's file, downloaded if need be.
    pub fn path(&self) -> Result<PathBuf> {
        match self.model.to_str().and_then(|model| model.strip_prefix("hf:")) {
            Some(name) => Ok(bayplan::download(name)?),
            None => Ok(self.model.clone()),
        }
    }

    /// As the user wrote it, but with no more of a path than tells one `model.onnx` from another.
    pub fn title(&self) -> String {
        let above = self.model.ancestors().nth(2).unwrap_or(Path::new(""));
        self.model.strip_prefix(above).unwrap_or(&self.model).display().to_string()
    }

    pub fn load(&self) -> Result<Model> {
        Ok(Model::load(self.path()?)?)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct CompileArguments {
    /// What runs the model: `cpu` (tuned kernels), `reference` (plain definitions, for checking),
    /// `gpu`, `gpu:ADAPTER` (a number or a part of a name from `bayplan devices`), or FILE.tarch (an emulator of that Tensil accelerator)
    #[arg(long, default_value = "cpu", value_parser = TargetName::parse)]
    target: TargetName,

    /// Threads that work on one run [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Where values are kept between layers
    #[arg(long, value_name = "NAME", default_value = "auto", ignore_case = true)]
    strategy: StrategyName,

    /// Round the weights of products and convolutions to f16
    #[arg(long)]
    half_weights: bool,

    /// `exact`, or `half` for 16-bit weights and, where the processor has them, bf16 dot products
    #[arg(long, value_name = "NAME", default_value = "exact")]
    precision: bayplan::Precision,

    /// Let a .tarch target clip constants, inputs and results that are beyond its numbers' range
    #[arg(long)]
    allow_clipping: bool,

    /// Fix free axes when compiling, as in `x [1, 3, 224, 224], mask [1]`
    #[arg(long, value_name = "SHAPES")]
    input_shapes: Option<InputShapes>,

    /// Refuse, before allocating, if the weights and one run need more than this, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,

    /// Refuse a run whose loops take more iterations than this [default: 100000000]
    #[arg(long, value_name = "N")]
    iteration_limit: Option<u64>,

    /// Keep packed weights, or a GPU's tuning and pipelines, in this folder [default: $BAYPLAN_CACHE]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,

    /// Drop what was used longest ago to keep the cache within this [default: 16GiB]
    #[arg(long, value_name = "SIZE")]
    cache_limit: Option<ByteSize>,
}

#[derive(Clone)]
enum TargetName {
    Cpu,
    Reference,
    /// With the adapter, if one is named.
    Gpu(Option<String>),
    Tcu(PathBuf),
}

impl TargetName {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match &*text.to_ascii_lowercase() {
            "cpu" => Ok(Self::Cpu),
            "reference" => Ok(Self::Reference),
            name if name.ends_with(".tarch") => Ok(Self::Tcu(text.into())),
            "gpu" => Ok(Self::Gpu(None)),
            name if name.starts_with("gpu:") => Ok(Self::Gpu(Some(text["gpu:".len()..].into()))),
            _ => Err("possible values: cpu, reference, gpu, gpu:ADAPTER, FILE.tarch"),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum StrategyName {
    /// Each layer reads and writes whole tensors in main memory
    LocalIsolated,
    /// Layers pass their values on through local memory, which on a CPU is the cache
    LocalVars,
    /// For the TCU: constants are loaded into local memory once
    LocalConsts,
    /// For the TCU: both
    LocalVarsAndConsts,
    /// The best that fits, for each chain of layers or each tensor
    Auto,
}

impl From<StrategyName> for Strategy {
    fn from(name: StrategyName) -> Self {
        match name {
            StrategyName::Auto => Self::Auto,
            StrategyName::LocalIsolated => Self::LocalIsolated,
            StrategyName::LocalVars => Self::LocalVars,
            StrategyName::LocalConsts => Self::LocalConsts,
            StrategyName::LocalVarsAndConsts => Self::LocalVarsAndConsts,
        }
    }
}

impl CompileArguments {
    pub fn plans_memory(&self) -> bool {
        !matches!(self.target, TargetName::Reference)
    }

    /// The `.tarch` file, if that is the target.
    pub fn architecture(&self) -> Option<&Path> {
        if let TargetName::Tcu(path) = &self.target { Some(path) } else { None }
    }

    pub fn options(&self, model: &Model) -> Result<Options> {
        let options = self.options_without_shapes()?;
        Ok(self.input_shapes.iter().fold(options, |options, shapes| shapes.apply(model, options)))
    }

    pub fn options_for_text(&self) -> Result<Options> {
        ensure!(
            self.input_shapes.is_none(),
            "generating needs free axes, so it takes no --input-shapes"
        );
        self.options_without_shapes()
    }

    fn options_without_shapes(&self) -> Result<Options> {
        let target = match &self.target {
            TargetName::Cpu => Target::Cpu,
            TargetName::Reference => Target::Reference,
            TargetName::Gpu(adapter) => devices::target(adapter.as_deref())?,
            TargetName::Tcu(path) => Target::Tcu(Architecture::load(path)?),
        };
        let mut options = Options::new().target(target).strategy(self.strategy.into());
        options = options.threads(self.threads.unwrap_or(0)).half_weights(self.half_weights);
        options = options.precision(self.precision).allow_clipping(self.allow_clipping);
        if let Some(size) = self.memory_limit {
            options = options.memory_limit(size.as_u64().try_into().unwrap_or(usize::MAX));
        }
        options = self.cache.iter().fold(options, Options::cache);
        options = self.cache_limit.iter().fold(options, |it, size| it.cache_limit(size.as_u64()));
        Ok(self.iteration_limit.into_iter().fold(options, Options::iteration_limit))
    }
}

//! The arguments that several commands share.

use std::path::PathBuf;

use anyhow::Result;
use bayplan::{Function, Model, Options, Strategy, Target};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};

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

    pub fn compile(&self, options: &CompileArguments) -> Result<Function> {
        Ok(Model::load(self.path()?)?.compile(&options.options())?)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct CompileArguments {
    /// What runs the model
    #[arg(long, default_value = "cpu", ignore_case = true)]
    target: TargetName,

    /// Threads that work on one run [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Where values are kept between layers
    #[arg(long, value_name = "NAME", default_value = "auto", ignore_case = true)]
    strategy: StrategyName,

    /// Refuse, before allocating, if the weights and one run need more than this, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,

    /// Refuse a run whose loops take more iterations than this [default: 100000000]
    #[arg(long, value_name = "N")]
    iteration_limit: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum TargetName {
    /// Tuned kernels in planned memory
    Cpu,
    /// Plain, slow definitions, for checking
    Reference,
}

#[derive(Clone, Copy, ValueEnum)]
enum StrategyName {
    /// Decides for each chain of layers
    Auto,
    /// Each layer reads and writes whole tensors in main memory
    LocalIsolated,
    /// Layers pass their values on through the cache wherever they can
    LocalVars,
}

impl CompileArguments {
    pub fn plans_memory(&self) -> bool {
        !matches!(self.target, TargetName::Reference)
    }

    pub fn options(&self) -> Options {
        let strategy = match self.strategy {
            StrategyName::Auto => Strategy::Auto,
            StrategyName::LocalIsolated => Strategy::LocalIsolated,
            StrategyName::LocalVars => Strategy::LocalVars,
        };
        let target = match self.target {
            TargetName::Cpu => Target::Cpu,
            TargetName::Reference => Target::Reference,
        };
        let mut options =
            Options::new().target(target).strategy(strategy).threads(self.threads.unwrap_or(0));
        if let Some(size) = self.memory_limit {
            options = options.memory_limit(size.as_u64().try_into().unwrap_or(usize::MAX));
        }
        self.iteration_limit.into_iter().fold(options, Options::iteration_limit)
    }
}

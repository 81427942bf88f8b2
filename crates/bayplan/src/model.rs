//! Loading and compiling.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use bayplan_cpu::{CpuBackend, Isa};
use bayplan_graph::cutting::Skeleton;
use bayplan_graph::{Graph, InputAxis, passes, text};
use bayplan_onnx::Declared;
use bayplan_plan::{ReferenceBackend, Signature, trace};
use bayplan_tensor::files::{FilesInUse, destination};

use crate::backends::TargetBackend;
use crate::function::{Carried, Interface};
#[cfg(feature = "tcu")]
use crate::tcu::{Architecture, Compiler, Emulated};
use crate::{
    Declaration, Error, ErrorKind, Function, Metadata, Options, Precision, Result, Target,
    memory_limit,
};

/// An ONNX model that has been read, but not compiled.
pub struct Model {
    pub(crate) onnx: bayplan_onnx::Model,
    path: Option<PathBuf>,
}

impl Model {
    /// Opens an `.onnx` file. External data is looked for beside it, and symbolic links must not
    /// lead out of its folder, or in a Hugging Face cache out of its repository.
    ///
    /// The files are mapped into memory, so they must not be changed or cut short while the `Model`
    /// lives. Deleting them, or renaming others over them, is safe. Where that cannot be promised,
    /// use [`from_bytes`](Self::from_bytes). A compiled [`Function`] does not depend on the files.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let onnx = trace::phase("load", || bayplan_onnx::Model::open(path))
            .map_err(|cause| Error::load(cause).in_file(path))?;
        Ok(Self { onnx, path: Some(destination(path)) })
    }

    /// Reads a model from the bytes of an `.onnx` file. Any external data must then be
    /// [given](Self::with_external_data) too.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let onnx = trace::phase("load", || bayplan_onnx::Model::from_bytes(bytes.into()));
        Ok(Self { onnx: onnx.map_err(Error::load)?, path: None })
    }

    /// Takes `bytes` in place of the file that the model calls `location`.
    #[must_use]
    pub fn with_external_data(
        mut self,
        location: impl Into<String>,
        bytes: impl Into<Vec<u8>>,
    ) -> Self {
        self.onnx.give_external_data(location.into(), bytes.into());
        self
    }

    /// The contents of the `.onnx` file.
    pub fn as_bytes(&self) -> &[u8] {
        self.onnx.as_bytes()
    }

    /// The location and the contents of each file of external data. With
    /// [`as_bytes`](Self::as_bytes), that is all that another machine needs.
    pub fn external_data(&self) -> Result<Vec<(&str, impl AsRef<[u8]>)>> {
        self.onnx.external_data().map_err(|cause| Error::new(ErrorKind::Io, cause))
    }

    /// The absolute paths of the `.onnx` file and then of its external data. A model that was made
    /// from bytes has none.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.path.iter().cloned().chain(self.onnx.external_paths()).collect()
    }

    /// The files from which a function is compiled, and which its outputs must not replace.
    #[cfg_attr(not(feature = "tcu"), expect(unused_variables))]
    pub(crate) fn sources(&self, options: &Options) -> FilesInUse {
        let mut sources = FilesInUse::default();
        self.paths().iter().for_each(|path| sources.protect("a file of the model", path));
        #[cfg(feature = "tcu")]
        if let Target::Tcu(Architecture { path: Some(path), .. }) = &options.target {
            sources.protect("the architecture", path);
        }
        sources
    }

    /// Compiles the model for every length of its free axes, and packs its weights.
    ///
    /// If that cannot be done, the error lists everything that stands in the way.
    pub fn compile(&self, options: &Options) -> Result<Function> {
        trace::phase("compile", || {
            let imported = self.import(options)?;
            let skeleton = Skeleton::of(&imported);
            let imported = keep_last_token(imported, options)?;
            let (graph, carried) = Carried::all(imported, options, prepare)?;
            let threads = options.thread_count()?;
            let signature = Signature::of(&graph);
            // The graph is consumed, so that a weight's last copy goes as soon as it is packed.
            let backend = match &options.target {
                Target::Cpu => {
                    let isa = Isa::from_environment().map_err(Error::argument)?;
                    let has_brain_dot = options.precision == Precision::Half && isa.has_brain_dot();
                    let graph = match options.rounds_weights() {
                        true => trace::phase("round_weights", || {
                            passes::round_weights(graph, has_brain_dot)
                        }),
                        false => graph,
                    };
                    let backend = CpuBackend::compile(graph, isa, threads);
                    TargetBackend::host(backend.with_banding(options.strategy.for_cpu()?))
                }
                Target::Reference => TargetBackend::host(ReferenceBackend::new(graph)),
                #[cfg(feature = "tcu")]
                Target::Tcu(architecture) => {
                    let compiler = Compiler::of_graph(self, &graph, architecture, options)?;
                    TargetBackend::Tcu(Box::new(Emulated::new(compiler, options)?))
                }
                #[cfg(feature = "gpu")]
                Target::Gpu(gpu) => TargetBackend::Gpu(gpu.compile(graph, options)?),
            };
            let interface = Interface { signature, skeleton, carried };
            Function::new(interface, backend, self.sources(options), options)
        })
    }

    /// Finds out whether the model would compile, without packing its weights.
    pub fn check(&self, options: &Options) -> Result<()> {
        options.thread_count()?;
        match options.target {
            Target::Cpu => options.strategy.for_cpu().and_then(|_| self.graph(options)).map(drop),
            Target::Reference => self.graph(options).map(drop),
            #[cfg(feature = "tcu")]
            Target::Tcu(_) => Compiler::new(self, options)?.compile(options.strategy).map(drop),
            #[cfg(feature = "gpu")]
            Target::Gpu(_) => {
                options.strategy.check_for_gpu().and_then(|()| self.graph(options)).map(drop)
            }
        }
    }

    /// The graph that would be compiled, as text for people. Its form may change in any release.
    pub fn graph_text(&self, options: &Options) -> Result<String> {
        Ok(self.graph(options)?.to_string())
    }

    /// The graph that would be compiled, in Graphviz's DOT language.
    pub fn graph_dot(&self, options: &Options) -> Result<String> {
        Ok(text::to_dot(&self.graph(options)?))
    }

    /// The inputs that a caller must give, as the file declares them.
    pub fn inputs(&self) -> Vec<Declaration> {
        self.onnx.inputs().into_iter().map(Declaration::new).collect()
    }

    /// The outputs, as the file declares them.
    pub fn outputs(&self) -> Vec<Declaration> {
        self.onnx.outputs().into_iter().map(Declaration::new).collect()
    }

    /// The version of ONNX's default operator set, unless the model uses only other domains.
    pub fn opset(&self) -> Option<i64> {
        self.onnx.opset()
    }

    /// What the file says about itself.
    pub fn metadata(&self) -> Metadata {
        self.onnx.metadata()
    }

    /// How many nodes the model has of each operator.
    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        self.onnx.operator_counts()
    }

    pub(crate) fn graph(&self, options: &Options) -> Result<Graph> {
        Ok(Carried::all(self.import(options)?, options, prepare)?.0)
    }

    fn import(&self, options: &Options) -> Result<Graph> {
        let declared: Vec<_> = self.onnx.outputs().into_iter().map(|output| output.name).collect();
        let mut outputs = options.outputs.clone().unwrap_or_else(|| declared.clone());
        let carried = declared.into_iter().filter(|name| Carried::is_asked_for(name, options));
        let missing: Vec<_> = carried.filter(|name| !outputs.contains(name)).collect();
        outputs.extend(missing);
        let inputs = self.narrowed_inputs(options)?;
        trace::phase("import", || self.onnx.import_part(inputs, outputs)).map_err(Error::compile)
    }

    fn narrowed_inputs(&self, options: &Options) -> Result<Vec<Declared>> {
        let mut inputs = self.onnx.inputs();
        for &(ref name, axis, len) in &options.input_lengths {
            let fault = |cause: String| Error::argument(format!("input `{name}` {cause}"));
            let input = inputs.iter_mut().find(|input| input.name == *name);
            let shape = &mut input.ok_or_else(|| fault("is not one of the model's".into()))?.shape;
            match shape.as_mut().and_then(|shape| shape.get_mut(axis)) {
                None => return Err(fault(format!("has no axis {axis}"))),
                Some(&mut InputAxis::Fixed(own)) if own != len => {
                    return Err(fault(format!("has the length {own} on axis {axis}, not {len}")));
                }
                Some(own) => *own = InputAxis::Fixed(len),
            }
        }
        Ok(inputs)
    }
}

fn keep_last_token(graph: Graph, options: &Options) -> Result<Graph> {
    let is_asked_for = |(name, _): &(String, _)| Some(name) == options.last_token_output.as_ref();
    let Some(position) = graph.outputs().iter().position(is_asked_for) else { return Ok(graph) };
    let (name, value) = &graph.outputs()[position];
    let fault = |cause: &dyn fmt::Display| Error::new(ErrorKind::Compile, cause);
    if graph.ty(*value).rank() != 3 {
        let ty = graph.ty(*value);
        return Err(fault(&format!("output `{name}` is {ty}: expected [batch, tokens, words]")));
    }
    passes::keep_last_token(graph, position, 1).map_err(|cause| fault(&cause))
}

/// Runs the target's passes.
fn prepare(graph: Graph, options: &Options) -> Result<Graph> {
    Ok(match options.target {
        Target::Reference => passes::leave_unoptimized(graph),
        #[cfg(feature = "tcu")]
        Target::Tcu(_) => bayplan_tcu::compiler::prepare(graph),
        _ => {
            memory_limit::check_before_folding(&graph, &options.budget())?;
            let skipped =
                if matches!(options.target, Target::Cpu) { &[] } else { passes::CPU_ONLY };
            passes::optimize_with(graph, &|name, pass, graph| {
                if skipped.contains(&name) { graph } else { trace::phase(name, || pass(graph)) }
            })
        }
    })
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

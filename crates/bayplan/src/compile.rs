//! From a model to one compiled graph.

use std::collections::HashSet;
use std::fmt;

use bayplan_cpu::{CpuBackend, Isa, Reuse};
use bayplan_graph::cutting::Skeleton;
use bayplan_graph::{Graph, InputAxis, passes};
use bayplan_onnx::{Declared, Evidence, Form, Imported, Refusal, Request};
use bayplan_plan::{ReferenceBackend, Signature, trace};
use bayplan_tensor::files::FilesInUse;
use bayplan_tensor::shape::MAX_RANK;

use crate::backends::TargetBackend;
use crate::cache::ModelCache;
use crate::function::{Carried, Compiled, Interface, Key};
#[cfg(feature = "tcu")]
use crate::tcu::{Architecture, Compiler, Emulated};
use crate::{Error, ErrorKind, Model, Options, Precision, Result, Target, memory_limit};

/// The inputs and outputs that options make of a model's own.
pub(crate) struct Ends {
    /// Those that a run may leave out come last.
    pub inputs: Vec<Declared>,
    pub overridable: usize,
    pub outputs: Vec<String>,
}

impl Ends {
    pub fn of(model: &Model, options: &Options) -> Result<Self> {
        let declared: Vec<_> = model.onnx.outputs().into_iter().map(|output| output.name).collect();
        let mut outputs = options.outputs.clone().unwrap_or_else(|| declared.clone());
        outputs.extend(declared.into_iter().filter(|name| Carried::is_asked_for(name, options)));
        let mut seen = HashSet::new();
        outputs.retain(|name| seen.insert(name.clone()));

        let mut inputs = narrowed_inputs(model, options)?;
        let mut overridable = model.onnx.overridable_inputs();
        overridable.retain(|input| input.ty.is_ok() && options.allows_variants());
        let count = overridable.len();
        inputs.append(&mut overridable);
        Ok(Self { inputs, overridable: count, outputs })
    }

    /// For the declared inputs, and all outputs.
    pub fn first_key(&self) -> Key {
        let required = self.inputs.len() - self.overridable;
        let forms = self
            .inputs
            .iter()
            .enumerate()
            .map(|(at, it)| Form::declared(it).filter(|_| at < required));
        Key { inputs: forms.collect(), outputs: (0..self.outputs.len()).collect() }
    }

    pub fn import(
        &self,
        model: &Model,
        key: &Key,
        evidence: Evidence,
    ) -> Result<Imported, Refusal> {
        let required = self.inputs.len() - self.overridable;
        let inputs = self.inputs.iter().cloned().zip(key.inputs.iter().cloned()).enumerate();
        let request = Request {
            inputs: inputs
                .filter(|(at, (_, form))| *at < required || form.is_some())
                .map(|it| it.1)
                .collect(),
            outputs: key.outputs.iter().map(|&position| self.outputs[position].clone()).collect(),
            evidence,
        };
        trace::phase("import", || model.onnx.import_for(&request))
    }
}

fn narrowed_inputs(model: &Model, options: &Options) -> Result<Vec<Declared>> {
    let mut inputs = model.onnx.inputs();
    let fault = |name: &str, cause: String| Error::argument(format!("input `{name}` {cause}"));
    let position = |inputs: &[Declared], name: &str| {
        let found = inputs.iter().position(|input| input.name == name);
        found.ok_or_else(|| fault(name, "is not one of the model's".into()))
    };
    for &(ref name, rank) in &options.input_ranks {
        let at = position(&inputs, name)?;
        let own = inputs[at]
            .shape
            .get_or_insert_with(|| vec![InputAxis::Free(None); rank.min(MAX_RANK + 1)])
            .len();
        if own != rank {
            return Err(fault(name, format!("cannot have {rank} axes")));
        }
    }
    for &(ref name, axis, len) in &options.input_lengths {
        let at = position(&inputs, name)?;
        match inputs[at].shape.as_mut().and_then(|shape| shape.get_mut(axis)) {
            None => return Err(fault(name, format!("has no axis {axis}"))),
            Some(&mut InputAxis::Fixed(own)) if own != len => {
                return Err(fault(name, format!("has the length {own} on axis {axis}, not {len}")));
            }
            Some(own) => *own = InputAxis::Fixed(len),
        }
    }
    Ok(inputs)
}

impl Model {
    /// The graph for the declared inputs, after the target's passes.
    pub(crate) fn graph(&self, options: &Options) -> Result<Graph> {
        let ends = Ends::of(self, options)?;
        let imported =
            ends.import(self, &ends.first_key(), Evidence::default()).map_err(Error::refused)?;
        optimize(imported.graph, options)
    }

    pub(crate) fn build(
        &self,
        key: Key,
        imported: Imported,
        options: &Options,
    ) -> Result<Compiled> {
        let Imported { graph, outputs, guesses, .. } = imported;
        let cache = options.open_cache()?.filter(|_| matches!(options.target, Target::Cpu));
        let cache = cache.map(|cache| ModelCache::open(cache, &self.onnx));
        #[cfg(feature = "gpu")]
        let has_half_products = bayplan_gpu::has_half_products(&graph);
        let skeleton = Skeleton::of(&graph);
        let (graph, carried) = Carried::all(keep_last_token(graph, options)?, options, prepare)?;
        let (threads, signature) = (options.thread_count()?, Signature::of(&graph));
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
                let store = cache.clone().map(|it| it as _);
                let reuse = Reuse { shared: self.source.packed.clone(), store };
                let backend = CpuBackend::reusing(graph, isa, threads, reuse);
                TargetBackend::host(backend.with_banding(options.strategy.for_cpu()?))
            }
            Target::Reference => TargetBackend::host(ReferenceBackend::new(graph)),
            #[cfg(feature = "tcu")]
            Target::Tcu(architecture) => {
                let compiler = Compiler::of_graph(self, &graph, architecture, options)?;
                TargetBackend::Tcu(Box::new(Emulated::new(compiler, options)?))
            }
            #[cfg(feature = "gpu")]
            Target::Gpu(gpu) => {
                TargetBackend::Gpu(gpu.compile(graph, options, has_half_products)?)
            }
        };
        let forms = outputs.into_iter().map(|(_, form)| form).collect();
        let interface = Interface { key, forms, guesses, signature, skeleton, carried };
        let compiled = Compiled::new(interface, backend, self.sources(options), options)?;
        cache.inspect(|cache| cache.keep_facts());
        Ok(compiled)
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

pub(crate) fn optimize(graph: Graph, options: &Options) -> Result<Graph> {
    Ok(Carried::all(graph, options, prepare)?.0)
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

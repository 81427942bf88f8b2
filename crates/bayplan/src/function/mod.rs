//! Compiled functions, and the contexts in which they run.

mod carried;
mod compiled;
mod context;
mod device_rows;
mod free_axes;
mod held;
mod kept_output;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod on_gpu;
#[cfg(feature = "gpu")]
mod resident;
mod run;
mod shapes;
mod state;
#[cfg(feature = "tcu")]
mod tcu;
mod tensors;
mod values;
mod variants;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bayplan_onnx::{Declared, Evidence, Form};

pub(crate) use self::carried::Carried;
#[cfg(feature = "text")]
pub(crate) use self::carried::{BEST_COUNT, BEST_OUTPUTS};
pub(crate) use self::compiled::{Compiled, Interface};
pub use self::context::Context;
pub(crate) use self::variants::Key;
use self::variants::Variants;
use crate::binding::Ports;
use crate::compile::Ends;
use crate::{Error, Model, Options, Result, Target, TensorInfo, ValueType};

/// A compiled model. It never changes, is cheap to clone, and can be shared by any number of
/// threads.
///
/// Where only a run can tell a rank, it compiles a *variant* when that is first seen.
#[derive(Clone)]
pub struct Function(Arc<Family>);

/// A function's compiled graphs, and what they have in common.
struct Family {
    /// The graph for the declared inputs, or why there is none before a run.
    first: Result<Arc<Compiled>>,
    inputs: Ports,
    outputs: Ports,
    variants: Variants,
}

impl Function {
    pub(crate) fn compile(model: &Model, options: &Options) -> Result<Self> {
        Self::built_by(model, options, |key, imported| model.build(key, imported, options))
    }

    /// `build` makes the first graph.
    pub(crate) fn built_by(
        model: &Model,
        options: &Options,
        build: impl FnOnce(Key, bayplan_onnx::Imported) -> Result<Compiled>,
    ) -> Result<Self> {
        let ends = Ends::of(model, options)?;
        let (key, mut expects_variants) = (ends.first_key(), ends.overridable > 0);
        let first = match ends.import(model, &key, Evidence::default()) {
            Ok(imported) => {
                expects_variants |= imported.has_alternatives;
                Ok(Arc::new(build(key, imported)?))
            }
            Err(refusal) if refusal.awaits_run && options.allows_variants() => {
                options.check_for_target()?;
                Err(Error::refused(refusal))
            }
            Err(refusal) => return Err(Error::refused(refusal)),
        };

        let (inputs, outputs) = match &first {
            Ok(first) => first.ports(&ends, &model.onnx.outputs()),
            Err(_) => {
                let declared = model.onnx.outputs();
                let output = |name: &String| {
                    let own = declared.iter().find(|it| it.name == *name);
                    own.map_or_else(|| TensorInfo::unknown(name), TensorInfo::declared)
                };
                (
                    ends.inputs.iter().map(TensorInfo::declared).collect(),
                    ends.outputs.iter().map(output).collect(),
                )
            }
        };
        let carried = first.iter().flat_map(|first| &first.carried);
        let has_optionals = inputs.iter().any(TensorInfo::is_optional);
        if !options.allows_variants() && !first.as_ref().is_ok_and(|it| it.has_only_tensors()) {
            return Err(Error::argument(
                "a function that carries state, or is for the TCU, can only take and give tensors of numbers",
            ));
        }
        Ok(Self(Arc::new(Family {
            inputs: Ports::new("input", inputs, carried.clone().map(|it| it.input))
                .overriding(ends.overridable),
            outputs: Ports::new("output", outputs, carried.map(|it| it.output)),
            variants: Variants::new(
                model,
                ends,
                options,
                first.as_ref().ok().filter(|_| !expects_variants && !has_optionals),
            ),
            first,
        })))
    }

    /// What runs it.
    pub fn target(&self) -> &Target {
        &self.0.variants.options.target
    }

    /// What a run must be given, in the model's order. It may leave out an optional input.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs.visible
    }

    /// The initializers that the model lists as inputs too. A run may give others in their place.
    pub fn overridable_inputs(&self) -> &[TensorInfo] {
        self.0.inputs.overridable()
    }

    /// What a run gives, in the model's order. The types are worked out, not taken from the file,
    /// unless they depend on the run. A variant may give other ranks.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs.visible
    }

    /// The inputs that each context [carries](Options::carry) from one run into the next.
    pub fn carried_inputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        let carried = self.0.first.as_ref().map_or(&[][..], |first| &first.carried);
        carried.iter().map(|carried| &self.0.inputs.infos[carried.input])
    }

    /// The graph for the declared inputs.
    pub(crate) fn first(&self) -> Result<&Arc<Compiled>> {
        self.0.first.as_ref().map_err(Error::clone)
    }
}

impl Compiled {
    /// Whether each input and output is a tensor of numbers.
    pub fn has_only_tensors(&self) -> bool {
        self.key.inputs.iter().flatten().chain(&self.forms).all(|it| matches!(it, Form::Tensor(..)))
    }

    /// The inputs and outputs as a caller sees them.
    fn ports(&self, ends: &Ends, declared: &[Declared]) -> (Vec<TensorInfo>, Vec<TensorInfo>) {
        let types = declared.iter().filter_map(|it| Some((it.name.as_str(), it.ty.as_ref().ok()?)));
        let optionals: HashMap<_, _> =
            types.filter(|it| matches!(it.1, ValueType::Optional(_))).collect();
        let mut position = 0;
        let outputs = ends.outputs.iter().zip(&self.forms).map(|(name, form)| {
            let first = self.outputs.infos.get(position).filter(|_| form.has_shape());
            position += form.tensor_count();
            let ty =
                optionals.get(name.as_str()).map_or_else(|| form.value_type(), |&it| it.clone());
            first.cloned().unwrap_or_else(|| TensorInfo::unknown(name)).with_type(ty)
        });
        let mut outputs: Vec<_> = outputs.collect();
        // Those that compiling has added to the model's own.
        outputs.extend(self.outputs.infos.iter().skip(position).cloned());
        (ends.inputs.iter().map(TensorInfo::declared).collect(), outputs)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

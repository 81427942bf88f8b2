//! One graph of a function, compiled for its target. It knows only tensors.

use std::collections::BTreeMap;

use bayplan_graph::cutting::Skeleton;
use bayplan_graph::size::SizeValues;
use bayplan_onnx::{Form, Site};
use bayplan_plan::{Budget, Port, Signature};
use bayplan_tensor::files::FilesInUse;
use bayplan_tensor::shape::{Dims, byte_len};

use super::held::Held;
use super::on_gpu::Device;
use super::{Carried, Key};
use crate::backends::TargetBackend;
use crate::binding::Ports;
use crate::life_cycle::ReadyBackend;
use crate::{Error, Options, Result, TensorInfo, memory_limit};

/// What is kept of a graph.
pub(crate) struct Interface {
    pub key: Key,
    pub forms: Vec<Form>,
    pub guesses: BTreeMap<Site, i64>,
    pub signature: Signature,
    pub skeleton: Skeleton,
    pub carried: Vec<Carried>,
}

pub(crate) struct Compiled {
    pub key: Key,
    /// For each output of the key.
    pub forms: Vec<Form>,
    pub guesses: BTreeMap<Site, i64>,
    pub signature: Signature,
    #[cfg_attr(not(feature = "queue"), expect(dead_code, reason = "only runs in parts read it"))]
    pub skeleton: Skeleton,
    pub carried: Vec<Carried>,
    pub inputs: Ports,
    pub outputs: Ports,
    pub backend: ReadyBackend,
    pub device: Option<Device>,
    /// The files that it was compiled from.
    #[cfg_attr(not(feature = "queue"), expect(dead_code, reason = "only runs in parts read it"))]
    pub sources: FilesInUse,
    /// What each context starts with.
    pub budget: Budget,
}

impl Compiled {
    pub fn new(
        Interface { key, forms, guesses, signature, skeleton, carried }: Interface,
        backend: TargetBackend,
        sources: FilesInUse,
        options: &Options,
    ) -> Result<Self> {
        let budget = Budget { bytes_held: backend.constants_bytes(), ..options.budget() };
        memory_limit::check_before_setup(&signature, &*backend, &budget)?;
        let infos =
            |ports: &[Port]| ports.iter().map(|it| TensorInfo::new(it, &signature.sizes)).collect();
        Ok(Self {
            inputs: Ports::new(
                "input",
                infos(&signature.inputs),
                carried.iter().map(|it| it.input),
            ),
            outputs: Ports::new(
                "output",
                infos(&signature.outputs),
                carried.iter().map(|it| it.output),
            ),
            key,
            forms,
            guesses,
            signature,
            skeleton,
            carried,
            backend: ReadyBackend::set_up(backend).map_err(Error::run)?,
            device: Device::of(options),
            sources,
            budget,
        })
    }

    /// In the model's order. The carried inputs have those of a first run.
    pub fn shapes_for<S: AsRef<[usize]>>(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, S)>,
    ) -> Result<Vec<Dims>> {
        let (mut slots, mut shapes) = (Vec::new(), Vec::new());
        self.inputs.arrange(input_shapes, &mut slots)?;
        self.gather_shapes(&slots, S::as_ref, &self.new_state(), &mut shapes)?;
        Ok(shapes)
    }

    pub fn sizes_for(&self, shapes: &[Dims]) -> Result<SizeValues> {
        for (position, (info, shape)) in self.inputs.infos.iter().zip(shapes).enumerate() {
            byte_len(info.element_type(), shape)?;
            self.inputs.check_shape(position, shape)?;
        }
        let mut sizes = SizeValues::default();
        self.evaluate_sizes(shapes, &mut sizes)?;
        Ok(sizes)
    }

    pub fn output_shape(&self, position: usize, sizes: &SizeValues) -> Result<Dims> {
        let Port { name, ty, is_late } = &self.signature.outputs[position];
        if *is_late {
            return Err(Error::argument(format!(
                "the shape of output `{name}` depends on data, so only a run can tell it"
            )));
        }
        let shape = sizes.dims(&ty.shape);
        byte_len(ty.element, &shape)?;
        Ok(shape)
    }

    pub(super) fn gather_shapes<T>(
        &self,
        slots: &[Option<T>],
        shape_of: impl Fn(&T) -> &[usize],
        state: &[Held],
        shapes: &mut Vec<Dims>,
    ) -> Result<()> {
        self.inputs.require_all(slots)?;
        shapes.resize(slots.len(), Dims::new());
        for (position, slot) in slots.iter().enumerate() {
            if let Some(shape) = slot.as_ref().map(&shape_of) {
                self.inputs.check_shape(position, shape)?;
                shapes[position] = shape.iter().copied().collect();
            }
        }
        self.add_state_shapes(state, shapes);
        state
            .iter()
            .try_for_each(|it| self.inputs.check_shape(it.carried.input, &shapes[it.carried.input]))
    }

    pub(super) fn evaluate_sizes(&self, shapes: &[Dims], sizes: &mut SizeValues) -> Result<()> {
        let outcome = self.signature.evaluate(|position| &shapes[position], sizes);
        outcome
            .map_err(|cause| Error::argument(cause).for_guess(self.signature.wrong_guess(0, sizes)))
    }
}

//! The kernels that a function's nodes have on the GPU, with their pipelines and weights.

use std::collections::HashMap;

use bayplan_graph::{Graph, Op, ValueId};
use bayplan_plan::KernelId;
use bayplan_plan::device::DeviceKernel;
use bayplan_tensor::shape::element_bytes;

use crate::kernel::{Kernel, Launcher, Selector};
use crate::shader::{Binding, Recipe, Shader, ShaderBuilder};
use crate::weights::Weights;

/// A node's kernel, with what each of its shaders binds.
pub(crate) struct Computation {
    pub description: String,
    pub launcher: Launcher,
    /// For each shader, its pipeline's position and its bindings.
    pub shaders: Vec<(usize, Vec<Resource>)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource {
    /// The buffer at this position among the uploaded weights.
    Weights(usize),
    /// The value at this position among those that the kernel reads.
    Operand(usize),
    Result,
    Scratch,
}

#[derive(Default)]
pub(crate) struct Computations {
    /// By their [`KernelId`]s.
    pub all: Vec<Computation>,
    /// What they read, until it is uploaded.
    pub weights: Weights,
    /// One for each pipeline, until those are built.
    pub recipes: Vec<Recipe>,
    /// The position of each of `recipes`.
    pub pipelines: HashMap<Recipe, usize>,
}

impl Computations {
    pub fn add(&mut self, graph: &Graph, kernel: Kernel) -> DeviceKernel {
        let (mut shaders, mut reads) = (Vec::new(), Vec::new());
        for shader in kernel.shaders {
            let resources = shader.bindings.into_iter().map(|binding| match binding {
                Binding::Result => Resource::Result,
                Binding::Scratch => Resource::Scratch,
                Binding::Operand(operand) => match graph.as_constant(operand.value) {
                    Some(constant) => Resource::Weights(self.weights.place(constant, operand)),
                    None => {
                        let known = reads.iter().position(|&read| read == operand.value);
                        reads.extend(known.is_none().then_some(operand.value));
                        Resource::Operand(known.unwrap_or(reads.len() - 1))
                    }
                },
            });
            let resources = resources.collect();
            let pipeline = *self.pipelines.entry(shader.recipe).or_insert_with_key(|recipe| {
                self.recipes.push(recipe.clone());
                self.recipes.len() - 1
            });
            shaders.push((pipeline, resources));
        }
        let Kernel { description, launcher, .. } = kernel;
        self.all.push(Computation { description, launcher, shaders });
        DeviceKernel { id: KernelId(self.all.len() - 1), reads }
    }
}

/// Whether the GPU has a kernel for the node, and can bind what is known of its tensors.
pub(crate) fn can_run(selector: &Selector<'_>, value: ValueId) -> bool {
    let (graph, abilities) = (selector.graph, &selector.settings.abilities);
    let fits = |value: &ValueId| {
        let ty = graph.ty(*value);
        let least = ty.shape.iter().map(|len| len.fixed().unwrap_or(1)).product::<usize>();
        // A constant may be narrower on the device, so it is measured as it is bound.
        graph.as_constant(*value).is_some()
            || least * element_bytes(ty.element) <= abilities.binding_bytes
    };
    let can_bind = |shader: &Shader| {
        shader.bindings.len() <= abilities.storage_bindings
            && shader.bindings.iter().all(|binding| match binding {
                Binding::Operand(it) => {
                    Weights::bytes_of(graph, it) <= Some(abilities.binding_bytes)
                }
                _ => true,
            })
    };
    let is_possible = match graph.producer(value) {
        Some((Op::Reshape(_), _)) => ShaderBuilder::can_read(graph.ty(value).element),
        _ => selector.select(value).is_some_and(|kernel| kernel.shaders.iter().all(can_bind)),
    };
    is_possible && graph.node(value).operands().iter().chain([&value]).all(fits)
}

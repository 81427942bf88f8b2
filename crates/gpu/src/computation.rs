//! The kernels that a function's nodes have on the GPU, with their pipelines and weights.

use std::collections::HashMap;

use bayplan_graph::Graph;
use bayplan_plan::KernelId;
use bayplan_plan::device::DeviceKernel;

use crate::kernel::{Kernel, Launcher};
use crate::shader::{Binding, Coverage, Recipe};
use crate::weights::Weights;

/// A node's kernel, with what each of its shaders binds.
pub(crate) struct Computation {
    pub description: String,
    pub launcher: Launcher,
    /// For each shader, its pipeline's position and its bindings.
    pub shaders: Vec<(usize, Vec<Resource>)>,
    /// For each shader.
    pub coverages: Vec<Coverage>,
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
        let (mut shaders, mut coverages, mut reads) = (Vec::new(), Vec::new(), Vec::new());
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
            coverages.push(shader.coverage);
        }
        let Kernel { description, launcher, .. } = kernel;
        self.all.push(Computation { description, launcher, shaders, coverages });
        DeviceKernel { id: KernelId(self.all.len() - 1), reads }
    }
}

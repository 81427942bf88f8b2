//! The GPU's part in the life cycle.

use std::fmt;
use std::mem::take;
use std::sync::Arc;

use bayplan_graph::backend::{Backend, MemoryReport, Runner};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, RunError, trace};

use crate::execute::Executor;
use crate::layout::Layout;
use crate::program::{Lowered, Program, lower};
use crate::report::report;
use crate::shader::{Pipeline, Recipe};
use crate::weights::Weights;
use crate::{Abilities, Gpu, Settings};

pub struct GpuBackend {
    gpu: Gpu,
    abilities: Abilities,
    program: Arc<Program>,
    parts: Vec<Box<dyn Backend>>,
    /// How many of them have had `setup_runs`.
    parts_set_up: usize,
    weights: Weights,
    recipes: Vec<Recipe>,
    constants_bytes: usize,
    ready: Option<Arc<Resources>>,
}

/// What `setup_runs` makes on the device.
pub(crate) struct Resources {
    pub gpu: Gpu,
    pub abilities: Abilities,
    pub program: Arc<Program>,
    pub weights: Vec<wgpu::Buffer>,
    pub pipelines: Vec<Arc<Pipeline>>,
}

impl GpuBackend {
    /// `on_host` compiles the parts that the GPU cannot run.
    pub fn compile(
        graph: Graph,
        gpu: &Gpu,
        settings: &Settings,
        on_host: impl FnMut(Graph) -> Box<dyn Backend>,
    ) -> Result<Self, RunError> {
        let Lowered { program, parts, weights, recipes } =
            trace::phase("lower", || lower(&graph, settings))?;
        let parts: Vec<_> = parts.into_iter().map(on_host).collect();
        let host_bytes: usize = parts.iter().map(|part| part.constants_bytes()).sum();
        Ok(Self {
            gpu: gpu.clone(),
            abilities: settings.abilities,
            program: Arc::new(program),
            parts,
            parts_set_up: 0,
            constants_bytes: weights.total_bytes() + host_bytes,
            weights,
            recipes,
            ready: None,
        })
    }
}

impl Backend for GpuBackend {
    fn constants_bytes(&self) -> usize {
        self.constants_bytes
    }

    fn setup_runs(&mut self) -> Result<(), RunError> {
        for part in &mut self.parts {
            self.parts_set_up += 1;
            part.setup_runs()?;
        }
        let (gpu, recipes) = (self.gpu.clone(), take(&mut self.recipes));
        let pipelines = trace::phase("build pipelines", || gpu.pipelines().get(&gpu, &recipes))?;
        let weights = trace::phase("upload weights", || take(&mut self.weights).upload(&gpu))?;
        let (abilities, program) = (self.abilities, self.program.clone());
        self.ready = Some(Arc::new(Resources { gpu, abilities, program, weights, pipelines }));
        Ok(())
    }

    fn runner(&self) -> Box<dyn Runner> {
        let resources = self.ready.clone().expect("the life cycle begins with `setup_runs`");
        Box::new(Executor::new(resources, self.parts.iter().map(|part| part.runner()).collect()))
    }

    fn tear_down_runs(&mut self) {
        self.ready = None;
        self.parts[..take(&mut self.parts_set_up)]
            .iter_mut()
            .for_each(|part| part.tear_down_runs());
        // wgpu frees memory only when it next looks at the device. A lost one holds none.
        let _ = self.gpu.finish();
    }

    fn plan(&self, sizes: &SizeValues) -> Result<Option<MemoryReport>, RunError> {
        let layout = Layout::new(&self.program, &self.gpu, &self.abilities, sizes)?;
        report((&self.program, &self.parts), &layout, sizes, self.constants_bytes).map(Some)
    }
}

impl fmt::Debug for GpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuBackend({})", self.gpu.adapter())
    }
}

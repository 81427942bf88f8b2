//! The CPU's part in the life cycle.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bayplan_graph::backend::{Backend, Call, MemoryReport, Runner};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, RunError};
use bayplan_kernels::{Cpu, Isa, Threads};
use bayplan_memory::{Block, Planner};

use crate::constants::Constants;
use crate::execute::Executor;
use crate::layout::{Layout, LayoutCache};
use crate::program::Program;

pub struct CpuBackend {
    program: Arc<Program>,
    threads: NonZeroUsize,
    isa: Isa,
    /// The constants as the graph has them, until they are packed.
    unpacked: Constants,
    constants_bytes: usize,
    ready: Option<Arc<Resources>>,
}

/// What `setup_runs` takes from the system.
pub(crate) struct Resources {
    pub cpu: Cpu,
    pub constants: Block,
}

impl CpuBackend {
    pub fn compile(graph: Graph, isa: Isa, threads: NonZeroUsize) -> Self {
        let (program, unpacked) = Program::lower(&graph, isa);
        let constants_bytes = unpacked.total_bytes();
        Self { program: Arc::new(program), threads, isa, unpacked, constants_bytes, ready: None }
    }

    fn resources(&self) -> &Arc<Resources> {
        self.ready.as_ref().expect("the life cycle begins with `setup_runs`")
    }
}

impl Backend for CpuBackend {
    fn setup_runs(&mut self) -> Result<(), RunError> {
        let threads = Threads::new(self.threads).map_err(|cause| {
            RunError::resources(format!("could not start {} threads: {cause}", self.threads))
        })?;
        let cpu = Cpu { isa: self.isa, threads };
        let constants =
            std::mem::take(&mut self.unpacked).pack(&cpu).map_err(RunError::resources)?;
        self.ready = Some(Arc::new(Resources { cpu, constants }));
        Ok(())
    }

    fn runner(&self) -> Box<dyn Runner> {
        Box::new(CpuRunner {
            program: self.program.clone(),
            resources: self.resources().clone(),
            layouts: LayoutCache::default(),
            executor: Executor::default(),
        })
    }

    fn tear_down_runs(&mut self) {
        self.ready = None;
    }

    fn plan(&self, sizes: &SizeValues) -> Result<Option<MemoryReport>, RunError> {
        let mut layout = Layout::default();
        layout.compute(&self.program, &self.resources().cpu, sizes, &mut Planner::default())?;
        Ok(Some(layout.report(&self.program, sizes, self.constants_bytes)))
    }
}

impl fmt::Debug for CpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CpuBackend({:?}, {} threads)", self.isa, self.threads)
    }
}

struct CpuRunner {
    program: Arc<Program>,
    resources: Arc<Resources>,
    layouts: LayoutCache,
    executor: Executor,
}

impl Runner for CpuRunner {
    fn before_run(&mut self, call: &Call<'_, '_, '_>) -> Result<(), RunError> {
        self.layouts.select(&self.program, &self.resources.cpu, call.sizes)?;
        let bytes = self.layouts.selected().plan.arena_bytes;
        self.executor.arena.reserve(bytes).map_err(RunError::resources)
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.executor.run(&self.program, &self.resources, self.layouts.selected(), call)
    }

    /// The outputs were written where the caller wants them, so there is nothing to bring back.
    fn after_run(&mut self, _: &mut Call<'_, '_, '_>, _: bool) -> Result<(), RunError> {
        Ok(())
    }
}

//! The back end that runs every step on the CPU.

use std::num::NonZeroUsize;

use bayplan_graph::Graph;
use bayplan_graph::size::SizeValues;
use bayplan_kernels::Isa;
use bayplan_plan::backend::{Backend, Runner};
use bayplan_plan::report::MemoryReport;
use bayplan_plan::{Banding, NoDevice, Planned, RunError};

use crate::{CpuHost, Reuse};

#[derive(Debug)]
pub struct CpuBackend(Planned<NoDevice>);

impl CpuBackend {
    pub fn compile(graph: Graph, isa: Isa, threads: NonZeroUsize) -> Self {
        Self::reusing(graph, isa, threads, Reuse::default())
    }

    pub fn reusing(graph: Graph, isa: Isa, threads: NonZeroUsize, reuse: Reuse) -> Self {
        Self(Planned::compile(&graph, Box::new(CpuHost::new(isa, threads).reusing(reuse)), None))
    }

    pub fn with_banding(self, banding: Banding) -> Self {
        Self(self.0.with_banding(banding))
    }
}

impl Backend for CpuBackend {
    fn constants_bytes(&self) -> usize {
        self.0.constants_bytes()
    }

    fn packing_peak(&self) -> usize {
        self.0.packing_peak()
    }

    fn setup_runs(&mut self) -> Result<(), RunError> {
        self.0.setup_runs()
    }

    fn runner(&self) -> Box<dyn Runner> {
        self.0.runner()
    }

    fn tear_down_runs(&mut self) {
        self.0.tear_down_runs();
    }

    fn plan(&self, sizes: &SizeValues) -> Result<Option<MemoryReport>, RunError> {
        self.0.plan(sizes)
    }
}

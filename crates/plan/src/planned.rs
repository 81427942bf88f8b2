//! The back end that runs a program on a host, and on a device if there is one.

use std::fmt;
use std::sync::Arc;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Origin};

use crate::backend::{Backend, Call, Runner};
use crate::execute::{Executor, Residents, WorkingMemory};
use crate::layout::Layout;
use crate::machine::Machine;
use crate::program::{Compiler, Program};
use crate::report::MemoryReport;
use crate::{Banding, Device, Host, RunError, trace};

/// A graph as steps in planned memory.
pub struct Planned<D> {
    shared: Arc<Shared<D>>,
    constants_bytes: usize,
    fallbacks: Vec<Origin>,
}

/// What a back end and its runners share.
pub(crate) struct Shared<D> {
    pub machine: Machine<D>,
    pub program: Program,
}

impl<D: Device> Planned<D> {
    /// Gives `device` the nodes that it can run and that are worth the copies, and `host` the rest.
    pub fn compile(graph: &Graph, mut host: Box<dyn Host>, mut device: Option<D>) -> Self {
        let mut compiler = Compiler::new(&mut *host, device.as_mut());
        let program = trace::phase("lower", || compiler.lower(graph, 0));
        let fallbacks = compiler.fallbacks;
        let constants_bytes =
            host.constants_bytes() + device.as_ref().map_or(0, D::constants_bytes);
        let machine = Machine { host, device, banding: Banding::WHERE_UNCACHED };
        Self { shared: Arc::new(Shared { machine, program }), constants_bytes, fallbacks }
    }

    /// Sets when the host's steps run in bands.
    pub fn with_banding(mut self, banding: Banding) -> Self {
        self.machine_mut().banding = banding;
        self
    }

    /// The nodes that the device leaves to the host. A branch or a loop stands for its bodies.
    pub fn fallbacks(&self) -> &[Origin] {
        &self.fallbacks
    }

    /// As [`Backend::runner`], with the type that can also leave tensors on the device.
    pub fn planned_runner(&self) -> PlannedRunner<D> {
        PlannedRunner { memory: WorkingMemory::new(), shared: self.shared.clone() }
    }

    fn machine_mut(&mut self) -> &mut Machine<D> {
        let shared = Arc::get_mut(&mut self.shared);
        &mut shared.expect("runners live only between setting up and tearing down").machine
    }
}

impl<D: Device> Backend for Planned<D> {
    fn constants_bytes(&self) -> usize {
        self.constants_bytes
    }

    fn packing_peak(&self) -> usize {
        self.shared.machine.host.packing_peak()
    }

    fn setup_runs(&mut self) -> Result<(), RunError> {
        let Machine { host, device, .. } = self.machine_mut();
        host.start_threads()?;
        host.pack_constants()?;
        device.as_mut().map_or(Ok(()), D::set_up)
    }

    fn is_on_device(&self, output: usize) -> bool {
        let program = &self.shared.program;
        !program.outputs_on_host[output] && program.late_outputs[output].is_none()
    }

    fn runner(&self) -> Box<dyn Runner> {
        Box::new(self.planned_runner())
    }

    fn tear_down_runs(&mut self) {
        let Machine { host, device, .. } = self.machine_mut();
        host.free_constants();
        device.iter_mut().for_each(D::tear_down);
    }

    fn plan(&self, sizes: &SizeValues) -> Result<Option<MemoryReport>, RunError> {
        let Shared { machine, program } = &*self.shared;
        Layout::report(program, machine, sizes, self.constants_bytes).map(Some)
    }
}

/// One caller's working memory for a [`Planned`] back end.
pub struct PlannedRunner<D: Device> {
    pub(crate) memory: WorkingMemory<D>,
    pub(crate) shared: Arc<Shared<D>>,
}

impl<D: Device> PlannedRunner<D> {
    pub(crate) fn executor<'a>(
        &'a mut self,
        residents: Option<Residents<'a, D>>,
    ) -> Executor<'a, D> {
        Executor::new(&self.shared.machine, &self.shared.program, &mut self.memory, residents)
    }
}

impl<D: Device> Runner for PlannedRunner<D> {
    fn before_run(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.executor(None).before_run(call)
    }

    fn execute(&mut self, call: &mut Call<'_, '_, '_>) -> Result<(), RunError> {
        self.executor(None).execute(call)
    }

    fn after_run(&mut self, call: &mut Call<'_, '_, '_>, succeeded: bool) -> Result<(), RunError> {
        self.executor(None).after_run(call, succeeded)
    }

    fn late_output(&self, position: usize) -> &[u8] {
        self.memory.late_output(&self.shared.program, position)
    }
}

impl<D> fmt::Debug for Planned<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Planned({} steps)", self.shared.program.steps.len())
    }
}

impl<D: Device> fmt::Debug for PlannedRunner<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlannedRunner").finish_non_exhaustive()
    }
}

//! The kernels, constants and threads that the CPU supplies to a plan.

use std::fmt;
use std::mem::take;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use bayplan_graph::ops::Reshape;
use bayplan_graph::{Constant, Graph, Invalid, Op, TensorType, ValueId};
use bayplan_kernels::{Cpu, Isa, Threads, watch_helpers};
use bayplan_memory::Block;
use bayplan_plan::host::{HostKernel, Operands, PlacedConstant};
use bayplan_plan::trace::{self, HelperTime};
use bayplan_plan::views::Readers;
use bayplan_plan::{Grain, Host, KernelId, RunError, Shapes};
use bayplan_tensor::{ElementType, TensorViewMut};

use crate::constants::{Constants, Reuse};
use crate::kernel::{self, Inputs, Kernel, packed_table};
use crate::packing::Packing;

pub struct CpuHost {
    isa: Isa,
    threads: NonZeroUsize,
    /// Set once the threads are started.
    cpu: OnceLock<Cpu>,
    /// By their [`KernelId`]s.
    kernels: Vec<Box<dyn Kernel>>,
    /// The constants as the graph has them, until they are packed.
    unpacked: Constants,
    packed: Vec<Arc<Block>>,
}

impl CpuHost {
    /// `threads` is the most that one step uses.
    pub fn new(isa: Isa, threads: NonZeroUsize) -> Self {
        let (unpacked, packed) = Default::default();
        Self { isa, threads, cpu: OnceLock::new(), kernels: Vec::new(), unpacked, packed }
    }

    /// Reads what other graphs of the model have packed, and offers them the rest.
    pub fn reusing(self, reuse: Reuse) -> Self {
        Self { unpacked: Constants::reusing(reuse, self.isa), ..self }
    }

    fn cpu(&self) -> &Cpu {
        self.cpu.get().expect("`start_threads` comes first")
    }

    fn add(&mut self, kernel: Box<dyn Kernel>) -> KernelId {
        self.kernels.push(kernel);
        KernelId(self.kernels.len() - 1)
    }
}

impl Host for CpuHost {
    fn reads(&self, graph: &Graph, readers: &Readers, value: ValueId) -> Vec<ValueId> {
        kernel::reads(graph, readers, value)
    }

    fn select(&mut self, graph: &Graph, readers: &Readers, nodes: &[ValueId]) -> Vec<HostKernel> {
        let weights = packed_table::Weights::of(graph);
        let select = |&value: &ValueId| {
            let (op, operands) = graph.producer(value).expect("only operators have kernels");
            let fused = weights
                .select(graph, value)
                .or_else(|| kernel::select_through(graph, readers, value));
            let (kernel, reads) = fused.unwrap_or_else(|| {
                let kernel = kernel::select(graph, self.isa, op, operands, graph.ty(value));
                (kernel, kernel::reads(graph, readers, value))
            });
            HostKernel { id: self.add(kernel), reads }
        };
        nodes.iter().map(select).collect()
    }

    fn select_copy(&mut self, graph: &Graph, value: ValueId) -> KernelId {
        let ty = graph.ty(value);
        let copy = Op::Reshape(Reshape { shape: ty.shape.clone() });
        self.add(kernel::select(graph, self.isa, &copy, &[value], ty))
    }

    fn place(&mut self, constant: &Constant, reader: Option<(KernelId, usize)>) -> PlacedConstant {
        let packing = reader.map_or(Packing::Plain, |(id, at)| self.kernels[id.0].packing(at));
        let (block, bytes) = self.unpacked.place(constant, packing, self.isa);
        let packed_type = (packing != Packing::Plain)
            .then(|| TensorType::fixed(ElementType::F32, &[bytes.len() / size_of::<f32>()]));
        PlacedConstant { block, bytes, packed_type }
    }

    fn can_overwrite(&self, kernel: KernelId, operand: usize) -> bool {
        self.kernels[kernel.0].can_overwrite(operand)
    }

    fn grain(&self, kernel: KernelId) -> Option<Grain> {
        self.kernels[kernel.0].grain()
    }

    fn describe(&self, kernel: KernelId) -> String {
        self.kernels[kernel.0].describe()
    }

    fn constants_bytes(&self) -> usize {
        self.unpacked.total_bytes()
    }

    fn packing_peak(&self) -> usize {
        self.unpacked.packing_peak()
    }

    fn start_threads(&self) -> Result<usize, RunError> {
        if self.cpu.get().is_none() {
            let threads = Threads::new(self.threads).map_err(|cause| {
                RunError::resources(format!("could not start {} threads: {cause}", self.threads))
            })?;
            self.cpu.get_or_init(|| Cpu { isa: self.isa, threads });
        }
        Ok(self.cpu().threads.count())
    }

    fn scratch_bytes(&self, kernel: KernelId, shapes: Shapes<'_>) -> usize {
        self.kernels[kernel.0].scratch_bytes(self.cpu(), shapes)
    }

    fn pack_constants(&mut self) -> Result<(), RunError> {
        let unpacked = take(&mut self.unpacked);
        let packed = shared_phase("pack", || unpacked.pack(self.cpu()));
        self.packed = packed.map_err(RunError::resources)?;
        Ok(())
    }

    fn constants(&self) -> &[Arc<Block>] {
        &self.packed
    }

    fn run(
        &self,
        kernel: KernelId,
        Operands { shapes, views, in_output }: Operands<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let inputs = Inputs { cpu: self.cpu(), shapes, views, in_output };
        self.kernels[kernel.0].run(&inputs, scratch, result)
    }

    fn watch_helpers(&self, work: &mut dyn FnMut()) -> Vec<HelperTime> {
        watch_helpers(work).1
    }

    fn free_constants(&mut self) {
        self.packed.clear();
    }
}

/// Times a phase on this thread, and on the helpers that share its work.
fn shared_phase<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    if !trace::is_on() {
        return work();
    }
    let (outcome, helpers) = trace::phase(name, || watch_helpers(work));
    trace::note_phase(name, &helpers);
    outcome
}

impl fmt::Debug for CpuHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CpuHost({:?}, {} threads)", self.isa, self.threads)
    }
}

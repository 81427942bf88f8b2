//! What the processor that runs the program supplies: kernels, and storage for their constants.

use std::ops::Range;
use std::sync::Arc;

use bayplan_graph::{Constant, Graph, Invalid, TensorType, ValueId};
use bayplan_memory::Block;
use bayplan_tensor::{TensorView, TensorViewMut};

use crate::trace::HelperTime;
use crate::views::Readers;
use crate::{Grain, KernelId, RunError, Shapes};

/// Kernels that work in the host's memory. There is one for every operator and element type.
///
/// The methods are in the order of their first use: lowering, laying out, and running.
pub trait Host: Send + Sync {
    /// The values that a kernel for `value` needs. They are the node's operands, unless the kernel
    /// reads through views.
    fn reads(&self, graph: &Graph, readers: &Readers, value: ValueId) -> Vec<ValueId>;

    /// A kernel for each of `nodes`.
    fn select(&mut self, graph: &Graph, readers: &Readers, nodes: &[ValueId]) -> Vec<HostKernel>;

    /// A kernel that copies its operand.
    fn select_copy(&mut self, graph: &Graph, value: ValueId) -> KernelId;

    /// Reserves a part of [`constants`](Self::constants). `reader` is a kernel and the position of
    /// its operand. Without one, the constant is stored as it is.
    fn place(&mut self, constant: &Constant, reader: Option<(KernelId, usize)>) -> PlacedConstant;

    /// Whether the result may take the place of this operand, if they have the same size.
    fn can_overwrite(&self, kernel: KernelId, operand: usize) -> bool;

    /// For a product or a pool, what it asks of bands, if it can run in them.
    fn grain(&self, kernel: KernelId) -> Option<Grain>;

    /// The kernel's kind and what is fused into it, for people.
    fn describe(&self, kernel: KernelId) -> String;

    fn constants_bytes(&self) -> usize;

    /// The most memory that packing takes, if that is more than the packed constants, or else 0.
    fn packing_peak(&self) -> usize;

    /// Starts the threads unless they are running, and returns how many share a step. It is called
    /// before any of the methods below.
    fn start_threads(&self) -> Result<usize, RunError>;

    fn scratch_bytes(&self, kernel: KernelId, shapes: Shapes<'_>) -> usize;

    fn pack_constants(&mut self) -> Result<(), RunError>;

    /// The block that [`pack_constants`](Self::pack_constants) filled, and those of other graphs that
    /// it shares.
    fn constants(&self) -> &[Arc<Block>];

    /// Sets all of `result`, which is not empty.
    fn run(
        &self,
        kernel: KernelId,
        operands: Operands<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid>;

    /// Calls `work`, and returns when other threads worked for it.
    fn watch_helpers(&self, work: &mut dyn FnMut()) -> Vec<HelperTime>;

    fn free_constants(&mut self);
}

#[derive(Debug)]
pub struct HostKernel {
    pub id: KernelId,
    /// Its operands. They are what [`Host::reads`] gives, but that one constant may stand in for
    /// another.
    pub reads: Vec<ValueId>,
}

#[derive(Debug)]
pub struct PlacedConstant {
    /// Its part of [`Host::constants`].
    pub block: usize,
    pub bytes: Range<usize>,
    /// The type under which the kernel gets those bytes, if they are packed.
    pub packed_type: Option<TensorType>,
}

/// What one call of a kernel reads.
#[derive(Debug)]
pub struct Operands<'a> {
    pub shapes: Shapes<'a>,
    pub views: &'a [TensorView<'a>],
    /// The operand that is in the result's memory. Its view is empty.
    pub in_output: Option<usize>,
}

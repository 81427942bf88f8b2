//! What an accelerator with memory of its own supplies: kernels, storage and copies.

use std::ops::Range;
use std::time::Instant;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Origin, ValueId};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{ElementType, Tensor, TensorView};

use crate::views::DeviceGraph;
use crate::{KernelId, RunError};

/// Copies move whole words of this many bytes, so each begins at a multiple of it.
pub const COPY_ALIGNMENT: usize = 4;

/// An accelerator that runs batches of work in order, while the host goes on.
///
/// Its kernels cannot fail, and only an append works in place, in a tensor that the caller keeps. The
/// methods are in the order of their first use: lowering, laying out, and running.
pub trait Device: Send + Sync + Sized + 'static {
    /// A kernel's call for one set of sizes.
    type Launch: PartialEq + Send + Sync;
    /// The launches of one submission, bound to their buffers in an arena.
    type Commands: Send + Sync;
    /// Memory that kernels read and write.
    type Arena: Send + Sync;
    /// Memory through which downloads reach the host.
    type Readback: Send + Sync;
    /// A tensor that outlives a run.
    type Tensor: Send + Sync;
    /// A submission that can be waited for.
    type Fence: Send + Sync;

    /// Whether there is a kernel for the node that can take what is known of its tensors. For a
    /// reshape, which needs no kernel, whether other kernels could read it.
    fn can_run(&self, graph: &Graph, value: ValueId) -> bool;

    /// Whether the kernel of such a node, whose result is `f32`, may store that as `f16`.
    fn can_store_halves(&self, graph: &Graph, value: ValueId) -> bool;

    /// The most bytes of a tensor that a kernel sees at one time. It takes a larger one in parts.
    fn binding_bytes(&self) -> usize;

    /// A kernel for a node that it [can run](Self::can_run). The device stores the constants that
    /// the kernel reads. The kernel may read through views, element-wise nodes and norms.
    fn select(&mut self, graph: DeviceGraph<'_>, value: ValueId) -> DeviceKernel;

    fn constants_bytes(&self) -> usize;

    /// The kernel's kind and what is fused into it, and what `launch` chose, for people.
    fn describe(&self, kernel: KernelId, launch: Option<&Self::Launch>) -> String;

    /// What a buffer of `bytes` takes in the arena.
    fn padded(&self, bytes: usize) -> usize;

    /// Fails if no kernel can take a tensor of so many elements. `subject` names the tensor.
    fn check_tensor(&self, elements: usize, subject: &dyn Fn() -> String) -> Result<(), RunError>;

    fn check_arena(&self, bytes: usize) -> Result<(), RunError>;

    /// The call of a kernel whose result is not empty, and the bytes of scratch that it needs.
    fn prepare(
        &self,
        kernel: KernelId,
        origin: &Origin,
        sizes: &SizeValues,
    ) -> Result<(Self::Launch, usize), RunError>;

    /// Compiles the kernels, and uploads their constants.
    fn set_up(&mut self) -> Result<(), RunError>;

    /// A new arena, which begins with the given number of bytes of `old`.
    fn new_arena(
        &self,
        bytes: usize,
        old: Option<(&Self::Arena, usize)>,
    ) -> Result<Self::Arena, RunError>;

    fn new_readback(&self, bytes: usize) -> Result<Self::Readback, RunError>;

    /// A tensor for a submission to fill.
    fn new_tensor(&self, element: ElementType, shape: Dims) -> Result<Self::Tensor, RunError>;

    fn upload(&self, view: TensorView<'_>) -> Result<Self::Tensor, RunError>;

    /// Waits for the submission that fills `tensor`, and copies it to the host.
    fn download(&self, tensor: &Self::Tensor) -> Result<Tensor, RunError>;

    /// `old` are the same submission's commands from an earlier run in this arena, to be updated if
    /// only the launches' lengths differ.
    fn bind(
        &self,
        arena: &Self::Arena,
        launches: &[PlacedLaunch<'_, Self>],
        old: Option<Self::Commands>,
    ) -> Result<Self::Commands, RunError>;

    /// Starts the work. If the trace is on and the device has a clock, it also waits, and returns
    /// the time of each launch.
    fn submit(
        &self,
        submission: Submission<'_, Self>,
    ) -> Result<(Self::Fence, Vec<Range<Instant>>), RunError>;

    fn wait(&self, fence: Self::Fence) -> Result<(), RunError>;

    /// Waits for `fence`, and lends the bytes of `readback` to `read`.
    fn read_back(
        &self,
        readback: &Self::Readback,
        fence: Self::Fence,
        read: &mut dyn FnMut(&[u8]),
    ) -> Result<(), RunError>;

    /// Frees what [`set_up`](Self::set_up) took.
    fn tear_down(&mut self);
}

#[derive(Debug)]
pub struct DeviceKernel {
    pub id: KernelId,
    /// The values that it reads, other than constants.
    pub reads: Vec<ValueId>,
}

/// A launch, and the memory that it works on.
#[expect(missing_debug_implementations, reason = "a device's types need not have it")]
pub struct PlacedLaunch<'a, D: Device> {
    pub kernel: KernelId,
    pub launch: &'a D::Launch,
    /// Whether it may differ from the launch that was bound last.
    pub is_new: bool,
    /// In the order of [`DeviceKernel::reads`].
    pub operands: Vec<DevicePlace<'a, D>>,
    pub result: DevicePlace<'a, D>,
    /// In the arena.
    pub scratch: Range<usize>,
}

#[expect(missing_debug_implementations, reason = "a device's types need not have it")]
pub enum DevicePlace<'a, D: Device> {
    Arena(Range<usize>),
    /// From the start of a tensor, which may have room for more.
    Cache(&'a D::Tensor),
}

/// Uploads, then launches, then downloads.
#[expect(missing_debug_implementations, reason = "a device's types need not have it")]
pub struct Submission<'a, D: Device> {
    pub arena: &'a D::Arena,
    /// Each with its bytes of the arena.
    pub uploads: Vec<(CopySource<'a, D>, Range<usize>)>,
    pub commands: &'a mut D::Commands,
    /// Each with the number of its bytes.
    pub downloads: Vec<(DevicePlace<'a, D>, usize, CopyTarget<'a, D>)>,
}

#[expect(missing_debug_implementations, reason = "a device's types need not have it")]
pub enum CopySource<'a, D: Device> {
    Host(&'a [u8]),
    Tensor(&'a D::Tensor),
}

#[expect(missing_debug_implementations, reason = "a device's types need not have it")]
pub enum CopyTarget<'a, D: Device> {
    /// With the offset at which the copy begins.
    Readback(&'a D::Readback, usize),
    Tensor(&'a D::Tensor),
}

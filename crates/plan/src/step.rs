//! One step of a program: what it does, and where its operands and its result are.

use std::ops::Range;

use bayplan_graph::ops::ReadSizes;
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Origin, Size, TensorType};
use bayplan_memory::BufferId;
use bayplan_tensor::shape::{byte_len, element_bytes};

use crate::RunError;
use crate::flops::MultiplyAdds;
use crate::footprint::Bandable;
use crate::indices::IndexCheck;

/// The number that a host or a device gives to a kernel that it has selected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelId(pub usize);

/// Where a value's bytes are.
#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// The caller's input at this position.
    Input(usize),
    /// The caller's output at this position.
    Output(usize),
    /// These bytes of one of the host's blocks of constants.
    Constant(usize, Range<usize>),
    HostArena(BufferId),
    DeviceArena(BufferId),
    /// The tensor on the device in which the caller keeps the output at this position.
    DeviceCache(usize),
}

/// A value as one step sees it. A reshape has the place of its source and a type of its own.
#[derive(Clone, Debug)]
pub(crate) struct TensorRef {
    pub place: Place,
    pub ty: TensorType,
    /// The step that writes it to that place.
    pub writer: Option<usize>,
}

impl TensorRef {
    #[inline]
    pub fn element_bytes(&self) -> usize {
        element_bytes(self.ty.element)
    }

    #[inline]
    pub fn host_buffer(&self) -> Option<BufferId> {
        if let Place::HostArena(buffer) = self.place { Some(buffer) } else { None }
    }

    pub fn device_buffer(&self) -> Option<BufferId> {
        if let Place::DeviceArena(buffer) = self.place { Some(buffer) } else { None }
    }

    /// The element type and shape, for people.
    pub fn describe(&self, sizes: &SizeValues) -> String {
        format!("{}{:?}", self.ty.element, &sizes.dims(&self.ty.shape)[..])
    }
}

pub(crate) enum Action {
    /// Calls one of the host's kernels.
    Kernel(KernelId),
    /// Reads sizes from its operand, which ends a stage.
    ReadSizes(ReadSizes),
    /// Runs the program's branch or loop at this position.
    Control(usize),
    /// Fetches this result of the branch or loop that ran last.
    ResultOf(usize),
    /// Copies its operand from the host to the device.
    Upload,
    /// Calls one of the device's kernels.
    Launch(DeviceCall),
    /// Copies its operand from the device to the host.
    Download,
}

pub(crate) struct DeviceCall {
    pub kernel: KernelId,
    /// In the device's arena.
    pub scratch: BufferId,
    /// The host's copy of the kernel's indices, which it checks first.
    pub indices: Option<(TensorRef, IndexCheck)>,
    /// All the free sizes that the launch can depend on, in a program that has caches.
    pub size_reads: Option<Vec<Size>>,
}

pub(crate) struct Step {
    pub action: Action,
    pub operands: Vec<TensorRef>,
    pub result: TensorRef,
    /// In the host's arena.
    pub scratch: BufferId,
    pub origin: Origin,
    pub multiply_adds: MultiplyAdds,
    pub bandable: Option<Bandable>,
}

impl Step {
    #[inline]
    pub fn host_kernel(&self) -> Option<KernelId> {
        if let Action::Kernel(kernel) = self.action { Some(kernel) } else { None }
    }

    /// Whether the step is part of a submission to the device.
    #[inline]
    pub fn is_submitted(&self) -> bool {
        matches!(self.action, Action::Upload | Action::Launch(_) | Action::Download)
    }

    /// The size of the result. Fails if that, or an operand's, overflows.
    #[inline]
    pub fn result_bytes(&self, sizes: &SizeValues) -> Result<usize, RunError> {
        let mut bytes = 0;
        // Operands too, since a view of an empty tensor can have any other lengths.
        for tensor in self.operands.iter().chain([&self.result]) {
            bytes = byte_len(tensor.ty.element, &sizes.dims(&tensor.ty.shape))
                .map_err(|cause| RunError::node(&self.origin, cause))?;
        }
        Ok(bytes)
    }

    /// What tells the step from all others in a trace.
    pub fn identity(&self) -> (&Origin, usize) {
        (&self.origin, std::ptr::from_ref(self).addr())
    }
}

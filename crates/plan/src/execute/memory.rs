//! The memory that one caller keeps between runs.

use bayplan_memory::Block;
use bayplan_tensor::TensorView;

use crate::control::ControlMemory;
use crate::layout::{LayoutCache, Needs};
use crate::program::Program;
use crate::{Budget, Device, RunError};

/// The memory for the programs at one depth of nesting, of which only one runs at a time.
pub(crate) struct WorkingMemory<D: Device> {
    pub(super) host_arena: Block,
    pub(super) device: DeviceMemory<D>,
    /// By the programs' numbers.
    pub(super) layouts: Vec<LayoutCache<D>>,
    pub(super) control: ControlMemory,
    /// The memory for the next depth.
    pub(super) bodies: Option<Box<Self>>,
    /// Always empty. It is kept for its allocation.
    pub(super) views: Vec<TensorView<'static>>,
}

pub(super) struct DeviceMemory<D: Device> {
    /// The arena, and its size.
    pub arena: Option<(D::Arena, usize)>,
    /// The readback buffer, and its size.
    pub readback: Option<(D::Readback, usize)>,
    /// The size of the readback buffer that the present stage needs, if it downloads to the host.
    readback_needed: usize,
    /// The last submission, if nothing has waited for it.
    pub in_flight: Option<D::Fence>,
    /// The outputs whose caches the last run has appended to.
    pub written_caches: Vec<usize>,
}

impl<D: Device> WorkingMemory<D> {
    pub fn new() -> Self {
        Self {
            host_arena: Block::default(),
            device: DeviceMemory {
                arena: None,
                readback: None,
                readback_needed: 0,
                in_flight: None,
                written_caches: Vec::new(),
            },
            layouts: Vec::new(),
            control: ControlMemory::default(),
            bodies: None,
            views: Vec::new(),
        }
    }

    /// The bytes of a late output of `program`, which has just run.
    pub fn late_output(&self, program: &Program, position: usize) -> &[u8] {
        let buffer = program.late_outputs[position].expect("the output is late");
        &self.host_arena[self.layouts[program.number].selected().host.bytes(buffer)]
    }

    /// The outputs whose caches on the device the last run has appended to.
    pub fn written_caches(&self) -> &[usize] {
        &self.device.written_caches
    }

    /// Makes the arenas as large as a stage needs. After stage 0 they keep their contents.
    pub(super) fn grow(
        &mut self,
        stage: usize,
        needs: Needs,
        device: Option<&D>,
        budget: &mut Budget,
    ) -> Result<(), RunError> {
        let arena = &mut self.host_arena;
        if needs.host_arena > arena.len() {
            if stage == 0 {
                // Nothing is live yet, so the old arena and the new need not be held together.
                budget.give_back(std::mem::take(arena).len());
            }
            let extra = needs.host_arena - arena.len();
            budget.spend(extra, || arena.grow(needs.host_arena).map_err(RunError::resources))?;
        }

        let Some(device) = device else { return Ok(()) };
        self.device.readback_needed = needs.readback;
        let arena = &mut self.device.arena;
        if needs.device_arena > size(arena) {
            self.layouts.iter_mut().for_each(LayoutCache::unbind);
            if stage == 0 {
                budget.give_back(size(&arena.take()));
            }
            let old = arena.as_ref().map(|(arena, bytes)| (arena, *bytes));
            let extra = needs.device_arena - size(arena);
            let new = budget.spend(extra, || device.new_arena(needs.device_arena, old))?;
            *arena = Some((new, needs.device_arena));
        }
        Ok(())
    }
}

impl<D: Device> DeviceMemory<D> {
    /// Makes the readback buffer as large as the present stage needs.
    pub fn grow_readback(&mut self, device: &D, budget: &mut Budget) -> Result<(), RunError> {
        let bytes = self.readback_needed;
        if self.readback.is_none() || bytes > size(&self.readback) {
            budget.give_back(size(&self.readback.take()));
            self.readback = Some((budget.spend(bytes, || device.new_readback(bytes))?, bytes));
        }
        Ok(())
    }
}

fn size<T>(allocation: &Option<(T, usize)>) -> usize {
    allocation.as_ref().map_or(0, |(_, bytes)| *bytes)
}

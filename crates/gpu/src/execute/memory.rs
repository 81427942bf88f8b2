//! What one context keeps on the device between runs.

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Budget, RunError, trace};

use super::bound::Bound;
use crate::backend::Resources;
use crate::layout::Layout;
use crate::readback::Readback;

/// How many sets of input shapes a context remembers.
const CACHED_LAYOUTS: usize = 16;

#[derive(Default)]
pub(super) struct DeviceMemory {
    /// Each with the bytes that the budget counts for it.
    arena: Option<(wgpu::Buffer, usize)>,
    readback: Option<(Readback, usize)>,
    /// The most recently used is last.
    layouts: Vec<Bound>,
    /// The kernels of the turn that begins at this step, encoded for the selected layout.
    pub encoded: Option<(usize, wgpu::CommandBuffer)>,
    /// The last submission, if nothing has waited for it.
    pub under_way: Option<wgpu::SubmissionIndex>,
}

impl DeviceMemory {
    /// Finds or makes the layout for `sizes`, and grows the arena for it.
    pub fn select(
        &mut self,
        resources: &Resources,
        sizes: &SizeValues,
        budget: &mut Budget,
    ) -> Result<(), RunError> {
        let known = self.layouts.iter().rposition(|known| known.symbols == sizes.symbols());
        if known.is_none_or(|position| position + 1 < self.layouts.len()) {
            self.encoded = None;
        }
        if let Some(position) = known {
            self.layouts[position..].rotate_left(1);
            return Ok(());
        }
        let Resources { gpu, abilities, program, .. } = resources;
        let layout = trace::phase("place buffers", || Layout::new(program, gpu, abilities, sizes))?;
        let bytes = layout.plan.arena_bytes;
        if self.arena.as_ref().is_none_or(|(_, held)| *held < bytes) {
            // The old arena is freed first, and bind groups and work under way would keep it alive.
            self.layouts.clear();
            budget.give_back(self.arena.take().map_or(0, |(_, held)| held));
            gpu.finish()?;
            self.arena = Some((budget.spend(bytes, || Ok(gpu.storage(bytes)?))?, bytes));
        }
        let bound = Bound::new(resources, self.arena(), layout, sizes.symbols())?;
        self.layouts.drain(..self.layouts.len().saturating_sub(CACHED_LAYOUTS - 1));
        self.layouts.push(bound);
        Ok(())
    }

    /// Makes the buffer that is read back large enough for the selected layout.
    pub fn grow_readback(
        &mut self,
        resources: &Resources,
        budget: &mut Budget,
    ) -> Result<(), RunError> {
        let bytes = self.selected().layout.readback_bytes;
        if self.readback.as_ref().is_none_or(|(_, held)| *held < bytes) {
            budget.give_back(self.readback.take().map_or(0, |(_, held)| held));
            self.readback =
                Some((budget.spend(bytes, || Ok(Readback::new(&resources.gpu, bytes)?))?, bytes));
        }
        Ok(())
    }

    pub fn selected(&self) -> &Bound {
        self.layouts.last().expect("`before_run` selects one")
    }

    pub fn note_run(&mut self) {
        self.layouts.last_mut().into_iter().for_each(|bound| bound.has_run = true);
    }

    pub fn arena(&self) -> &wgpu::Buffer {
        &self.arena.as_ref().expect("`before_run` makes it").0
    }

    pub fn readback(&self) -> &Readback {
        &self.readback.as_ref().expect("a turn that downloads makes it").0
    }
}

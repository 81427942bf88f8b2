//! The layouts that one caller used last for one program.

use bayplan_graph::size::SizeValues;

use super::{Layout, Needs, Planners};
use crate::machine::Machine;
use crate::program::Program;
use crate::{Device, RunError};

/// How many sets of input shapes a context remembers.
const CACHED_LAYOUTS: usize = 16;

pub(crate) struct LayoutCache<D: Device> {
    /// The most recently used is last.
    layouts: Vec<Layout<D>>,
    planners: Planners,
}

impl<D: Device> LayoutCache<D> {
    pub fn new() -> Self {
        Self { layouts: Vec::new(), planners: Planners::default() }
    }

    /// As [`Layout::lay_out`]. Stage 0 selects the layout, which keeps the later stages of its last
    /// run.
    pub fn lay_out(
        &mut self,
        stage: usize,
        program: &Program,
        machine: &Machine<D>,
        sizes: &SizeValues,
    ) -> Result<Needs, RunError> {
        if stage == 0 {
            match self.layouts.iter().rposition(|known| known.is_done(0, sizes)) {
                Some(index) => self.layouts[index..].rotate_left(1),
                // A cache's lengths do not come again, and most of the last layout still holds.
                None if !program.device_caches.is_empty() && !self.layouts.is_empty() => {}
                // The oldest one's lists are reused, so a stream of new shapes stops allocating
                // too.
                None if self.layouts.len() == CACHED_LAYOUTS => self.layouts.rotate_left(1),
                None => self.layouts.push(Layout::new()),
            }
        }
        let layout = self.layouts.last_mut().expect("stage 0 comes first");
        layout.lay_out(stage, program, machine, sizes, &mut self.planners)
    }

    #[inline]
    pub fn selected(&self) -> &Layout<D> {
        self.layouts.last().expect("stage 0 comes first")
    }

    pub fn selected_mut(&mut self) -> &mut Layout<D> {
        self.layouts.last_mut().expect("stage 0 comes first")
    }

    /// Drops the commands that are bound to the device's arena, and so keep it alive.
    pub fn unbind(&mut self) {
        self.layouts.iter_mut().for_each(|layout| layout.device.commands.fill_with(|| None));
    }
}

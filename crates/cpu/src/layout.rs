//! Where a program's buffers are in the arena, for one set of input shapes.

use std::ops::Range;

use bayplan_graph::RunError;
use bayplan_graph::backend::{MemoryReport, StepReport};
use bayplan_graph::size::SizeValues;
use bayplan_kernels::Cpu;
use bayplan_memory::{BufferId, Plan, Planner};
use bayplan_tensor::shape::byte_len;

use crate::kernel::Shapes;
use crate::program::Program;

/// How many sets of input shapes a context remembers.
const CACHED_LAYOUTS: usize = 16;

#[derive(Default)]
pub(crate) struct Layout {
    /// The lengths of the free axes that this is for.
    symbols: Vec<usize>,
    buffer_bytes: Vec<usize>,
    pub plan: Plan,
}

impl Layout {
    pub fn compute(
        &mut self,
        program: &Program,
        cpu: &Cpu,
        sizes: &SizeValues,
        planner: &mut Planner,
    ) -> Result<(), RunError> {
        sizes.symbols().clone_into(&mut self.symbols);
        self.buffer_bytes.resize(program.schedule.buffer_count(), 0);
        for step in &program.steps {
            let mut bytes = 0;
            // Operands too, since a view of nothing can have any other lengths.
            for slot in step.operands.iter().chain([&step.result]) {
                bytes = byte_len(slot.ty.element, &sizes.dims(&slot.ty.shape))
                    .map_err(|cause| RunError::node(&step.origin, cause))?;
            }
            if let Some(buffer) = step.result.buffer() {
                self.buffer_bytes[buffer.0] = bytes;
            }
            let scratch = || step.kernel.scratch_bytes(cpu, Shapes::of(step, sizes));
            self.buffer_bytes[step.scratch.0] = if bytes == 0 { 0 } else { scratch() };
        }
        planner.plan(&program.schedule, &self.buffer_bytes, &mut self.plan);
        debug_assert_eq!(
            bayplan_memory::check(&program.schedule, &self.buffer_bytes, &self.plan),
            Ok(())
        );
        Ok(())
    }

    pub fn bytes(&self, buffer: BufferId) -> Range<usize> {
        let start = self.plan.offsets[buffer.0];
        start..start + self.buffer_bytes[buffer.0]
    }

    pub fn report(
        &self,
        program: &Program,
        sizes: &SizeValues,
        constants_bytes: usize,
    ) -> MemoryReport {
        let steps = program.steps.iter().enumerate().map(|(index, step)| StepReport {
            origin: step.origin.clone(),
            kernel: step.kernel.describe(),
            result: format!(
                "{}{:?}",
                step.result.ty.element,
                &sizes.dims(&step.result.ty.shape)[..]
            ),
            offset: step.result.buffer().map(|buffer| self.bytes(buffer).start),
            in_place: self.plan.overwrites[index].is_some(),
            scratch_bytes: self.bytes(step.scratch).len(),
            live_bytes: self.plan.live_bytes[index],
        });
        MemoryReport {
            constants_bytes,
            arena_bytes: self.plan.arena_bytes,
            live_peak_bytes: self.plan.live_peak_bytes(),
            steps: steps.collect(),
        }
    }
}

/// The layouts that one context used last.
#[derive(Default)]
pub(crate) struct LayoutCache {
    /// The most recently used is last.
    layouts: Vec<Layout>,
    planner: Planner,
}

impl LayoutCache {
    pub fn select(
        &mut self,
        program: &Program,
        cpu: &Cpu,
        sizes: &SizeValues,
    ) -> Result<(), RunError> {
        if let Some(index) = self.layouts.iter().rposition(|known| known.symbols == sizes.symbols())
        {
            self.layouts[index..].rotate_left(1);
            return Ok(());
        }
        // The oldest one's lists are reused, so a stream of new shapes stops allocating too.
        let is_full = self.layouts.len() == CACHED_LAYOUTS;
        let mut layout = if is_full { self.layouts.remove(0) } else { Layout::default() };
        layout.compute(program, cpu, sizes, &mut self.planner)?;
        self.layouts.push(layout);
        Ok(())
    }

    pub fn selected(&self) -> &Layout {
        self.layouts.last().expect("`select` succeeded")
    }
}

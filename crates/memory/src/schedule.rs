//! Which buffers each step of a program touches.

/// A buffer in the arena. A view of a value shares that value's buffer, and so keeps it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub usize);

/// One step's use of the arena. Memory outside it (inputs, outputs, constants) is not listed.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub reads: Vec<BufferId>,
    /// The result. Each buffer is written by exactly one step, before any step reads it.
    pub writes: Option<BufferId>,
    /// Working memory that means nothing once the step is over.
    pub scratch: Option<BufferId>,
    /// Those of `reads` that the step can overwrite with its result, best first. The planner takes
    /// one only if it has the result's size, appears once in `reads`, and is never read again.
    pub may_overwrite: Vec<BufferId>,
}

/// A program's steps, in the order in which they run.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    steps: Vec<Step>,
    /// For each buffer, the last step that touches it.
    last_use: Vec<usize>,
}

impl Schedule {
    pub fn new_buffer(&mut self) -> BufferId {
        self.last_use.push(0);
        BufferId(self.last_use.len() - 1)
    }

    pub fn push(&mut self, step: Step) {
        for buffer in step.reads.iter().chain(&step.writes).chain(&step.scratch) {
            self.last_use[buffer.0] = self.steps.len();
        }
        self.steps.push(step);
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn buffer_count(&self) -> usize {
        self.last_use.len()
    }

    /// The last step that touches `buffer`.
    pub fn last_use(&self, buffer: BufferId) -> usize {
        self.last_use[buffer.0]
    }
}

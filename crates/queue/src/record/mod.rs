//! The three graphs, kept for users to ask questions of.

mod counters;
mod dot;
mod kinds;
mod recorder;
mod trace;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use counters::Counters;
pub use kinds::{CommandKind, InstructionKind, TaskKind};
pub(crate) use recorder::Recorder;

use crate::device::Memory;

/// One node's tasks, commands and instructions, as they were at some point.
#[derive(Clone, Debug)]
pub struct Record {
    node: usize,
    tasks: Graph<TaskKind>,
    commands: Graph<CommandKind>,
    instructions: Graph<InstructionKind>,
}

impl Record {
    /// What was submitted, with the horizons and epochs in between.
    pub fn tasks(&self) -> &Graph<TaskKind> {
        &self.tasks
    }

    /// This node's share of the tasks, and its transfers. Those that lookahead holds are here too.
    pub fn commands(&self) -> &Graph<CommandKind> {
        &self.commands
    }

    /// What the commands that have been released were compiled to.
    pub fn instructions(&self) -> &Graph<InstructionKind> {
        &self.instructions
    }
}

/// Tasks, commands or instructions, in the order in which they were made. The first is an epoch.
#[derive(Clone, Debug)]
pub struct Graph<Kind>(Vec<Entry<Kind>>);

impl<Kind: Copy + PartialEq> Graph<Kind> {
    /// All of them. An entry's [`id`](Entry::id) is its position here.
    pub fn entries(&self) -> &[Entry<Kind>] {
        &self.0
    }

    /// Those of one kind.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Entry<Kind>> {
        self.0.iter().filter(move |entry| entry.kind == kind)
    }

    /// Whether `later` waits for `earlier`, directly or through others.
    pub fn precedes(&self, earlier: &Entry<Kind>, later: &Entry<Kind>) -> bool {
        let between = self.0.get(earlier.id..=later.id).unwrap_or_default();
        let mut follows = Vec::with_capacity(between.len());
        for entry in between {
            let is_reached = |&before: &usize| {
                before == earlier.id || before > earlier.id && follows[before - earlier.id]
            };
            follows.push(entry.dependencies.iter().any(is_reached));
        }
        follows.last() == Some(&true)
    }
}

/// A task, a command or an instruction.
#[derive(Clone, Debug)]
pub struct Entry<Kind> {
    id: usize,
    kind: Kind,
    task: usize,
    task_name: Arc<str>,
    dependencies: Vec<usize>,
    buffer: Option<Arc<str>>,
    boxes: Vec<Vec<Range<usize>>>,
    memory: Option<Memory>,
    is_held: bool,
    run: Option<(Arc<str>, Range<Duration>)>,
}

impl<Kind: Copy> Entry<Kind> {
    /// Its position in its graph.
    pub fn id(&self) -> usize {
        self.id
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The task that it is, or was made for.
    pub fn task(&self) -> usize {
        self.task
    }

    /// That task's name. Horizons and epochs have none.
    pub fn task_name(&self) -> &str {
        &self.task_name
    }

    /// The entries that it waits for directly.
    pub fn dependencies(&self) -> &[usize] {
        &self.dependencies
    }

    /// The name of the buffer that it allocates, moves or frees.
    pub fn buffer(&self) -> Option<&str> {
        self.buffer.as_deref()
    }

    /// Those elements of the buffer, or else the range or chunks that run. A box has a range for
    /// each axis.
    pub fn boxes(&self) -> &[Vec<Range<usize>>] {
        &self.boxes
    }

    /// For an instruction, the memory that it works in. For a copy, that is the target.
    pub fn memory(&self) -> Option<Memory> {
        self.memory
    }

    /// Whether it is a command that has not been compiled.
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// For an instruction that has run on a thread, when, counted from the start of the queue.
    pub fn time(&self) -> Option<Range<Duration>> {
        self.run.as_ref().map(|(_, time)| time.clone())
    }
}

impl<Kind: std::fmt::Debug> Entry<Kind> {
    /// A heading, and lines of detail.
    fn describe(&self) -> (String, Vec<String>) {
        let subject = self.buffer.as_deref().unwrap_or(&self.task_name);
        let boxes = self.boxes.iter().map(|ranges| format!("{ranges:?}"));
        let details = boxes.chain(self.memory.map(|memory| format!("on {memory}")));
        (format!("{:?} {subject}", self.kind).trim_end().to_owned(), details.collect())
    }
}

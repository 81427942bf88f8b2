//! The thread that turns tasks into commands at once, and commands into instructions when they are due.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::buffer::{BufferId, BufferInfo};
use crate::command::{Command, CommandGenerator, Work};
use crate::device::Storage;
use crate::error::catch;
use crate::executor::Executor;
use crate::instruction::InstructionGenerator;
use crate::lookahead::{CommandQueue, Held};
use crate::options::Policy;
use crate::order::Id;
use crate::record::Recorder;
use crate::task::{Task, Topology};
use crate::{Counters, Growth, Lookahead, Options, Record, Result, TaskKind};

/// How long the executor may idle while commands are held. A program submits some hundreds of tasks
/// in that time, so a burst still gets its buffers in one piece.
const PATIENCE: Duration = Duration::from_millis(10);
/// GPUs cannot grow in place, so giving up early costs them resizes. They wait longer, and only
/// from the last task on.
const GPU_PATIENCE: Duration = Duration::from_millis(100);
/// How often to look whether a busy executor has run dry.
const POLL: Duration = Duration::from_millis(1);

pub(crate) enum Event {
    CreateBuffer(Arc<BufferInfo>, Option<Arc<dyn Storage>>),
    DropBuffer(BufferId),
    Task(Arc<Task>),
    Flush,
    SetLookahead(Lookahead),
    Inspect(Box<dyn FnOnce(&Scheduler) + Send>),
    Stop,
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Event")
    }
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    commands: CommandGenerator,
    held: CommandQueue,
    instructions: InstructionGenerator,
    executor: Arc<Executor>,
    recorder: Option<Recorder>,
    last_task: Id,
    releases_when_idle: bool,
    idle_since: Option<Instant>,
    /// After a failure here, only horizons and epochs go on, so that waiting ends.
    has_failed: bool,
}

impl Scheduler {
    pub fn new(
        options: &Options,
        policy: Policy,
        topology: Topology,
        executor: Arc<Executor>,
    ) -> Self {
        let owners = executor.owners().to_vec();
        Self {
            commands: CommandGenerator::new(topology),
            held: CommandQueue::new(policy.lookahead, policy.lookahead_max),
            instructions: InstructionGenerator::new(options, policy.growth, topology.node, owners),
            executor,
            recorder: options.is_recorded.then(|| Recorder::new(topology.node)),
            last_task: 0,
            releases_when_idle: policy.growth != Growth::Exact && options.dry_run_nodes.is_none(),
            idle_since: None,
            has_failed: false,
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) {
        loop {
            let event = match self.release_if_idle() {
                Some(timeout) => events.recv_timeout(timeout),
                None => events.recv().map_err(RecvTimeoutError::from),
            };
            match event {
                Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(event) => self.handle(event),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    pub fn counters(&self) -> Counters {
        Counters {
            tasks: self.last_task,
            commands: self.commands.count(),
            held: self.held.len() as u64,
            ..self.instructions.counters()
        }
    }

    pub fn record(&self) -> Option<Record> {
        self.recorder.as_ref().map(|recorder| recorder.snapshot(&self.executor.timings()))
    }

    /// Returns when to look again, if that may change without an event.
    fn release_if_idle(&mut self) -> Option<Duration> {
        let is_watching =
            self.releases_when_idle && self.held.mode == Lookahead::Auto && self.held.len() > 0;
        if !is_watching || !self.executor.is_idle() {
            self.idle_since = None;
            return is_watching.then_some(POLL);
        }
        let patience = if self.executor.has_gpus() { GPU_PATIENCE } else { PATIENCE };
        let rest = patience.checked_sub(self.idle_since.get_or_insert_with(Instant::now).elapsed());
        if rest.is_none() {
            self.idle_since = None;
            self.release(true);
        }
        rest
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::CreateBuffer(info, values) => {
                self.commands.create_buffer(&info, values.is_some());
                let user_data = values.is_some().then_some(Held::UserData(info.id));
                self.instructions.create_buffer(info, values);
                if let Some(entry) = user_data {
                    self.held.push(entry);
                    self.release(false);
                }
            }
            Event::DropBuffer(buffer) => {
                self.commands.drop_buffer(buffer);
                self.held.push(Held::DropBuffer(buffer));
                self.release(false);
            }
            Event::Task(task) => {
                let is_flushed =
                    matches!(task.kind, TaskKind::Fence | TaskKind::Epoch | TaskKind::Discard);
                self.idle_since.take_if(|_| self.executor.has_gpus());
                self.enqueue(task);
                self.release(is_flushed);
            }
            Event::Flush => self.release(true),
            Event::SetLookahead(mode) => {
                self.release(true);
                self.held.mode = mode;
            }
            Event::Inspect(inspect) => inspect(self),
            Event::Stop => {}
        }
    }

    fn enqueue(&mut self, task: Arc<Task>) {
        self.last_task = task.id;
        self.recorder.iter_mut().for_each(|recorder| recorder.task(&task));
        self.guarded(task.id, |this| {
            for command in this.commands.generate(task) {
                this.recorder.iter_mut().for_each(|recorder| recorder.command(&command));
                let is_allocating = !this.has_failed
                    && this.held.mode != Lookahead::None
                    && this.instructions.anticipate(&command);
                this.held.push(Held::Command { command, is_allocating });
            }
            Ok(())
        });
    }

    fn release(&mut self, is_flushed: bool) {
        while let Some(entry) = self.held.release(is_flushed) {
            match entry {
                Held::UserData(buffer) => self.instructions.charge_user_data(buffer),
                Held::DropBuffer(buffer) if self.has_failed => {
                    self.instructions.forget_buffer(buffer)
                }
                Held::DropBuffer(buffer) => self.instructions.drop_buffer(buffer),
                Held::Command { command, .. } => self.compile(command),
            }
            let batch = self.instructions.batch();
            if let Some(recorder) = &mut self.recorder {
                batch.iter().for_each(|instruction| recorder.instruction(instruction));
            }
            self.executor.submit(batch);
        }
    }

    fn compile(&mut self, command: Command) {
        self.guarded(command.task.id, move |this| {
            if this.has_failed && !matches!(command.work, Work::Horizon | Work::Epoch) {
                return Ok(());
            }
            this.recorder.iter_mut().for_each(|recorder| recorder.compiled(&command));
            this.instructions.compile(&command)
        });
    }

    /// The user's code runs here too: warning handlers, and the drops of what closures hold.
    fn guarded(&mut self, task: Id, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = catch(format_args!("the scheduler"), || work(self)) {
            self.has_failed = true;
            self.executor.fail(task, error);
        }
    }
}

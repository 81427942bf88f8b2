//! Runs instructions out of order, as their dependencies finish.
//!
//! It has no thread of its own. Whoever finishes or submits an instruction issues those that become
//! ready, so nothing spins, and a chain on one device never changes threads.

mod lanes;
mod mailbox;
mod outbox;
mod perform;
mod unfinished;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lanes::Lanes;
use mailbox::Mailbox;
use outbox::Outbox;
use parking_lot::{Condvar, Mutex};
use unfinished::Unfinished;

use crate::cluster::{Link, Message, Parcel, Tag};
use crate::device::{CpuDevice, Device, Interface};
use crate::fingerprint::{Agreement, Fingerprint};
use crate::geometry::Cuboid;
use crate::instruction::{Instruction, Operation};
use crate::options::{MAX_DEVICES, check_count};
use crate::order::Id;
use crate::{Error, Options, Result};

/// The scheduler waits when it is this many instructions ahead.
const MAX_UNFINISHED: usize = 4096;

pub(crate) struct Executor {
    /// The host, and then the devices.
    owners: Vec<Arc<dyn Device>>,
    link: Link,
    is_dry: bool,
    has_gpus: bool,
    /// Whether the submitting thread waits for a compiler.
    is_checking_shader: AtomicBool,
    /// When it started, if instructions are timed.
    clock: Option<Instant>,
    state: Mutex<State>,
    /// For the lanes of each owner.
    work_arrived: Vec<Condvar>,
    /// For an epoch, a fence, a message or a failure.
    progress: Condvar,
    has_room: Condvar,
}

struct State {
    unfinished: Unfinished,
    lanes: Vec<Lanes>,
    threads: Vec<JoinHandle<()>>,
    mailbox: Mailbox,
    outbox: Outbox,
    agreement: Agreement,
    /// The task of the last epoch that has been reached.
    epoch: Id,
    failure: Option<Failure>,
    is_closed: bool,
    timings: Vec<Timing>,
}

/// The earliest task that failed, on any node. Those before it still run, and no others.
struct Failure {
    task: Id,
    error: Error,
    is_reported: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub id: Id,
    pub lane: Arc<str>,
    pub time: Range<Duration>,
}

impl State {
    fn cancels(&self, task: Id) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.task <= task)
    }

    /// Whether `epoch` is reached, and it is known if the program so far is that of the others.
    fn is_settled(&self, epoch: Id) -> bool {
        let Agreement { submitted, agreed, .. } = self.agreement;
        self.epoch >= epoch && (agreed >= submitted || self.cancels(submitted))
    }

    /// The error that cancels `task`, if one does.
    fn check(&mut self, task: Id) -> Result<()> {
        match &mut self.failure {
            Some(failure) if failure.task <= task => {
                failure.is_reported = true;
                Err(failure.error.clone())
            }
            _ => Ok(()),
        }
    }
}

impl Executor {
    /// `nodes_here` share this machine's cores.
    pub fn from_options(options: &Options, link: Link, nodes_here: usize) -> Result<Arc<Self>> {
        if let Some(gpus) = &options.gpus {
            check_count("the number of GPUs", gpus.len(), MAX_DEVICES)?;
            let devices =
                gpus.iter().map(|gpu| gpu.clone().device(options.memory_budget / gpus.len()));
            return Ok(Self::new(options, link, devices.collect::<Result<_>>()?));
        }
        let (devices, threads) = options.cpu_devices(nodes_here)?;
        let device = |_| Arc::new(CpuDevice::new(threads)) as Arc<dyn Device>;
        Ok(Self::new(options, link, (0..devices).map(device).collect()))
    }

    pub fn new(options: &Options, link: Link, mut owners: Vec<Arc<dyn Device>>) -> Arc<Self> {
        owners.insert(0, Arc::new(CpuDevice::new(1)));
        let state = State {
            unfinished: Unfinished::new(),
            lanes: owners.iter().map(|_| Lanes::default()).collect(),
            threads: Vec::new(),
            mailbox: Mailbox::default(),
            outbox: Outbox::default(),
            agreement: Agreement::default(),
            epoch: 0,
            failure: None,
            is_closed: false,
            timings: Vec::new(),
        };
        Arc::new(Self {
            link,
            is_dry: options.dry_run_nodes.is_some(),
            has_gpus: owners.iter().any(|owner| owner.is_gpu()),
            is_checking_shader: AtomicBool::new(false),
            clock: options.is_recorded.then(Instant::now),
            state: Mutex::new(state),
            work_arrived: owners.iter().map(|_| Condvar::new()).collect(),
            progress: Condvar::new(),
            has_room: Condvar::new(),
            owners,
        })
    }

    /// Starts a lane for each owner. More are added when there is work for them.
    pub fn open(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        let owners = if self.is_dry { 0 } else { self.owners.len() };
        (0..owners).try_for_each(|owner| self.add_lane(&mut state, owner))
    }

    /// Ends the lanes, which must have nothing left to do.
    pub fn close(&self) {
        let threads = {
            let mut state = self.state.lock();
            state.is_closed = true;
            self.wake_all_lanes(&mut state);
            std::mem::take(&mut state.threads)
        };
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    pub fn owners(&self) -> &[Arc<dyn Device>] {
        &self.owners
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn is_dry(&self) -> bool {
        self.is_dry
    }

    pub fn has_gpus(&self) -> bool {
        self.has_gpus
    }

    /// A compiler's time does not count, or lookahead would give up on each new kernel.
    pub fn is_idle(&self) -> bool {
        !self.is_checking_shader.load(Ordering::Relaxed) && self.state.lock().unfinished.len() == 0
    }

    /// Refuses a kernel that one of the devices cannot compile.
    pub fn check_shader(&self, task: &str, interface: &Interface) -> Result<()> {
        self.is_checking_shader.store(true, Ordering::Relaxed);
        let outcome = self.owners.iter().try_for_each(|owner| owner.check(task, interface));
        self.is_checking_shader.store(false, Ordering::Relaxed);
        outcome
    }

    pub fn timings(&self) -> Vec<Timing> {
        self.state.lock().timings.clone()
    }

    /// Empties `batch`.
    pub fn submit(self: &Arc<Self>, batch: &mut Vec<Instruction>) {
        if self.is_dry {
            for epoch in batch.drain(..).filter(|it| matches!(it.operation, Operation::Epoch)) {
                self.state.lock().epoch = epoch.task;
                self.progress.notify_all();
            }
            return;
        }
        let (mut state, mut ready) = (self.state.lock(), Vec::new());
        self.has_room.wait_while(&mut state, |state| state.unfinished.len() >= MAX_UNFINISHED);
        batch.drain(..).for_each(|instruction| state.unfinished.add(instruction, &mut ready));
        self.issue(&mut state, &mut ready);
    }

    /// Empties `ready`.
    fn issue(self: &Arc<Self>, state: &mut State, ready: &mut Vec<Instruction>) {
        while let Some(instruction) = ready.pop() {
            match instruction.operation {
                Operation::Horizon => state.unfinished.finish(instruction.id, ready),
                // GPUs may still be at work, and a lane waits for them.
                Operation::Epoch if self.has_gpus => self.dispatch(state, instruction),
                Operation::Epoch => {
                    self.reach_epoch(state, instruction.task);
                    state.unfinished.finish(instruction.id, ready);
                }
                _ if state.cancels(instruction.task) => self.dispatch(state, instruction),
                _ => {
                    let admitted = state.mailbox.admit(instruction);
                    if let Some(instruction) = admitted.and_then(|it| state.outbox.admit(it)) {
                        self.dispatch(state, instruction);
                    }
                }
            }
        }
        if state.unfinished.len() <= MAX_UNFINISHED / 2 {
            self.has_room.notify_one();
        }
    }

    fn reach_epoch(&self, state: &mut State, epoch: Id) {
        state.epoch = epoch;
        self.progress.notify_all();
    }

    pub fn send(self: &Arc<Self>, node: usize, message: Message) {
        match &self.link.transport {
            _ if node == self.link.node => self.deliver(message),
            Some(transport) => transport.send(node, message),
            None => {}
        }
    }

    pub fn deliver(self: &Arc<Self>, message: Message) {
        let mut state = self.state.lock();
        let mut unparked = match message {
            Message::Data(tag, parcel) => state.mailbox.deliver(tag, parcel),
            Message::Receipt { receiver, task, bytes } => {
                state.outbox.settle(receiver, task, bytes)
            }
            Message::Submitted(fingerprint) => {
                drop(state);
                return self.compare(fingerprint);
            }
            Message::Failure(task, _) if state.cancels(task) => return,
            Message::Failure(task, error) => {
                let is_reported = false;
                state.failure = Some(Failure { task, error, is_reported });
                let receives = state.mailbox.unpark_all();
                receives.into_iter().chain(state.outbox.unpark_all()).collect()
            }
        };
        self.progress.notify_all();
        self.issue(&mut state, &mut unparked);
    }

    /// Cancels `task` and all later ones, on every node.
    pub fn fail(self: &Arc<Self>, task: Id, error: Error) {
        // This may only echo the earlier failure, and could reach other nodes before it.
        if self.state.lock().cancels(task) {
            return;
        }
        let is_alone = self.link.transport.is_none();
        let error = if is_alone { error } else { error.on_node(self.link.node) };
        self.cancel_everywhere(task, &error);
    }

    fn cancel_everywhere(self: &Arc<Self>, task: Id, error: &Error) {
        (0..self.link.nodes)
            .for_each(|node| self.send(node, Message::Failure(task, error.clone())));
    }

    /// Lets this node and the next compare a task that was just submitted.
    pub fn announce(self: &Arc<Self>, fingerprint: Fingerprint) {
        if self.link.transport.is_some() {
            self.state.lock().agreement.submitted = fingerprint.task;
            let next = (self.link.node + 1) % self.link.nodes;
            self.send(next, Message::Submitted(fingerprint.clone()));
            self.compare(fingerprint);
        }
    }

    fn compare(self: &Arc<Self>, fingerprint: Fingerprint) {
        // A failure at a wait itself would not be reported by it.
        let (mut state, place) = (self.state.lock(), fingerprint.task - 1);
        match state.agreement.add(fingerprint) {
            Err(error) if !state.cancels(place) => {
                drop(state);
                self.cancel_everywhere(place, &error);
            }
            _ if state.agreement.agreed >= state.agreement.submitted => {
                self.progress.notify_all();
            }
            _ => {}
        }
    }

    /// The failure of `task` or an earlier one, if it is known yet.
    pub fn check(&self, task: Id) -> Result<()> {
        self.state.lock().check(task)
    }

    /// Waits for `epoch`, and reports a failure before it.
    pub fn await_epoch(&self, epoch: Id) -> Result<()> {
        let mut state = self.state.lock();
        self.progress.wait_while(&mut state, |state| !state.is_settled(epoch));
        state.check(epoch - 1)
    }

    /// The failure before `epoch`, if nobody has been told of it.
    pub fn unreported_failure(&self, epoch: Id) -> Option<Error> {
        let mut state = self.state.lock();
        self.progress.wait_while(&mut state, |state| !state.is_settled(epoch));
        let failure = state.failure.as_ref().filter(|it| it.task < epoch && !it.is_reported);
        failure.map(|failure| failure.error.clone())
    }

    pub fn cancels(&self, task: Id) -> bool {
        self.state.lock().cancels(task)
    }

    /// Waits until `take` finds what the fence `task` leaves.
    pub fn await_fence<T>(&self, task: Id, mut take: impl FnMut() -> Option<T>) -> Result<T> {
        self.await_unless_cancelled(task, |_| take())
    }

    pub fn await_parcels(&self, task: Id, tag: Tag, bounds: &Cuboid) -> Result<Vec<Arc<Parcel>>> {
        self.await_unless_cancelled(task, |state| {
            state.mailbox.has_all(tag, bounds).then(|| {
                state.mailbox.take(tag, bounds).into_iter().map(|(parcel, _)| parcel).collect()
            })
        })
    }

    fn await_unless_cancelled<T>(
        &self,
        task: Id,
        mut take: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut state = self.state.lock();
        loop {
            if let Some(value) = take(&mut state) {
                return Ok(value);
            }
            state.check(task)?;
            self.progress.wait(&mut state);
        }
    }
}

impl std::fmt::Debug for Executor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executor").field("owners", &self.owners).finish_non_exhaustive()
    }
}

//! The user's end of the queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::access::{Accesses, Declarations, Effect};
use crate::buffer::{Buffer, BufferInfo, Contents, Data, Handle};
use crate::cluster::{self, CollectiveGroup, Communicator, Link, Message};
use crate::device::{Device, Storage, UserData};
use crate::executor::Executor;
use crate::fingerprint::Fingerprint;
use crate::geometry::{Bounds, Cuboid, Region, TaskRange};
use crate::options::{MAX_DEVICES, MAX_NODES, Warnings, check_count};
use crate::order::Id;
use crate::scheduler::{Event, Scheduler};
use crate::task::{Body, BufferUse, Footprint, Outline, RangeTask, Task, TaskGraph, Topology};
use crate::{
    Counters, Error, ErrorKind, HostObject, Lookahead, Options, Record, Result, TaskError, TaskKind,
};

/// Submitting waits when the scheduler is between one and two times this many tasks behind.
const SUBMISSION_STRIDE: Id = 512;

/// Takes tasks from one thread, and runs them as if one by one, in that order.
///
/// Submitting returns at once, unless the work is thousands of tasks behind. When a task fails, those
/// before it still run, those after it may not, and every later [`wait`](Self::wait) gives its
/// error. Dropping the queue waits for its work.
#[derive(Debug)]
pub struct Queue {
    topology: Topology,
    graph: TaskGraph,
    events: Sender<Event>,
    /// Until the queue has ended.
    scheduler: Option<JoinHandle<()>>,
    pub(crate) executor: Arc<Executor>,
    warnings: Warnings,
    /// The number of the last buffer, host object or group.
    last_object: u64,
    barriers: CollectiveGroup,
    /// Whether its nodes are the ranks of an MPI job.
    #[cfg(feature = "mpi")]
    is_in_job: bool,
    last_task: Id,
    history: u64,
    /// Answers when the scheduler has got as far as the last stride.
    pacer: Mutex<Option<Receiver<()>>>,
}

/// A queue on `devices` of any kind, in place of the CPU devices that `options` ask for.
pub fn queue_on(devices: Vec<Arc<dyn Device>>, options: &Options) -> Result<Queue> {
    check_count("the number of devices", devices.len(), MAX_DEVICES)?;
    Queue::start(options, Executor::new(options, lone_node(options)?, devices))
}

fn lone_node(options: &Options) -> Result<Link> {
    let nodes = options.dry_run_nodes.unwrap_or(1);
    check_count("the number of nodes", nodes, MAX_NODES)?;
    Ok(Link { node: 0, nodes, transport: None })
}

impl Queue {
    /// Starts the queue's threads.
    ///
    /// With the feature `mpi`, in a process that `mpirun` started, each rank is a node. All must make
    /// their queues in the same order, and drop them before they exit or end MPI. A program that
    /// starts MPI itself must do so first, with `Threading::Multiple`.
    ///
    /// # Errors
    ///
    /// An option, or one of the variables behind them, is out of range, or a GPU has been lost.
    pub fn new(options: &Options) -> Result<Self> {
        if !options.is_alone && options.dry_run_nodes.is_none() && cluster::is_launched() {
            #[cfg(feature = "mpi")]
            return Self::start(options, crate::mpi::join(options)?).map(|mut queue| {
                queue.is_in_job = true;
                queue
            });
            #[cfg(not(feature = "mpi"))]
            options.warnings.warn("without the feature `mpi`, each rank does all the work");
        }
        Self::start(options, Executor::from_options(options, lone_node(options)?, 1)?)
    }

    pub(crate) fn start(options: &Options, executor: Arc<Executor>) -> Result<Self> {
        static QUEUES: AtomicU64 = AtomicU64::new(0);
        let queue = QUEUES.fetch_add(1, Ordering::Relaxed);
        let Link { node, nodes, .. } = *executor.link();
        let (devices, has_gpus) = (executor.owners().len() - 1, executor.has_gpus());
        let topology = Topology { queue, node, nodes, devices, has_gpus };
        let scheduler = Scheduler::new(options, options.policy()?, topology, executor.clone());
        let (events, inbox) = mpsc::channel();
        let spawn = || {
            thread::Builder::new()
                .name("bayplan scheduler".to_owned())
                .spawn(move || scheduler.run(&inbox))
        };
        let scheduler = executor.open().and_then(|()| spawn().map_err(Error::no_thread));
        Ok(Self {
            topology,
            graph: TaskGraph::new(options),
            events,
            scheduler: Some(scheduler.inspect_err(|_| executor.close())?),
            executor,
            warnings: options.warnings.clone(),
            last_object: 0,
            barriers: CollectiveGroup::new(Effect { queue, object: 0 }),
            #[cfg(feature = "mpi")]
            is_in_job: false,
            last_task: 0,
            history: 0,
            pacer: Mutex::new(None),
        })
    }

    /// This node's number, from 0.
    pub fn node(&self) -> usize {
        self.topology.node
    }

    /// How many nodes run the program.
    pub fn nodes(&self) -> usize {
        self.topology.nodes
    }

    /// How many devices this node has.
    pub fn devices(&self) -> usize {
        self.topology.devices
    }

    /// Whether the devices are GPUs, so that kernels must be [in WGSL](RangeTask::run_wgsl).
    pub fn has_gpus(&self) -> bool {
        self.topology.has_gpus
    }

    /// A buffer that holds no values yet. Nothing is allocated, so it may be larger than memory.
    pub fn buffer<T: Data, const N: usize>(
        &mut self,
        name: impl Into<String>,
        shape: [usize; N],
    ) -> Result<Buffer<T, N>> {
        let info = BufferInfo::new::<T, N>(self.next_object().object, name.into(), shape)?;
        Ok(self.create_buffer(info, None))
    }

    /// A buffer that holds `values`, row-major. Every node must give the same.
    pub fn buffer_from<T: Data, const N: usize>(
        &mut self,
        name: impl Into<String>,
        shape: [usize; N],
        values: impl Into<Vec<T>>,
    ) -> Result<Buffer<T, N>> {
        let info = BufferInfo::new::<T, N>(self.next_object().object, name.into(), shape)?;
        let (values, expected) = (values.into(), info.extent.volume());
        if values.len() != expected {
            let (name, found) = (&info.name, values.len());
            return Err(Error::argument(format!(
                "buffer `{name}` of shape {shape:?} needs {expected} values, and was given {found}"
            )));
        }
        Ok(self.create_buffer(info, Some(Arc::new(UserData::new(values)))))
    }

    /// Hands `value` to the queue, for host tasks to use in turn.
    pub fn host_object<T: Send + 'static>(&mut self, value: T) -> HostObject<T> {
        HostObject::new(self.next_object(), value)
    }

    /// A new group for [`collective`](Self::collective) tasks.
    pub fn collective_group(&mut self) -> CollectiveGroup {
        CollectiveGroup::new(self.next_object())
    }

    /// A new group whose tasks also get [an MPI communicator](Communicator::mpi). It is a
    /// [`barrier`](Self::barrier), since all ranks must make that together.
    #[cfg(feature = "mpi")]
    pub fn mpi_group(&mut self) -> Result<CollectiveGroup> {
        self.barrier()?;
        let mut group = self.collective_group();
        group.mpi = self
            .is_in_job
            .then(crate::mpi::OwnedCommunicator::of_all_ranks)
            .transpose()?
            .map(Arc::new);
        Ok(group)
    }

    /// Begins a task that runs on the devices, over `range`: a shape such as `[rows, columns]`, or
    /// ranges.
    pub fn kernel<const K: usize>(
        &mut self,
        name: impl Into<String>,
        range: impl TaskRange<K>,
    ) -> RangeTask<'_, K> {
        RangeTask::new(self, Outline::new(TaskKind::Kernel, name.into(), range.into_bounds()))
    }

    /// Begins a task that runs on a host thread, with one chunk of `range` on each node.
    pub fn host_task<const K: usize>(
        &mut self,
        name: impl Into<String>,
        range: impl TaskRange<K>,
    ) -> RangeTask<'_, K> {
        RangeTask::new(self, Outline::new(TaskKind::Host, name.into(), range.into_bounds()))
    }

    /// Submits a host task that runs once, on node 0.
    pub fn once<A: Accesses<0>>(
        &mut self,
        name: impl Into<String>,
        accesses: A,
        body: impl for<'a> FnOnce(A::Views<'a>) -> Result<(), TaskError> + Send + 'static,
    ) -> Result<()> {
        let mut declarations = Declarations::default();
        let body = Body::once::<0, A>(accesses.declare(&mut declarations), |_, views| body(views));
        self.submit(
            Outline::new(TaskKind::Host, name.into(), Bounds::<0>::of(&Cuboid::UNIT)),
            declarations,
            body,
        )
        .map(drop)
    }

    /// Submits a host task that runs on every node. Its range has an index for each.
    pub fn collective<A: Accesses<1>>(
        &mut self,
        name: impl Into<String>,
        group: &CollectiveGroup,
        accesses: A,
        body: impl for<'a> FnOnce(&mut Communicator, A::Views<'a>) -> Result<(), TaskError>
        + Send
        + 'static,
    ) -> Result<()> {
        let mut declarations =
            Declarations { effects: vec![group.effect], ..Declarations::default() };
        let (executor, group) = (self.executor.clone(), group.clone());
        let body = Body::once::<1, A>(accesses.declare(&mut declarations), |task, views| {
            body(&mut Communicator { executor, group, task: task.id, history: task.history }, views)
        });
        let outline = Outline::new(TaskKind::Host, name.into(), Bounds::from_shape([self.nodes()]));
        self.submit(outline, declarations, body).map(drop)
    }

    /// Forgets the values in a box of a buffer, and gives their memory back. It also flushes.
    ///
    /// Growing in place, every page that holds nothing else goes. Otherwise an allocation is freed
    /// if nothing in it is left, and is resized if half or less is.
    pub fn discard<T: Data, const N: usize>(
        &mut self,
        buffer: &Buffer<T, N>,
        bounds: impl Into<Bounds<N>>,
    ) -> Result<()> {
        let writes = Region::from(buffer.check_part(bounds.into())?.cuboid());
        let mut task = Task::bare(TaskKind::Discard, format!("discard from {}", buffer.name()));
        self.topology.check_owner(&task.name, &buffer.handle)?;
        task.buffers.push(BufferUse {
            total: Footprint { writes, ..Footprint::default() },
            ..BufferUse::new(&buffer.handle)
        });
        self.enqueue(task, std::slice::from_ref(&buffer.handle)).map(drop)
    }

    /// Releases the commands that lookahead holds, and does not wait for them.
    pub fn flush(&mut self) {
        self.send(Event::Flush);
    }

    /// Flushes, and changes the lookahead for later tasks.
    pub fn set_lookahead(&mut self, lookahead: Lookahead) {
        self.send(Event::SetLookahead(lookahead));
    }

    /// Waits for this node's share of all the tasks so far. It is itself a task, which every node must
    /// submit at the same place.
    ///
    /// # Errors
    ///
    /// The first of them that panicked, returned an error, or could not get its memory.
    pub fn wait(&mut self) -> Result<()> {
        let epoch = self.add_epoch();
        self.executor.await_epoch(epoch)
    }

    /// Reports a failure of the tasks so far, if one is known yet. It does not flush or wait.
    pub fn check(&self) -> Result<()> {
        self.executor.check(self.last_task)
    }

    /// Fails the queue on every node, from the last task on, for a cause outside any task.
    pub fn abort(&mut self, cause: impl std::fmt::Display) {
        self.executor.fail(self.last_task, Error::new(ErrorKind::Task, cause));
        // The caller knows, so dropping the queue need not warn.
        let _ = self.check();
    }

    /// Waits for all the tasks so far, on all nodes.
    pub fn barrier(&mut self) -> Result<()> {
        let task = self.add_epoch();
        self.executor.await_epoch(task)?;
        if self.executor.is_dry() {
            return Ok(());
        }
        let (executor, group) = (self.executor.clone(), self.barriers.clone());
        Communicator { executor, group, task, history: self.history }
            .all_gather::<u8>(&[])
            .map(drop)
    }

    /// What the scheduler has done about the tasks so far. It does not flush, or wait for them to run.
    pub fn counters(&self) -> Counters {
        self.ask(Scheduler::counters).recv().unwrap_or_default()
    }

    /// The three graphs as they are now. It does not flush, or wait for the tasks to run.
    ///
    /// # Errors
    ///
    /// [`Options::record`] was not set.
    pub fn record(&self) -> Result<Record> {
        let record = self.ask(Scheduler::record).recv().ok().flatten();
        record.ok_or_else(|| Error::argument("the queue keeps no record: set `Options::record`"))
    }

    pub(crate) fn warn(&self, message: &str) {
        self.warnings.warn(message);
    }

    pub(crate) fn submit(
        &mut self,
        outline: Outline,
        mut declarations: Declarations,
        body: Body,
    ) -> Result<Id> {
        let task = outline.into_task(&mut declarations, body, self.topology)?;
        self.enqueue(task, &declarations.handles)
    }

    /// Ends the queue, and reports a failure.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.end(Executor::await_epoch).unwrap_or(Ok(()))
    }

    fn next_object(&mut self) -> Effect {
        self.last_object += 1;
        Effect { queue: self.topology.queue, object: self.last_object }
    }

    fn create_buffer<T, const N: usize>(
        &self,
        info: BufferInfo,
        values: Option<Arc<dyn Storage>>,
    ) -> Buffer<T, N> {
        let mut contents = Contents::default();
        if values.is_some() {
            contents.initialised.set(&info.extent.into(), ());
        }
        let (info, contents) = (Arc::new(info), Mutex::new(contents));
        self.send(Event::CreateBuffer(info.clone(), values));
        Buffer::new(Handle {
            info,
            queue: self.topology.queue,
            contents,
            scheduler: self.events.clone(),
        })
    }

    fn enqueue(&mut self, mut task: Task, handles: &[Arc<Handle>]) -> Result<Id> {
        self.graph.add(&mut task, handles)?;
        let id = task.id;
        self.send_task(task);
        if let Some(horizon) = self.graph.add_horizon_if_due() {
            self.send_task(horizon);
        }
        Ok(id)
    }

    fn add_epoch(&mut self) -> Id {
        let mut epoch = self.graph.add_epoch();
        // The others learn of the last one through a failure, which says more.
        if self.scheduler.is_some() {
            self.announce(&mut epoch);
        }
        let id = epoch.id;
        self.send(Event::Task(Arc::new(epoch)));
        id
    }

    fn announce(&mut self, task: &mut Task) {
        self.last_task = task.id;
        if self.nodes() > 1 {
            let fingerprint = Fingerprint::new(self.node(), task, self.history);
            (self.history, task.history) = (fingerprint.history, fingerprint.history);
            self.executor.announce(fingerprint);
        }
    }

    /// The channel has no bound, since a buffer may be dropped on a thread that must not wait.
    fn send_task(&mut self, mut task: Task) {
        self.announce(&mut task);
        let ends_stride = task.id.is_multiple_of(SUBMISSION_STRIDE);
        self.send(Event::Task(Arc::new(task)));
        if ends_stride {
            let answer = self.ask(|_| ());
            if let Some(earlier) = self.pacer.get_mut().replace(answer) {
                let _ = earlier.recv();
            }
        }
    }

    fn send(&self, event: Event) {
        self.events.send(event).expect("the scheduler runs as long as the queue");
    }

    fn ask<T: Send + 'static>(&self, question: fn(&Scheduler) -> T) -> Receiver<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(Event::Inspect(Box::new(move |scheduler| drop(reply.send(question(scheduler))))));
        answer
    }

    /// `wait` must wait for the last epoch. Returns what it does, the first time.
    fn end<T>(&mut self, wait: fn(&Executor, Id) -> T) -> Option<T> {
        let scheduler = self.scheduler.take()?;
        let (epoch, Topology { node, nodes, .. }) = (self.add_epoch(), self.topology);
        for other in (0..nodes).filter(|&other| other != node) {
            let message =
                format!("node {node} has ended, and did not submit all of this node's tasks");
            self.executor
                .send(other, Message::Failure(epoch, Error::new(ErrorKind::Cluster, message)));
        }
        let outcome = wait(&self.executor, epoch);
        self.send(Event::Stop);
        let _ = scheduler.join();
        self.executor.close();
        Some(outcome)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(Some(error)) = self.end(Executor::unreported_failure) {
            self.warn(&format!(
                "the queue was dropped with a failure that nobody waited for: {error}"
            ));
        }
    }
}

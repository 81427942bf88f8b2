//! Several nodes that run the same program.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use crate::access::Effect;
use crate::buffer::{BufferId, Data};
use crate::executor::Executor;
use crate::fingerprint::Fingerprint;
use crate::geometry::Cuboid;
use crate::options::{MAX_NODES, check_count};
use crate::order::Id;
use crate::task::Task;
use crate::{Error, ErrorKind, Options, Queue, Result};

/// What a message is for. Both ends work it out alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "mpi", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Tag {
    /// What a task is about to read.
    Transfer {
        task: Id,
        buffer: BufferId,
        history: u64,
    },
    Collective {
        group: u64,
        round: u64,
        history: u64,
    },
}

impl Tag {
    pub fn transfer(task: &Task, slot: usize) -> Self {
        Self::Transfer { task: task.id, buffer: task.buffers[slot].info.id, history: task.history }
    }
}

/// The elements of `bounds`, row-major.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub sender: usize,
    pub bounds: Cuboid,
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub(crate) enum Message {
    Data(Tag, Parcel),
    /// The node `receiver` has taken a parcel of so many bytes for that task.
    Receipt {
        receiver: usize,
        task: Id,
        bytes: usize,
    },
    /// The sender will do nothing for this task or any later one.
    Failure(Id, Error),
    /// From the node before this one.
    Submitted(Fingerprint),
}

/// Carries messages to [`Executor::deliver`] on other nodes, in any order.
pub(crate) trait Transport: Send + Sync + fmt::Debug {
    fn send(&self, node: usize, message: Message);
}

/// A node's place among the others.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub node: usize,
    pub nodes: usize,
    pub transport: Option<Arc<dyn Transport>>,
}

/// Whether `mpirun` or a launcher like it started this process. Without one, MPI would start a
/// daemon that listens on the network.
pub(crate) fn is_launched() -> bool {
    let variables = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"];
    variables.into_iter().any(|name| std::env::var_os(name).is_some())
}

#[derive(Debug, Default)]
struct InProcess(OnceLock<Vec<Weak<Executor>>>);

impl Transport for InProcess {
    fn send(&self, node: usize, message: Message) {
        // A node that has ended needs nothing more.
        if let Some(executor) = self.0.wait()[node].upgrade() {
            executor.deliver(message);
        }
    }
}

/// Runs `program` on `nodes` simulated nodes, up to 256, and returns the result of each.
///
/// Each node is a thread with its own queue, devices and memories, and data crosses only in
/// messages. All must create the same buffers and submit the same tasks, in the same order.
///
/// # Errors
///
/// When one node fails, the others stop, and its error is returned.
pub fn simulate<R: Send>(
    nodes: usize,
    options: &Options,
    program: impl Fn(&mut Queue) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    check_count("the number of nodes", nodes, MAX_NODES)?;
    if options.dry_run_nodes.is_some() {
        return Err(Error::argument("a dry run has one queue, so it cannot be simulated"));
    }
    let transport = Arc::new(InProcess::default());
    let link = |node| Link { node, nodes, transport: Some(transport.clone()) };
    let executors = (0..nodes).map(|node| Executor::from_options(options, link(node), nodes));
    let executors = executors.collect::<Result<Vec<_>>>()?;
    transport.0.get_or_init(|| executors.iter().map(Arc::downgrade).collect());
    let queues = executors.into_iter().map(|executor| Queue::start(options, executor));
    let queues = queues.collect::<Result<Vec<_>>>()?;

    let run =
        |mut queue: Queue| program(&mut queue).and_then(|result| queue.finish().map(|()| result));
    let mut outcomes = thread::scope(|scope| {
        let spawn = |queue| thread::Builder::new().spawn_scoped(scope, || run(queue));
        let join = |node: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
            node.map_err(Error::no_thread)?
                .join()
                .unwrap_or_else(|it| std::panic::resume_unwind(it))
        };
        Vec::from_iter(queues.into_iter().map(spawn)).into_iter().map(join).collect::<Vec<_>>()
    });
    // A node that only saw another one leave is not the cause.
    let is_cause =
        |it: &Result<R>| it.as_ref().is_err_and(|error| error.kind() != ErrorKind::Cluster);
    if let Some(cause) = outcomes.iter().position(is_cause) {
        outcomes.swap(0, cause);
    }
    outcomes.into_iter().collect()
}

/// Collective tasks that run in the same order on every node. Those of different groups may overlap.
#[derive(Clone, Debug)]
pub struct CollectiveGroup {
    pub(crate) effect: Effect,
    rounds: Arc<AtomicU64>,
    #[cfg(feature = "mpi")]
    pub(crate) mpi: Option<Arc<crate::mpi::OwnedCommunicator>>,
}

impl CollectiveGroup {
    pub(crate) fn new(effect: Effect) -> Self {
        Self {
            effect,
            rounds: Arc::default(),
            #[cfg(feature = "mpi")]
            mpi: None,
        }
    }
}

/// Lets the calls of one collective task, on all nodes, talk to each other.
#[derive(Debug)]
pub struct Communicator {
    pub(crate) executor: Arc<Executor>,
    pub(crate) group: CollectiveGroup,
    pub(crate) task: Id,
    pub(crate) history: u64,
}

impl Communicator {
    /// This node's number.
    pub fn node(&self) -> usize {
        self.executor.link().node
    }

    /// How many nodes there are.
    pub fn nodes(&self) -> usize {
        self.executor.link().nodes
    }

    /// The group's own MPI communicator, in which each node is the rank of its number.
    ///
    /// There is one if the group is from [`Queue::mpi_group`], and the nodes are the ranks of a job.
    /// Unlike [`all_gather`](Self::all_gather), its calls do not return when another node fails.
    #[cfg(feature = "mpi")]
    pub fn mpi(&self) -> Option<&mpi::topology::SimpleCommunicator> {
        self.group.mpi.as_ref().map(|owned| owned.get())
    }

    /// Waits until every node has called this, and returns the values of each.
    pub fn all_gather<T: Data>(&mut self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let round = self.group.rounds.fetch_add(1, Ordering::Relaxed);
        let tag = Tag::Collective { group: self.group.effect.object, round, history: self.history };
        let bounds = Cuboid::line(self.node()..self.node() + 1);
        for node in 0..self.nodes() {
            let bytes = bytemuck::cast_slice(values).to_vec();
            self.executor
                .send(node, Message::Data(tag, Parcel { sender: self.node(), bounds, bytes }));
        }
        let mut parcels =
            self.executor.await_parcels(self.task, tag, &Cuboid::line(0..self.nodes()))?;
        parcels.sort_by_key(|parcel| parcel.bounds.start);
        Ok(parcels.iter().map(|parcel| bytemuck::pod_collect_to_vec(&parcel.bytes)).collect())
    }
}

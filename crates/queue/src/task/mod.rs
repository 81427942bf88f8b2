//! Tasks: what the user submits. They are checked and ordered on the submitting thread, so a
//! refusal comes from the call that caused it and leaves the queue as it was.

mod borders;
mod builder;
mod graph;
mod outline;
mod wgsl;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

pub use builder::RangeTask;
pub(crate) use graph::TaskGraph;
pub(crate) use outline::{Outline, Topology};
pub use wgsl::Wgsl;

use crate::access::{Access, Accesses, Call, Effect, Reduction};
use crate::buffer::{BufferInfo, Handle};
use crate::device::{Memory, Shader};
use crate::error::catch;
use crate::geometry::{Cuboid, Region, Split};
use crate::order::{Dependencies, Id};
use crate::{Error, Result, TaskError, TaskKind};

#[derive(Debug)]
pub(crate) struct Task {
    pub id: Id,
    /// A hash of the program up to and with this task, if there are other nodes.
    pub history: u64,
    pub dependencies: Dependencies,
    pub kind: TaskKind,
    pub name: String,
    pub range: Cuboid,
    pub rank: usize,
    pub split: Split,
    pub buffers: Vec<BufferUse>,
    pub accesses: Vec<Access>,
    pub reductions: Vec<Reduction>,
    pub effects: Vec<Effect>,
    /// The nodes from 0 to this have a share of the work.
    pub working_nodes: usize,
    /// This node's share.
    pub chunks: Vec<LocalChunk>,
    pub body: Option<Body>,
}

/// What a task does to one buffer.
#[derive(Debug)]
pub(crate) struct BufferUse {
    pub info: Arc<BufferInfo>,
    /// For each working node. A reduction counts as a write by node 0.
    pub by_node: Vec<Footprint>,
    pub total: Footprint,
    /// What one access writes and another only reads.
    pub aliased: Region,
}

impl BufferUse {
    pub fn new(handle: &Handle) -> Self {
        let (total, aliased) = Default::default();
        Self { info: handle.info.clone(), by_node: Vec::new(), total, aliased }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    /// The elements whose old values are needed.
    pub reads: Region,
    pub writes: Region,
}

#[derive(Debug)]
pub(crate) struct LocalChunk {
    pub memory: Memory,
    pub bounds: Cuboid,
    /// For each access.
    pub regions: Vec<Region>,
}

type Outcome = Result<(), TaskError>;

pub(crate) enum Body {
    /// A task's closure, without its types.
    Closure(Box<dyn Fn(Call<'_>) -> Outcome + Send + Sync>),
    Wgsl(Box<Shader>),
}

impl Body {
    pub fn new<const K: usize, A: Accesses<K>>(
        kept: A::Kept,
        body: impl for<'a> Fn(&Task, &Cuboid, A::Views<'a>) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        Self::Closure(Box::new(move |call| {
            let mut call = call;
            body(call.task, call.chunk, A::bind(&kept, &mut call))
        }))
    }

    /// For a task with at most one chunk on each node.
    pub fn once<const K: usize, A: Accesses<K>>(
        kept: A::Kept,
        body: impl for<'a> FnOnce(&Task, A::Views<'a>) -> Outcome + Send + 'static,
    ) -> Self {
        let body = Mutex::new(Some(body));
        Self::new::<K, A>(kept, move |task, _, views| {
            body.lock().take().expect("the task has one chunk here")(task, views)
        })
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Task {
    /// A task that touches nothing and runs nothing, and is not yet in the graph.
    pub fn bare(kind: TaskKind, name: String) -> Self {
        Self {
            id: 0,
            history: 0,
            dependencies: Dependencies::new(),
            kind,
            name,
            range: Cuboid::EMPTY,
            rank: 0,
            split: Split::ROWS,
            buffers: Vec::new(),
            accesses: Vec::new(),
            reductions: Vec::new(),
            effects: Vec::new(),
            working_nodes: 0,
            chunks: Vec::new(),
            body: None,
        }
    }

    /// What each access needs for `chunk`.
    pub fn regions(&self, chunk: &Cuboid) -> Result<Vec<Region>> {
        let region = |access: &Access| {
            access.mapper.map(chunk, &self.range, &self.buffers[access.slot].info.extent)
        };
        catch(format_args!("a mapper of task `{}`", self.name), || {
            Ok(self.accesses.iter().map(region).collect())
        })
    }

    pub fn call(&self, call: Call<'_>) -> Result<()> {
        let Some(Body::Closure(closure)) = &self.body else { return Ok(()) };
        catch(format_args!("task `{}`", self.name), || {
            closure(call).map_err(|cause| Error::returned_by(&self.name, cause))
        })
    }

    /// The buffer and the elements that `regions` write though `written` already has them. Otherwise
    /// they are added to `written`, which has an entry for each buffer.
    pub fn claim_writes(&self, regions: &[Region], written: &mut [Region]) -> Result<(), String> {
        let writes = self.accesses.iter().zip(regions).filter(|(access, _)| access.mode.writes());
        for (access, region) in writes {
            let written = &mut written[access.slot];
            if written.overlaps(region) {
                return Err(self.buffers[access.slot].info.describe(&written.intersection(region)));
            }
            written.add(region);
        }
        Ok(())
    }
}

//! Cuts a task into chunks, works out what each touches, and refuses what cannot run.

use super::{Body, BufferUse, Footprint, LocalChunk, Task, borders};
use crate::access::{Declarations, Mode};
use crate::buffer::Handle;
use crate::device::Memory;
use crate::geometry::{Bounds, Cuboid, Region, Split};
use crate::{Error, ErrorKind, Result, TaskKind};

/// Where a queue stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Topology {
    /// Tells this queue from the others in the process.
    pub queue: u64,
    pub node: usize,
    pub nodes: usize,
    pub devices: usize,
    pub has_gpus: bool,
}

impl Topology {
    pub fn check_owner(&self, task: &str, buffer: &Handle) -> Result<()> {
        if buffer.queue == self.queue {
            return Ok(());
        }
        let name = &buffer.info.name;
        Err(Error::argument(format!(
            "task `{task}` uses buffer `{name}`, which is another queue's"
        )))
    }
}

/// A task before its accesses are known.
#[derive(Debug)]
pub(crate) struct Outline {
    pub kind: TaskKind,
    pub name: String,
    pub range: Cuboid,
    pub rank: usize,
    pub split: Split,
    pub oversubscription: usize,
}

impl Outline {
    pub fn new<const K: usize>(kind: TaskKind, name: String, range: Bounds<K>) -> Self {
        Self { kind, name, range: range.cuboid(), rank: K, split: Split::ROWS, oversubscription: 1 }
    }

    /// Takes all but the handles from `declarations`.
    pub fn into_task(
        self,
        declarations: &mut Declarations,
        body: Body,
        topology: Topology,
    ) -> Result<Task> {
        let mut task = Task {
            range: self.range,
            rank: self.rank,
            split: self.split,
            buffers: declarations.handles.iter().map(|handle| BufferUse::new(handle)).collect(),
            accesses: std::mem::take(&mut declarations.accesses),
            reductions: std::mem::take(&mut declarations.reductions),
            effects: std::mem::take(&mut declarations.effects),
            body: Some(body),
            ..Task::bare(self.kind, self.name)
        };
        check_declarations(&task, declarations, topology)?;

        let node_chunks: Vec<_> = task.split.cut(task.range, topology.nodes).collect();
        task.working_nodes = node_chunks.len().max(1);
        if let Some(&own) = node_chunks.get(topology.node) {
            task.chunks = local_chunks(&task, own, self.oversubscription, topology)?;
        }
        let local = task.chunks.iter().map(|chunk| &chunk.regions[..]);
        check_writes(&task, local.clone())?;
        if topology.nodes == 1 {
            let needs = vec![Needs::of(&task, local)];
            settle(&mut task, needs);
        } else {
            let regions = node_chunks.iter().map(|chunk| task.regions(chunk));
            let regions = regions.collect::<Result<Vec<_>>>()?;
            check_writes(&task, regions.iter().map(|regions| &regions[..]))?;
            if let Some(own) = regions.get(topology.node) {
                check_consistency(&task, own)?;
            }
            let needs = (0..task.working_nodes)
                .map(|node| Needs::of(&task, regions.get(node).map(|it| &it[..]).into_iter()));
            let needs = needs.collect();
            settle(&mut task, needs);
        }
        Ok(task)
    }
}

fn check_declarations(task: &Task, declarations: &Declarations, topology: Topology) -> Result<()> {
    let refuse = |reason: &str| Err(Error::argument(format!("task `{}` {reason}", task.name)));
    match task.body {
        Some(Body::Wgsl(_)) if !topology.has_gpus => {
            return refuse(
                "is in WGSL, and this queue's devices are CPUs\n\
                 help: give the queue GPUs with `Options::gpus`, or a closure to `run`",
            );
        }
        Some(Body::Closure(_)) if topology.has_gpus && task.kind == TaskKind::Kernel => {
            return refuse(
                "is a kernel for the CPU, and this queue's devices are GPUs\n\
                 help: GPUs run the kernels of `run_wgsl`; a closure can be a host task, and a \
                 model's task needs a queue with CPU devices",
            );
        }
        _ => {}
    }
    declarations.handles.iter().try_for_each(|handle| topology.check_owner(&task.name, handle))?;
    for (position, effect) in task.effects.iter().enumerate() {
        if task.kind == TaskKind::Kernel {
            return refuse("is a kernel, and only host tasks can have side effects");
        } else if effect.queue != topology.queue {
            return refuse("uses a host object or a group of another queue");
        } else if task.effects[..position].contains(effect) {
            return refuse("names the same host object twice");
        }
    }
    for (position, reduction) in task.reductions.iter().enumerate() {
        let buffer = &task.buffers[reduction.slot].info;
        let (name, elements) = (&buffer.name, buffer.extent.volume());
        if elements != 1 {
            return refuse(&format!(
                "reduces into buffer `{name}`, which has {elements} elements, not 1"
            ));
        } else if task.accesses.iter().any(|access| access.slot == reduction.slot)
            || task.reductions[..position].iter().any(|other| other.slot == reduction.slot)
        {
            return refuse(&format!("reduces into buffer `{name}`, and has another access to it"));
        }
    }
    task.accesses.iter().try_for_each(|access| {
        let buffer = &task.buffers[access.slot].info;
        access.mapper.check(&task.name, &buffer.name, buffer.rank)
    })
}

fn local_chunks(
    task: &Task,
    own: Cuboid,
    oversubscription: usize,
    Topology { devices, has_gpus, .. }: Topology,
) -> Result<Vec<LocalChunk>> {
    let is_kernel = task.kind == TaskKind::Kernel;
    let mut chunks = Vec::new();
    for (device, share) in task.split.cut(own, if is_kernel { devices } else { 1 }).enumerate() {
        let memory = if is_kernel { Memory::Device(device) } else { Memory::Host };
        for bounds in task.split.cut(share, oversubscription) {
            let chunk = LocalChunk { memory, bounds, regions: task.regions(&bounds)? };
            let has_borders = has_gpus && is_kernel && oversubscription == 1;
            match has_borders.then(|| borders::cut(task, &chunk)).flatten() {
                Some(parts) => chunks.extend(parts),
                None => chunks.push(chunk),
            }
        }
    }
    Ok(chunks)
}

fn check_writes<'a>(task: &Task, mut chunks: impl Iterator<Item = &'a [Region]>) -> Result<()> {
    let mut written = vec![Region::default(); task.buffers.len()];
    chunks.try_for_each(|regions| task.claim_writes(regions, &mut written)).map_err(|overlap| {
        let message = format!(
            "task `{}` writes {overlap} from more than one chunk or access\n\
             help: give each chunk its own elements, or keep the task whole with `constrain_split`",
            task.name
        );
        Error::new(ErrorKind::OverlappingWrites, message)
    })
}

/// Other nodes know only what this node's whole chunk maps to, and its devices must agree with that.
fn check_consistency(task: &Task, node_regions: &[Region]) -> Result<()> {
    for (position, (access, expected)) in task.accesses.iter().zip(node_regions).enumerate() {
        let mut found = Region::default();
        task.chunks.iter().for_each(|chunk| found.add(&chunk.regions[position]));
        if !expected.contains(&found) || access.mode.writes() && !found.contains(expected) {
            let buffer = &task.buffers[access.slot].info;
            return Err(Error::argument(format!(
                "a mapper of task `{}` gives {} for a node's chunk, but {} for its parts",
                task.name,
                buffer.describe(expected),
                found.describe(buffer.rank),
            )));
        }
    }
    Ok(())
}

/// What one node touches of one buffer.
#[derive(Clone, Default)]
struct Needs {
    footprint: Footprint,
    only_read: Region,
}

impl Needs {
    /// One for each buffer.
    fn of<'a>(task: &Task, chunks: impl Iterator<Item = &'a [Region]>) -> Vec<Self> {
        let mut needs = vec![Self::default(); task.buffers.len()];
        for (access, region) in chunks.flat_map(|regions| task.accesses.iter().zip(regions)) {
            let Self { footprint, only_read } = &mut needs[access.slot];
            if access.mode.reads() {
                footprint.reads.add(region);
            }
            match access.mode {
                Mode::Read => only_read.add(region),
                Mode::Update | Mode::Discard => footprint.writes.add(region),
            }
        }
        needs
    }
}

/// Fills in the task's buffers from the needs of each node.
fn settle(task: &mut Task, needs: Vec<Vec<Needs>>) {
    for node in needs {
        for (buffer, Needs { footprint, only_read }) in task.buffers.iter_mut().zip(node) {
            buffer.total.reads.add(&footprint.reads);
            buffer.total.writes.add(&footprint.writes);
            buffer.aliased.add(&only_read);
            buffer.by_node.push(footprint);
        }
    }
    for buffer in &mut task.buffers {
        buffer.aliased = buffer.aliased.intersection(&buffer.total.writes);
        if !buffer.aliased.is_empty() {
            // A discarding write keeps what another access reads.
            for node in &mut buffer.by_node {
                node.reads.add(&node.writes.intersection(&buffer.aliased));
            }
        }
    }
    for reduction in &task.reductions {
        let buffer = &mut task.buffers[reduction.slot];
        let element = Region::from(Cuboid::UNIT);
        let reads = if reduction.includes_old_value { element.clone() } else { Region::default() };
        buffer.total = Footprint { reads, writes: element };
        buffer.by_node[0] = buffer.total.clone();
    }
}

//! A device made of threads and pages. The host is one too.
//!
//! The executor lends allocations only to an instruction whose dependencies have finished. So while
//! it runs, nothing else writes what it reads, or touches what it writes.

#![allow(unsafe_code)]

use std::any::Any;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use bayplan_memory::Pages;
use bayplan_threads::ThreadLimit;

use super::parts::{Part, divide};
use super::{Device, Launch, Placed, Storage, Unused};
use crate::access::Call;
use crate::buffer::Data;
use crate::geometry::{Cuboid, Layout, Region};
use crate::{Error, Result, TaskError, TaskKind};

/// A few parts for each thread even out the threads' speeds.
const PARTS_PER_THREAD: usize = 4;
/// A reduction is cut the same way at any thread count, so that it has the same bits.
const REDUCTION_PARTS: usize = 64;

/// A memory, and a limit on the threads of the process's pool that share each kernel in it.
#[derive(Debug)]
pub struct CpuDevice {
    threads: usize,
}

impl CpuDevice {
    /// A device on which `threads` share each kernel.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1) }
    }

    /// Gives each part's results in order.
    fn share_out<T: Send + Sync>(
        &self,
        parts: &[Part],
        run: impl Fn(&Part) -> T + Sync,
    ) -> Result<Vec<T>> {
        let Some(threads) = NonZeroUsize::new(self.threads).filter(|_| parts.len() > 1) else {
            return Ok(parts.iter().map(run).collect());
        };
        let results = Vec::from_iter(parts.iter().map(|_| OnceLock::new()));
        ThreadLimit::new(threads).map_err(Error::no_thread)?.run(parts.len(), &|position, _| {
            results[position].get_or_init(|| run(&parts[position]));
        });
        Ok(results.into_iter().filter_map(OnceLock::into_inner).collect())
    }
}

impl Device for CpuDevice {
    fn lanes(&self) -> usize {
        self.threads
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Storage>, TaskError> {
        Ok(Arc::new(Pages::allocate(bytes)?))
    }

    fn reserve(&self, bytes: usize) -> Option<Arc<dyn Storage>> {
        Some(Arc::new(Pages::reserve(bytes).ok()?))
    }

    fn copy(&self, from: &Placed, to: &Placed, region: &Region) -> Result<(), TaskError> {
        let (source, target) = (from.host_address(), to.host_address());
        assert!(source != target && from.layout.element_bytes == to.layout.element_bytes);
        assert!((to.storage() as &dyn Any).is::<Pages>(), "user memory is only read");
        for part in region.boxes() {
            assert!(from.layout.bounds.contains(part) && to.layout.bounds.contains(part));
            let axis = from.layout.run_axis(part).max(to.layout.run_axis(part));
            let bytes = from.layout.run_bytes(part, axis);
            for index in Layout::run_starts(part, axis) {
                let (read, write) = (from.layout.offset(&index), to.layout.offset(&index));
                // SAFETY: the run is within both allocations, which differ. See also the module.
                unsafe { ptr::copy_nonoverlapping(source.add(read), target.add(write), bytes) };
            }
        }
        Ok(())
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let Launch { task, chunk, accesses, partial_results, .. } = launch;
        let count = match task.kind {
            _ if task.split.is_undivided => 1,
            TaskKind::Kernel if !task.reductions.is_empty() => REDUCTION_PARTS,
            TaskKind::Kernel if self.threads > 1 => self.threads * PARTS_PER_THREAD,
            _ => 1,
        };
        let results = self.share_out(&divide(task, chunk, count)?, |part| {
            let mut results =
                Vec::from_iter(task.reductions.iter().map(|it| it.fold.identity.clone()));
            Call::make(task, &part.bounds, &part.regions, accesses, &mut results)?;
            Ok(results)
        })?;
        let results = results.into_iter().collect::<Result<Vec<_>>>()?;
        for (position, (reduction, target)) in
            task.reductions.iter().zip(partial_results).enumerate()
        {
            let total = reduction.fold.over(results.iter().map(|part| &part[position][..]));
            write_bytes(target, &target.layout.bounds, &total, &target.layout.bounds);
        }
        Ok(())
    }
}

impl Storage for Pages {
    fn commit(
        &self,
        bytes: usize,
        runs: &mut dyn Iterator<Item = Range<usize>>,
    ) -> Result<(), TaskError> {
        const LARGE: usize = 1 << 30;
        // Touching more than the machine has would get the process killed, but asking is refused.
        if bytes >= LARGE {
            Self::allocate(bytes)?;
        }
        runs.for_each(|run| self.will_fill(run));
        Ok(())
    }

    fn release(&self, bytes: &Unused) {
        // SAFETY: that nothing refers to them is what `Unused` stands for.
        unsafe { Self::release(self, bytes.bytes()) };
    }
}

/// The values that a buffer was created from.
pub(crate) struct UserData(Box<dyn AsBytes>);

trait AsBytes: Send + Sync {
    fn as_bytes(&self) -> &[u8];
}

impl<T: Data> AsBytes for Vec<T> {
    fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl UserData {
    pub fn new<T: Data>(values: Vec<T>) -> Self {
        Self(Box::new(values))
    }
}

impl Storage for UserData {}

impl fmt::Debug for UserData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserData").finish_non_exhaustive()
    }
}

impl Placed {
    /// The first byte, of storage that the CPU can reach.
    pub fn host_address(&self) -> *mut u8 {
        let storage = self.storage() as &dyn Any;
        let bytes = match storage.downcast_ref::<UserData>() {
            Some(data) => ptr::from_ref(data.0.as_bytes()).cast_mut(),
            None => storage.downcast_ref::<Pages>().expect("the CPU cannot reach this").as_ptr(),
        };
        assert!(self.layout.bytes() <= bytes.len());
        bytes.cast()
    }
}

/// The elements of `part`, row-major.
pub(crate) fn read_bytes(from: &Placed, part: &Cuboid) -> Vec<u8> {
    let mut bytes = vec![0; part.volume() * from.layout.element_bytes];
    read_bytes_into(from, part, &mut bytes);
    bytes
}

pub(crate) fn read_bytes_into(from: &Placed, part: &Cuboid, bytes: &mut [u8]) {
    assert!(from.layout.bounds.contains(part));
    let (source, mut filled) = (from.host_address(), 0);
    for run in from.layout.runs(part) {
        // SAFETY: the run is within the allocation. See also the module.
        let run = unsafe { std::slice::from_raw_parts(source.add(run.start), run.len()) };
        bytes[filled..][..run.len()].copy_from_slice(run);
        filled += run.len();
    }
}

/// Writes `part` from `bytes`, which hold the elements of `held` row-major.
pub(crate) fn write_bytes(to: &Placed, part: &Cuboid, bytes: &[u8], held: &Cuboid) {
    assert!(to.layout.bounds.contains(part));
    let (from, target) = (Layout { bounds: *held, ..to.layout }, to.host_address());
    let axis = from.run_axis(part).max(to.layout.run_axis(part));
    for index in Layout::run_starts(part, axis) {
        let run = &bytes[from.offset(&index)..][..from.run_bytes(part, axis)];
        // SAFETY: the run is within the allocation. See also the module.
        unsafe {
            ptr::copy_nonoverlapping(run.as_ptr(), target.add(to.layout.offset(&index)), run.len())
        };
    }
}

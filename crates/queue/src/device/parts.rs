//! Cutting a device's chunk among its threads.
//!
//! The scheduler never sees these parts, so its cost does not grow with the number of cores.

use crate::Result;
use crate::geometry::{Cuboid, Region};
use crate::task::{LocalChunk, Task};

/// A piece of a chunk.
#[derive(Debug)]
pub struct Part {
    /// Its indices.
    pub bounds: Cuboid,
    /// For each access, its elements.
    pub regions: Vec<Region>,
}

/// Up to `count` parts that can run at once. The chunk stays whole if they would write the same
/// elements, or touch any that the chunk does not.
pub(super) fn divide(task: &Task, chunk: &LocalChunk, count: usize) -> Result<Vec<Part>> {
    let whole = || Ok(vec![Part { bounds: chunk.bounds, regions: chunk.regions.clone() }]);
    let mut written = vec![Region::default(); task.buffers.len()];
    let mut parts = Vec::new();
    for bounds in task.split.cut(chunk.bounds, count) {
        if bounds == chunk.bounds {
            return whole();
        }
        let regions = task.regions(&bounds)?;
        let is_within = chunk.regions.iter().zip(&regions).all(|(all, own)| all.contains(own));
        if !is_within || task.claim_writes(&regions, &mut written).is_err() {
            return whole();
        }
        parts.push(Part { bounds, regions });
    }
    Ok(parts)
}

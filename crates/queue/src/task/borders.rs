//! Cuts the borders off a GPU's share of a stencil, so that halos travel while the rest is computed.

use super::{LocalChunk, Task};
use crate::access::Mode;
use crate::geometry::{Cuboid, Region};

/// A smaller share takes less time than the launches that this adds.
const MIN_VOLUME: usize = 1 << 18;
/// The borders along an axis are cut off only if each is at most this fraction of the share.
const BORDER_DIVISOR: usize = 8;

/// The borders that other shares read, and then the interior. Absent if it is better left whole.
pub(super) fn cut(task: &Task, share: &LocalChunk) -> Option<Vec<LocalChunk>> {
    if share.bounds.volume() < MIN_VOLUME || task.split.is_undivided || !task.reductions.is_empty()
    {
        return None;
    }
    let (mut interior, mut parts) = (share.bounds, Vec::new());
    for axis in 0..task.rank.min(2) {
        let width = halo(task, share, axis).next_multiple_of(task.split.granularity[axis]);
        if width == 0 || width > share.bounds.len(axis) / BORDER_DIVISOR {
            continue;
        }
        if interior.start[axis] > task.range.start[axis] {
            parts.push(interior.with(axis, interior.start[axis]..interior.start[axis] + width));
            interior.start[axis] += width;
        }
        if interior.end[axis] < task.range.end[axis] {
            parts.push(interior.with(axis, interior.end[axis] - width..interior.end[axis]));
            interior.end[axis] -= width;
        }
    }
    if parts.is_empty() {
        return None;
    }
    let chunk = |bounds: Cuboid| {
        Some(LocalChunk { bounds, regions: task.regions(&bounds).ok()?, ..*share })
    };
    let chunks = parts.into_iter().chain([interior]).map(chunk).collect::<Option<Vec<_>>>()?;
    is_equivalent(task, share, &chunks).then_some(chunks)
}

/// How far the reads reach past the share along `axis`, if they are at its own indices.
fn halo(task: &Task, share: &LocalChunk, axis: usize) -> usize {
    let reads =
        task.accesses.iter().zip(&share.regions).filter(|(access, _)| access.mode == Mode::Read);
    let hulls =
        reads.filter_map(|(_, region)| region.hull().filter(|it| it.contains(&share.bounds)));
    let reach = |hull: Cuboid| {
        (share.bounds.start[axis] - hull.start[axis]).max(hull.end[axis] - share.bounds.end[axis])
    };
    hulls.map(reach).filter(|&it| it <= share.bounds.len(axis) / BORDER_DIVISOR).max().unwrap_or(0)
}

/// Whether the chunks touch just what the share does, and none writes what another does.
fn is_equivalent(task: &Task, share: &LocalChunk, chunks: &[LocalChunk]) -> bool {
    let mut written = vec![Region::default(); task.buffers.len()];
    chunks.iter().all(|chunk| task.claim_writes(&chunk.regions, &mut written).is_ok())
        && share.regions.iter().enumerate().all(|(access, whole)| {
            let mut touched = Region::default();
            chunks.iter().for_each(|chunk| touched.add(&chunk.regions[access]));
            whole.contains(&touched) && touched.contains(whole)
        })
}

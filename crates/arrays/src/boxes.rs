//! Boxes of row-major arrays, each a range on every axis.

use std::ops::Range;

use bayplan_tensor::shape::{self, Dims, Offsets, unravel};

pub type Ranges = Vec<Range<usize>>;

pub fn shape_of(ranges: &[Range<usize>]) -> Dims {
    ranges.iter().map(Range::len).collect()
}

pub fn volume(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).fold(1, usize::saturating_mul)
}

pub fn intersection(a: &[Range<usize>], b: &[Range<usize>]) -> Ranges {
    let shared = |(a, b): (&Range<usize>, &Range<usize>)| {
        let start = a.start.max(b.start);
        start..a.end.min(b.end).max(start)
    };
    a.iter().zip(b).map(shared).collect()
}

/// Every index in a box, row-major.
pub fn indices(ranges: Ranges) -> impl Iterator<Item = Dims> {
    let shape = shape_of(&ranges);
    (0..volume(&ranges)).map(move |number| {
        unravel(number, &shape).iter().zip(&ranges).map(|(at, range)| range.start + at).collect()
    })
}

/// The indices of the chunks that `part` touches.
pub fn chunks_in(part: &[Range<usize>], chunk: &[usize]) -> impl Iterator<Item = Dims> + use<> {
    let touched = |(range, &len): (&Range<usize>, &usize)| {
        if range.is_empty() { 0..0 } else { range.start / len..range.end.div_ceil(len) }
    };
    indices(part.iter().zip(chunk).map(touched).collect())
}

/// The elements of the chunk at `index`, which may reach past the array's end.
pub fn chunk_box(index: &[usize], chunk: &[usize]) -> Ranges {
    index.iter().zip(chunk).map(|(at, len)| at * len..(at + 1) * len).collect()
}

/// Copies `part` between two boxes around it, whose elements have `width` bytes.
pub fn copy(
    part: &[Range<usize>],
    width: usize,
    (source, from): (&[u8], &[Range<usize>]),
    (target, to): (&mut [u8], &[Range<usize>]),
) {
    if volume(part) == 0 {
        return;
    }
    let (len, [reads, writes]) = shape::runs(part, [from, to]);
    for (read, write) in reads.zip(writes) {
        target[write * width..][..len * width]
            .copy_from_slice(&source[read * width..][..len * width]);
    }
}

/// Where the elements of a box lie in memory.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub first: usize,
    pub strides: shape::Strides,
}

impl Strided {
    /// Those of `part`, in the row-major box `around` it.
    pub fn within(part: &[Range<usize>], around: &[Range<usize>]) -> Self {
        let strides = shape::strides(&shape_of(around));
        let skipped =
            |axis: usize| (part[axis].start - around[axis].start) * strides[axis] as usize;
        Self { first: (0..part.len()).map(skipped).sum(), strides }
    }

    /// The same elements with other axes, each one of these or else a new one that repeats them.
    pub fn arranged(self, axes: &[Option<usize>]) -> Self {
        let strides = axes.iter().map(|axis| axis.map_or(0, |axis| self.strides[axis]));
        Self { strides: strides.collect(), ..self }
    }

    /// Moved by `count` elements along `axis`.
    pub fn shifted(self, axis: usize, count: usize) -> Self {
        Self { first: self.first + count * self.strides[axis] as usize, ..self }
    }
}

/// Evenly spaced elements.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub first: usize,
    pub step: usize,
}

/// Walks `shape` in several layouts at once. `visit` gets a row of each, and their length.
pub fn for_each_row<const N: usize>(
    shape: &[usize],
    layouts: [Strided; N],
    mut visit: impl FnMut([Row; N], usize),
) {
    /// Rows are at most this long, so that the buffers for one stay in the cache.
    const MAX_ROW: usize = 4096;
    /// A shorter last axis, such as the channels of a pixel, is not worth a call for each row.
    const MIN_ROW: usize = 16;

    if shape.contains(&0) {
        return;
    }
    let axes = 0..shape.len();
    let axis = axes.clone().rfind(|&at| shape[at] >= MIN_ROW).or(axes.max_by_key(|&at| shape[at]));
    let mut outer: Dims = shape.iter().copied().collect();
    let len = axis.map_or(1, |axis| std::mem::replace(&mut outer[axis], 1));
    let steps = layouts.map(|it| axis.map_or(0, |axis| it.strides[axis] as usize));
    let mut firsts = layouts.map(|it| Offsets::new(&outer, &it.strides, it.first));
    for _ in 0..outer.iter().product() {
        let firsts = firsts.each_mut().map(|it| it.next().expect("there is one for each row"));
        for done in (0..len).step_by(MAX_ROW) {
            let row = |at: usize| Row { first: firsts[at] + done * steps[at], step: steps[at] };
            visit(std::array::from_fn(row), MAX_ROW.min(len - done));
        }
    }
}

/// Copies elements of `width` bytes between any two layouts.
pub fn copy_strided(
    shape: &[usize],
    width: usize,
    (source, from): (&[u8], Strided),
    (target, to): (&mut [u8], Strided),
) {
    fn copy_row<const W: usize>(
        source: &[u8],
        target: &mut [u8],
        [from, to]: [Row; 2],
        len: usize,
    ) {
        let (source, target) = (source.as_chunks::<W>().0, target.as_chunks_mut::<W>().0);
        if (from.step, to.step) == (1, 1) {
            return target[to.first..][..len].copy_from_slice(&source[from.first..][..len]);
        }
        (0..len)
            .for_each(|at| target[to.first + at * to.step] = source[from.first + at * from.step]);
    }
    let copy_row = match width {
        1 => copy_row::<1>,
        2 => copy_row::<2>,
        4 => copy_row::<4>,
        _ => copy_row::<8>,
    };
    for_each_row(shape, [from, to], |rows, len| copy_row(source, target, rows, len));
}

/// Fills `target` row-major, each element from the sum of one of `offsets` for each axis.
pub fn gather(offsets: &[Vec<usize>], width: usize, source: &[u8], target: &mut [u8]) {
    let Some((columns, outer)) = offsets.split_last() else {
        return target.copy_from_slice(&source[..width]);
    };
    let rows = target.chunks_exact_mut((columns.len() * width).max(1));
    for (index, row) in indices(outer.iter().map(|it| 0..it.len()).collect()).zip(rows) {
        let first: usize = index.iter().zip(outer).map(|(&at, offsets)| offsets[at]).sum();
        for (element, column) in row.chunks_exact_mut(width).zip(columns) {
            element.copy_from_slice(&source[(first + column) * width..][..width]);
        }
    }
}

//! What a task sees of a buffer.
//!
//! Views point into memory that other threads use at the same time. That is sound because a view
//! gives out only elements of its own region, and because no region that is being written is in any
//! other view or copy. Between instructions their dependencies see to that, and within one,
//! `task::outline` and `device::parts`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::{array, fmt, ptr};

use crate::buffer::{BufferInfo, Data};
use crate::device::Placed;
use crate::geometry::{Bounds, Cuboid, Region};
use crate::{Error, ErrorKind};

/// The elements of a buffer that a chunk may read, at the buffer's own indices.
///
/// Touching any other element ends the task with an error of the kind
/// [`OutsideRegion`](ErrorKind::OutsideRegion). Where each of a chunk's regions is one box, a loop
/// along the last axis vectorises with those checks. [`row`](Self::row) checks once for a whole slice.
pub struct View<'a, T, const N: usize>(RawView<'a, T, N>);

/// The elements of a buffer that a chunk may read and write. It is used like a [`View`].
pub struct ViewMut<'a, T, const N: usize>(RawView<'a, T, N>, PhantomData<&'a mut T>);

struct RawView<'a, T, const N: usize> {
    /// Where the index of all zeros would be, which may be outside the allocation.
    origin: *mut T,
    strides: [usize; N],
    /// The start and the shape of the region's largest box, which settles most checks.
    start: [usize; N],
    shape: [usize; N],
    /// Whether that is all of the region, and the same holds for the chunk's other views.
    ///
    /// An index outside it is then certain to fail, and a check that can only leave a loop does not
    /// keep it from being vectorised. Since all views test one value, the compiler can make a copy
    /// of the loop for that case. With a value for each view, it finds that too costly.
    is_one_box: bool,
    /// Behind a reference, so that no check takes the address of the view.
    grant: &'a Grant<'a>,
}

/// What one access of one chunk is given.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant<'a> {
    pub task: &'a str,
    pub buffer: &'a BufferInfo,
    pub region: &'a Region,
    /// Absent if the region is empty.
    pub placed: Option<&'a Placed>,
}

// SAFETY: a raw view is only a way to reach elements that are `Send` and `Sync`, and the views' methods
// follow the borrowing rules.
unsafe impl<T: Data, const N: usize> Send for RawView<'_, T, N> {}
// SAFETY: as above.
unsafe impl<T: Data, const N: usize> Sync for RawView<'_, T, N> {}

impl<'a, T, const N: usize> RawView<'a, T, N> {
    #[inline(always)]
    fn new(grant: &'a Grant<'a>, is_one_box: bool) -> Self {
        Self { is_one_box, ..Self::locate(grant) }
    }

    fn locate(grant: &'a Grant<'a>) -> Self {
        let (origin, zeros, is_one_box) = (ptr::dangling_mut(), [0; N], false);
        let Some((placed, core)) =
            grant.placed.zip(grant.region.boxes().iter().max_by_key(|it| it.volume()))
        else {
            assert!(grant.region.is_empty());
            return Self { origin, strides: zeros, start: zeros, shape: zeros, is_one_box, grant };
        };
        let (first, stored) = (placed.host_address().cast::<T>(), &placed.layout().bounds);
        assert!(first.is_aligned() && placed.layout().element_bytes == size_of::<T>());
        assert!(grant.region.boxes().iter().all(|part| stored.contains(part)));
        let strides = array::from_fn(|axis| (axis + 1..N).map(|later| stored.len(later)).product());
        let skipped: usize = (0..N).map(|axis| stored.start[axis] * strides[axis]).sum();
        let (origin, core) = (first.wrapping_sub(skipped), Bounds::of(core));
        Self { origin, strides, start: core.start, shape: core.shape(), is_one_box, grant }
    }

    /// Below the start the difference wraps, so one comparison tests both ends.
    #[inline(always)]
    fn is_in_core(&self, axis: usize, at: usize) -> bool {
        at.wrapping_sub(self.start[axis]) < self.shape[axis]
    }

    /// An element within the region.
    #[inline(always)]
    fn element(&self, index: [usize; N]) -> *mut T {
        // The index stays in registers only while its own address is not taken.
        let copy = || array::from_fn(|axis| index[axis]);
        if N > 0 && self.is_one_box {
            for (axis, &at) in index.iter().enumerate() {
                if !self.is_in_core(axis, at) {
                    self.grant.refuse_element::<N>(copy());
                }
            }
        } else {
            self.grant.check_element::<N>(copy());
        }
        self.address(index)
    }

    /// `len` elements along the last axis, all of them within the region.
    #[inline(always)]
    fn row(&self, index: [usize; N], len: usize) -> *mut [T] {
        if len == 0 {
            return ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0);
        }
        let fits = |axis: usize| {
            let len = if axis + 1 == N { len } else { 1 };
            self.is_in_core(axis, index[axis])
                && len <= self.shape[axis] - (index[axis] - self.start[axis])
        };
        if N == 0 || !(0..N).all(fits) {
            self.grant.check_row(index, len);
        }
        ptr::slice_from_raw_parts_mut(self.address(index), len)
    }

    #[inline(always)]
    fn address(&self, index: [usize; N]) -> *mut T {
        // That the last stride is 1 must be known when the loop is compiled.
        let term = |axis: usize| {
            if axis + 1 == N { index[axis] } else { index[axis] * self.strides[axis] }
        };
        self.origin.wrapping_add((0..N).map(term).sum())
    }

    /// The region as stretches of memory, box after box.
    fn runs(&self) -> impl Iterator<Item = *mut [T]> {
        self.grant.placed.into_iter().flat_map(|placed| {
            let runs = self.grant.region.boxes().iter().flat_map(|part| placed.layout().runs(part));
            runs.map(|bytes| {
                let first = placed.host_address().wrapping_add(bytes.start).cast();
                ptr::slice_from_raw_parts_mut(first, bytes.len() / size_of::<T>())
            })
        })
    }

    fn only_run(&self) -> Option<*mut [T]> {
        let mut runs = self.runs();
        let first = runs.next().unwrap_or(self.row([0; N], 0));
        runs.next().is_none().then_some(first)
    }

    fn bounds(&self) -> Bounds<N> {
        Bounds::of(&self.grant.region.hull().unwrap_or(Cuboid::EMPTY))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.grant.buffer.describe(self.grant.region))
    }
}

fn row_box<const N: usize>(index: [usize; N], len: usize) -> Cuboid {
    let row = Bounds { start: index, end: index.map(|at| at.saturating_add(1)) }.cuboid();
    let last = N.saturating_sub(1);
    row.with(last, row.start[last]..row.start[last].saturating_add(len))
}

impl Grant<'_> {
    /// It is a call, since any more code in a loop would keep the compiler from copying that.
    #[inline(never)]
    fn check_element<const N: usize>(&self, index: [usize; N]) {
        let holds = |part: &Cuboid| {
            (0..N).all(|axis| (part.start[axis]..part.end[axis]).contains(&index[axis]))
        };
        if !self.region.boxes().iter().any(holds) {
            self.refuse_element(index);
        }
    }

    #[cold]
    #[inline(never)]
    fn refuse_element<const N: usize>(&self, index: [usize; N]) -> ! {
        self.refuse(row_box(index, 1))
    }

    #[cold]
    #[inline(never)]
    fn check_row<const N: usize>(&self, index: [usize; N], len: usize) {
        self.check(row_box(index, len));
    }

    /// Unwinds unless `wanted` was declared.
    #[cold]
    pub(super) fn check(&self, wanted: Cuboid) {
        // It is empty only if an index is the largest number there is.
        if wanted.is_empty() || !self.region.contains_box(&wanted) {
            self.refuse(wanted);
        }
    }

    /// Unwinds with an error, and without the panic hook's message.
    #[cold]
    fn refuse(&self, wanted: Cuboid) -> ! {
        let (task, name, rank) = (self.task, &self.buffer.name, self.buffer.rank);
        let (wanted, declared) = (wanted.describe(rank), self.region.describe(rank));
        let message = format!(
            "task `{task}` touched {wanted} of buffer `{name}`, and its mapper declared \
             {declared} for that chunk"
        );
        std::panic::resume_unwind(Box::new(Error::new(ErrorKind::OutsideRegion, message)))
    }
}

impl<'a, T: Data, const N: usize> View<'a, T, N> {
    #[inline(always)]
    pub(crate) fn new(grant: &'a Grant<'a>, is_one_box: bool) -> Self {
        Self(RawView::new(grant, is_one_box))
    }

    /// The smallest box around the elements.
    pub fn bounds(&self) -> Bounds<N> {
        self.0.bounds()
    }

    /// `len` elements along the last axis, from `index` on.
    #[inline]
    pub fn row(&self, index: [usize; N], len: usize) -> &'a [T] {
        // SAFETY: the row is within the region, which nothing writes during the task.
        unsafe { &*self.0.row(index, len) }
    }

    /// All the elements, if they are one box that lies in memory without gaps. One row always does,
    /// and so does a box that is whole on every axis but the first. For others it depends on the
    /// allocation.
    pub fn as_slice(&self) -> Option<&'a [T]> {
        // SAFETY: as for `row`.
        self.0.only_run().map(|run| unsafe { &*run })
    }

    /// The elements of a region that is one box, row-major.
    pub(crate) fn to_vec(&self) -> Result<Vec<T>, std::collections::TryReserveError> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.0.grant.region.volume())?;
        // SAFETY: as for `row`.
        self.0.runs().for_each(|run| values.extend_from_slice(unsafe { &*run }));
        Ok(values)
    }
}

impl<'a, T: Data, const N: usize> ViewMut<'a, T, N> {
    #[inline(always)]
    pub(crate) fn new(grant: &'a Grant<'a>, is_one_box: bool) -> Self {
        Self(RawView::new(grant, is_one_box), PhantomData)
    }

    /// The smallest box around the elements.
    pub fn bounds(&self) -> Bounds<N> {
        self.0.bounds()
    }

    /// `len` elements along the last axis, from `index` on.
    #[inline]
    pub fn row(&self, index: [usize; N], len: usize) -> &[T] {
        // SAFETY: the row is within the region, which only this view reaches.
        unsafe { &*self.0.row(index, len) }
    }

    /// The same, to write.
    #[inline]
    pub fn row_mut(&mut self, index: [usize; N], len: usize) -> &mut [T] {
        // SAFETY: as for `row`, and the view is borrowed exclusively.
        unsafe { &mut *self.0.row(index, len) }
    }

    /// All the elements, under the same condition as [`View::as_slice`].
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        // SAFETY: as for `row_mut`.
        self.0.only_run().map(|run| unsafe { &mut *run })
    }

    /// Sets every element.
    pub fn fill(&mut self, value: T) {
        // SAFETY: as for `row_mut`.
        self.0.runs().for_each(|run| unsafe { &mut *run }.fill(value));
    }
}

impl<T: Data, const N: usize> Index<[usize; N]> for View<'_, T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: [usize; N]) -> &T {
        // SAFETY: as for `row`.
        unsafe { &*self.0.element(index) }
    }
}

impl<T: Data, const N: usize> Index<[usize; N]> for ViewMut<'_, T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: [usize; N]) -> &T {
        // SAFETY: as for `row`.
        unsafe { &*self.0.element(index) }
    }
}

impl<T: Data, const N: usize> IndexMut<[usize; N]> for ViewMut<'_, T, N> {
    #[inline(always)]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        // SAFETY: as for `row_mut`.
        unsafe { &mut *self.0.element(index) }
    }
}

impl<T, const N: usize> fmt::Debug for View<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe(f)
    }
}

impl<T, const N: usize> fmt::Debug for ViewMut<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe(f)
    }
}

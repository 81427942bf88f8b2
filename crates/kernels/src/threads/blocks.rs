//! Shares out rectangles of a stack of matrices.

use std::marker::PhantomData;
use std::ops::Range;

use super::Threads;
use crate::Isa;
use crate::transpose::transpose_unchecked;

/// Some rows and columns of one matrix, which only one task writes.
pub(crate) struct Block<'a, T> {
    pub matrix: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    region: Region<'a, T>,
}

/// The memory of a [`Block`]. Its own lengths are private, so that safe code cannot widen it.
struct Region<'a, T> {
    corner: *mut T,
    row_stride: usize,
    height: usize,
    width: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T> Block<'_, T> {
    /// The block's part of its row `index`, counted from its first.
    #[inline(always)]
    pub fn row(&mut self, index: usize) -> &mut [T] {
        let Region { corner, row_stride, height, width, .. } = self.region;
        assert!(index < height);
        // SAFETY: the row lies in the region, which lies in the output and overlaps no other.
        unsafe { std::slice::from_raw_parts_mut(corner.add(index * row_stride), width) }
    }

    /// `len` elements from column `left` on, in each of some rows. It checks the bounds only once.
    #[inline(always)]
    pub fn strip(
        &mut self,
        rows: Range<usize>,
        left: usize,
        len: usize,
    ) -> impl Iterator<Item = &mut [T]> {
        let Region { corner, row_stride, height, width, .. } = self.region;
        assert!(rows.end <= height && left <= width && len <= width - left);
        // SAFETY: each lies in its own row of the region.
        rows.map(move |row| unsafe {
            std::slice::from_raw_parts_mut(corner.add(row * row_stride + left), len)
        })
    }
}

impl Block<'_, f32> {
    /// Sets a rectangle from its columns, which lie `stride` apart in `input`.
    pub fn transpose_from(
        &mut self,
        isa: Isa,
        [top, left]: [usize; 2],
        [rows, columns]: [usize; 2],
        (input, stride): (&[f32], usize),
    ) {
        let Region { corner, row_stride, height, width, .. } = self.region;
        assert!(top + rows <= height && left + columns <= width);
        assert!(columns == 0 || (columns - 1) * stride + rows <= input.len());
        let to = (corner.wrapping_add(top * row_stride + left).cast(), row_stride);
        // SAFETY: the rectangle lies in the region, and `input` has all of its columns.
        unsafe {
            transpose_unchecked::<4>(isa, [rows, columns], (input.as_ptr().cast(), stride), to)
        };
    }
}

struct Shared<T>(*mut T);

// SAFETY: each element is handed to one thread, which is what `Send` allows.
unsafe impl<T: Send> Sync for Shared<T> {}

impl Threads {
    /// Cuts matrices of `[rows, columns]` into blocks of at most `[height, width]`, and calls
    /// `task` on each.
    pub(crate) fn for_each_block<T: Send>(
        &self,
        output: &mut [T],
        extent: [usize; 2],
        block: [usize; 2],
        task: impl Fn(Block<'_, T>) + Sync,
    ) {
        self.for_each_block_with(output, extent, block, &mut [], |block, _| task(block));
    }

    /// The same, where each thread has an equal part of `scratch` to itself.
    pub(crate) fn for_each_block_with<T: Send>(
        &self,
        output: &mut [T],
        [rows, columns]: [usize; 2],
        [height, width]: [usize; 2],
        scratch: &mut [u8],
        task: impl Fn(Block<'_, T>, &mut [u8]) + Sync,
    ) {
        let Some(matrices) = output.len().checked_div(rows * columns) else { return };
        let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
        let start = &Shared(output.as_mut_ptr());
        self.for_each_task(matrices * down * across, scratch, |index, scratch| {
            let (matrix, top, left) =
                (index / (down * across), index / across % down * height, index % across * width);
            let (height, width) = (height.min(rows - top), width.min(columns - left));
            let corner = start.0.wrapping_add((matrix * rows + top) * columns + left);
            let region = Region { corner, row_stride: columns, height, width, borrow: PhantomData };
            let (rows, columns) = (top..top + height, left..left + width);
            task(Block { matrix, rows, columns, region }, scratch);
        });
    }
}

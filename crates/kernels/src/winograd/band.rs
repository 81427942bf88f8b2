//! The tiles that go through the method's steps together.

use std::ops::Range;

use super::Conv;

/// Some whole images, or some rows of tiles of one. Its tiles are numbered in row-major order.
pub(super) struct Band<'a> {
    pub conv: &'a Conv,
    pub input: &'a [f32],
    pub images: Range<usize>,
    pub tile_rows: Range<usize>,
}

impl<'a> Band<'a> {
    pub fn tiles(&self) -> usize {
        self.images.len() * self.tile_rows.len() * self.conv.tile_grid()[1]
    }

    /// Where it begins in the output.
    pub fn start(&self) -> usize {
        let Conv { filters, output: [height, width], .. } = *self.conv;
        (self.images.start * height + self.tile_rows.start * filters.tile) * width * filters.outputs
    }

    /// Finds the input's pixels by their row and column under `tile`. Padding is `None`.
    #[inline(always)]
    pub fn pixels_under(&self, tile: usize) -> impl Fn(usize, usize) -> Option<&'a [f32]> + Copy {
        let (&Conv { filters, input: [height, width], before, .. }, input) =
            (self.conv, self.input);
        let (across, rows) = (self.conv.tile_grid()[1], self.tile_rows.len());
        let (line, left) = (tile / across, tile % across * filters.tile);
        let image = self.images.start + line / rows;
        let top = (self.tile_rows.start + line % rows) * filters.tile;
        #[inline(always)]
        move |row, column| {
            let (y, x) =
                ((top + row).wrapping_sub(before[0]), (left + column).wrapping_sub(before[1]));
            let is_inside = y < height && x < width;
            is_inside.then(|| &input[((image * height + y) * width + x) * filters.inputs..])
        }
    }
}

/// A band's tiles with the even ones first. Their sums are stored in this order.
pub(super) struct Order<'a> {
    tiles: &'a [usize],
    positions: &'a [usize],
    even: usize,
}

impl<'a> Order<'a> {
    pub fn scratch_bytes(tiles: usize) -> usize {
        (2 * tiles * size_of::<usize>()).next_multiple_of(64)
    }

    pub fn new(are_even: impl ExactSizeIterator<Item = bool>, scratch: &'a mut [usize]) -> Self {
        let count = are_even.len();
        let (tiles, positions) = scratch.split_at_mut(count);
        let mut even = 0;
        for (tile, is_even) in are_even.enumerate() {
            // Uneven tiles fill the list from its end.
            let position = if is_even { even } else { count - 1 - (tile - even) };
            (tiles[position], positions[tile]) = (tile, position);
            even += usize::from(is_even);
        }
        Self { tiles, positions, even }
    }

    pub fn even(&self) -> &[usize] {
        &self.tiles[..self.even]
    }

    pub fn uneven(&self) -> &[usize] {
        &self.tiles[self.even..]
    }

    pub fn position(&self, tile: usize) -> usize {
        self.positions[tile]
    }
}

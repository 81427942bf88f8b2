//! Which elements of a reservation have memory, and what their pages come to.

use bayplan_memory::Pages;

use crate::geometry::{Cuboid, Layout, Region, RegionMap};

/// Every change is priced among its neighbours alone, so its cost does not grow with the buffer's.
#[derive(Debug)]
pub(super) struct Commitment {
    layout: Layout,
    elements: RegionMap<()>,
    volume: usize,
}

/// Elements that need memory, and the bytes of the pages that they add.
#[derive(Debug)]
pub(super) struct Addition {
    pub region: Region,
    pub bytes: usize,
}

#[derive(Debug)]
pub(super) struct Removal {
    /// Around the elements that lose their memory.
    pub dropped: Cuboid,
    /// The rows that may share pages with those, as the elements that stay and all others.
    pub kept: Region,
    pub unused: Region,
    pub bytes: usize,
}

/// Whether `paged_bytes` are too many for elements of `bytes`, as for a column of a wide buffer.
pub(super) fn is_wasteful(paged_bytes: usize, bytes: usize) -> bool {
    const TOLERATED: usize = 16 << 20;
    paged_bytes > bytes.saturating_mul(4).max(TOLERATED)
}

impl Commitment {
    pub fn new(layout: Layout) -> Self {
        Self { layout, elements: RegionMap::default(), volume: 0 }
    }

    pub fn boxes(&self) -> impl Iterator<Item = Cuboid> {
        self.elements.boxes().copied()
    }

    /// The bytes of the elements, with those of `addition`.
    pub fn bytes_with(&self, addition: &Addition) -> usize {
        (self.volume + addition.region.volume()) * self.layout.element_bytes
    }

    pub fn addition(&self, boxes: &[Cuboid]) -> Option<Addition> {
        let region = self.elements.missing(boxes);
        let rows = self.rows_around(&region.hull()?);
        let mut near = self.elements.select(&rows, |()| true);
        let before = self.paged_bytes(&near);
        boxes
            .iter()
            .filter_map(|part| part.intersection(&rows))
            .for_each(|part| near.add_box(part));
        Some(Addition { region, bytes: self.paged_bytes(&near).saturating_sub(before) })
    }

    /// `addition` is that of `boxes`.
    pub fn add(&mut self, boxes: &[Cuboid], addition: &Addition) {
        boxes.iter().for_each(|&part| self.elements.set_box(part, ()));
        self.volume += addition.region.volume();
    }

    pub fn remove(&mut self, bounds: &Cuboid) -> Option<Removal> {
        let lost = self.elements.select(bounds, |()| true);
        let dropped = lost.hull()?;
        let rows = self.rows_around(&dropped);
        let before = self.paged_bytes(&self.elements.select(&rows, |()| true));
        self.elements.remove_box(bounds);
        self.volume -= lost.volume();
        let kept = self.elements.select(&rows, |()| true);
        let (unused, bytes) =
            (self.elements.missing(&[rows]), before.saturating_sub(self.paged_bytes(&kept)));
        Some(Removal { dropped, kept, unused, bytes })
    }

    /// Whole rows, up to a page before and after those of `part`.
    fn rows_around(&self, part: &Cuboid) -> Cuboid {
        let extent = &self.layout.bounds;
        let margin = Pages::size().div_ceil(self.layout.run_bytes(extent, 1));
        extent
            .with(0, part.start[0].saturating_sub(margin)..extent.end[0].min(part.end[0] + margin))
    }

    fn paged_bytes(&self, region: &Region) -> usize {
        let bytes = |part: &Cuboid| self.layout.paged_bytes(part, Pages::size());
        // Boxes side by side may share their pages.
        region.hull().map_or(0, |hull| bytes(&hull).min(region.boxes().iter().map(bytes).sum()))
    }
}

//! Lists of axes, which a model may give only at run time.
//!
//! The number of axes is always known, and with it the rank of a result. Which axes they are is
//! worked into the result's sizes, by arithmetic that folds away where they are constants.

use bayplan_graph::size::{Relation, Sizes};
use bayplan_graph::{Builder, Size, ensure};
use bayplan_tensor::shape::MAX_RANK;

use super::Lowered;
use crate::node::resolve_axes;

pub(super) struct Axes {
    /// For each axis of the tensor and each item of the list, 1 if the item names the axis, else 0.
    names: Vec<Vec<Size>>,
    count: usize,
}

impl Axes {
    /// Negative items count from the end. An item that is out of range or repeated is an error.
    pub fn new(b: &mut Builder, list: &[Size], rank: usize) -> Lowered<Self> {
        let count = list.len();
        ensure!(rank <= MAX_RANK, "a tensor has {rank} axes, and the limit is {MAX_RANK}");
        ensure!(count <= rank, "{count} axes are given for a tensor of {rank}");
        let fixed = |item: &Size| if let Size::Fixed(axis) = item { Some(*axis) } else { None };
        resolve_axes(&list.iter().filter_map(fixed).collect::<Vec<_>>(), rank)?;

        let (sizes, end) = (b.sizes(), rank as i64);
        let names = (0..end).map(|axis| {
            let items = list.iter().map(|&item| {
                let item = sizes.clamp(item, Size::Fixed(-end - 1), Size::Fixed(end));
                let [ahead, behind] =
                    [axis, axis - end].map(|it| sizes.equal(item, Size::Fixed(it)));
                sizes.max(ahead, behind)
            });
            items.collect()
        });
        let axes = Self { names: names.collect(), count };
        let found = axes.flags(sizes).into_iter().fold(Size::ZERO, |sum, is| sizes.add(sum, is));
        let subject = "the number of distinct axes in range and the number given";
        b.require(subject, found, Relation::Equal, count.into())?;
        Ok(axes)
    }

    /// The first `count` axes.
    pub fn leading(count: usize) -> Vec<Size> {
        (0..count).map(Size::from).collect()
    }

    /// The axes in increasing order, if they are constants.
    pub fn fixed(&self) -> Option<Vec<usize>> {
        let is_fixed = self.names.iter().flatten().all(|flag| flag.fixed().is_some());
        let named = (0..self.names.len()).filter(|&axis| self.names[axis].contains(&Size::ONE));
        is_fixed.then(|| named.collect())
    }

    /// For each axis of the tensor, 1 if it is in the list, else 0.
    pub fn flags(&self, sizes: &mut Sizes) -> Vec<Size> {
        let any = |names: &Vec<Size>| names.iter().fold(Size::ZERO, |any, &is| sizes.max(any, is));
        self.names.iter().map(any).collect()
    }

    /// For each axis of the tensor, the value at its place in the list, or else its default.
    pub fn spread(&self, sizes: &mut Sizes, values: &[Size], defaults: &[Size]) -> Vec<Size> {
        let pick = |(names, &default): (&Vec<Size>, &Size)| {
            names
                .iter()
                .zip(values)
                .fold(default, |other, (&is, &own)| sizes.select(is, own, other))
        };
        self.names.iter().zip(defaults).map(pick).collect()
    }

    /// `shape` without the axes in the list.
    pub fn remove_from(&self, sizes: &mut Sizes, shape: &[Size]) -> Vec<Size> {
        let mut kept = vec![Size::ONE; shape.len() - self.count];
        for (axis, places) in self.places_of_others(sizes).into_iter().enumerate() {
            for (len, is_here) in kept.iter_mut().zip(places) {
                *len = sizes.select(is_here, shape[axis], *len);
            }
        }
        kept
    }

    /// The shape that has 1 at the axes in the list, and `shape` at the others.
    pub fn insert_into(&self, sizes: &mut Sizes, shape: &[Size]) -> Vec<Size> {
        let lengths = self.places_of_others(sizes).into_iter().map(|places| {
            let pairs = places.into_iter().zip(shape);
            pairs.fold(Size::ONE, |other, (is_here, &len)| sizes.select(is_here, len, other))
        });
        lengths.collect()
    }

    /// For each axis and each `n`, 1 if it is the `n`th of those that are not in the list, else 0.
    fn places_of_others(&self, sizes: &mut Sizes) -> Vec<Vec<Size>> {
        let mut others_before = Size::ZERO;
        let places = self.flags(sizes).into_iter().map(|is_listed| {
            let place = sizes.select(is_listed, Size::Fixed(-1), others_before);
            let is_other = sizes.sub(Size::ONE, is_listed);
            others_before = sizes.add(others_before, is_other);
            (0..self.names.len() - self.count).map(|n| sizes.equal(place, n.into())).collect()
        });
        places.collect()
    }
}

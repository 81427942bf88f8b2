//! Range mappers: which elements of a buffer a chunk of a task touches.

use std::array;
use std::fmt;
use std::sync::Arc;

use crate::geometry::{Bounds, Chunk, Cuboid, Region, Split};
use crate::{Error, Result};

/// A pure function from a chunk of a task with `K` axes to a region of a buffer with `N`.
///
/// The region is clipped to the buffer, and may be empty. A smaller chunk should not need more.
#[derive(Clone, Debug)]
pub struct Mapper<const K: usize, const N: usize>(pub(crate) Rule);

impl<const N: usize> Mapper<N, N> {
    /// The chunk itself.
    pub fn one_to_one() -> Self {
        Self(Rule::OneToOne)
    }

    /// The chunk, widened to the whole of the buffer's `axis`.
    pub fn slice(axis: usize) -> Self {
        Self(Rule::Slice(axis))
    }

    /// The chunk and `halo` more elements on both sides of each axis, corners included.
    pub fn neighborhood(halo: [usize; N]) -> Self {
        Self(Rule::Neighborhood { halo: Self::padded(halo), has_corners: true })
    }

    /// The same without the corners, as for a five-point stencil.
    pub fn neighborhood_along_axes(halo: [usize; N]) -> Self {
        Self(Rule::Neighborhood { halo: Self::padded(halo), has_corners: false })
    }

    fn padded(halo: [usize; N]) -> Halo {
        array::from_fn(|axis| halo.get(axis).copied().unwrap_or(0))
    }
}

impl<const N: usize> Mapper<1, N> {
    /// Equal slabs along the buffer's first axis, one for each index of the task.
    pub fn even_split() -> Self {
        Self(Rule::EvenSplit)
    }
}

impl<const K: usize, const N: usize> Mapper<K, N> {
    /// The whole buffer, whatever the chunk.
    pub fn all() -> Self {
        Self(Rule::All)
    }

    /// One box, whatever the chunk.
    pub fn fixed(bounds: impl Into<Bounds<N>>) -> Self {
        Self(Rule::Fixed(bounds.into().cuboid()))
    }

    /// The box that `map` returns.
    pub fn custom<B: Into<Bounds<N>>>(map: impl Fn(Chunk<K>) -> B + Send + Sync + 'static) -> Self {
        Self::custom_boxes(move |chunk| [map(chunk)])
    }

    /// All the boxes that `map` returns. They may overlap.
    pub fn custom_boxes<I>(map: impl Fn(Chunk<K>) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: Into<Bounds<N>>>,
    {
        Self(Rule::Custom(Custom(Arc::new(move |chunk, whole, extent| {
            let boxes = map(Chunk::of(chunk, whole)).into_iter();
            boxes.filter_map(|bounds| bounds.into().cuboid().intersection(extent)).collect()
        }))))
    }
}

type Halo = [usize; crate::geometry::MAX_AXES];

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    OneToOne,
    All,
    Fixed(Cuboid),
    Slice(usize),
    Neighborhood { halo: Halo, has_corners: bool },
    EvenSplit,
    Custom(Custom),
}

type CustomMap = dyn Fn(&Cuboid, &Cuboid, &Cuboid) -> Region + Send + Sync;

#[derive(Clone)]
pub(crate) struct Custom(Arc<CustomMap>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Rule {
    pub fn one_box(map: impl Fn(&Cuboid) -> Cuboid + Send + Sync + 'static) -> Self {
        Self::Custom(Custom(Arc::new(move |chunk, _, extent| {
            map(chunk).intersection(extent).into_iter().collect()
        })))
    }

    pub fn check(&self, task: &str, buffer: &str, rank: usize) -> Result<()> {
        match *self {
            Self::Slice(axis) if axis >= rank => Err(Error::argument(format!(
                "task `{task}` slices buffer `{buffer}` along axis {axis}, and it has {rank} axes"
            ))),
            _ => Ok(()),
        }
    }

    /// The part of `extent` for `chunk`, of a task whose range is `whole`.
    pub fn map(&self, chunk: &Cuboid, whole: &Cuboid, extent: &Cuboid) -> Region {
        let clipped = |bounds: &Cuboid| bounds.intersection(extent).unwrap_or(Cuboid::EMPTY);
        match self {
            Self::OneToOne => clipped(chunk).into(),
            Self::All => (*extent).into(),
            Self::Fixed(bounds) => clipped(bounds).into(),
            &Self::Slice(axis) => clipped(&chunk.with(axis, extent.range(axis))).into(),
            Self::Neighborhood { halo, has_corners } => {
                let widen = |bounds: Cuboid, axis: usize| {
                    let start = bounds.start[axis].saturating_sub(halo[axis]);
                    bounds.with(axis, start..bounds.end[axis].saturating_add(halo[axis]))
                };
                let axes = (0..halo.len()).filter(|&axis| halo[axis] > 0);
                if *has_corners {
                    clipped(&axes.fold(*chunk, widen)).into()
                } else {
                    let arms = axes.map(|axis| widen(*chunk, axis));
                    arms.chain([*chunk]).map(|arm| clipped(&arm)).collect()
                }
            }
            Self::EvenSplit => {
                let edge = |index| Split::edge(extent.len(0), whole.len(0), index - whole.start[0]);
                extent.with(0, edge(chunk.start[0])..edge(chunk.end[0])).into()
            }
            Self::Custom(Custom(map)) => map(chunk, whole, extent),
        }
    }
}

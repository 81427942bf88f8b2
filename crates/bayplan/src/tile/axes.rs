//! Which axis of a file is which of a model's input.

use bayplan_arrays::Axis;

use crate::Dim;

/// The axes of a model's input, as a file fills them.
#[derive(Clone, Debug)]
pub(super) struct Arrangement {
    /// For each, the file's axis, or none where one of length 1 is added. The file's others have
    /// length 1.
    pub axes: Vec<Option<usize>>,
    /// The one with the channels.
    pub channel: Option<usize>,
}

impl Arrangement {
    /// A file that fits the input as it is stays so. Otherwise its channels move to the model's
    /// place for them. If nothing fits, the result is the one whose refusal says most.
    pub fn find(dims: &[Dim], shape: &[usize], axes: &[Axis], bands: Option<usize>) -> Self {
        let named = axes.iter().position(Axis::is_channels);
        let unnamed = (0..shape.len()).filter(|&axis| axes[axis].name.is_empty());
        let as_it_is = Self::as_it_is(dims, shape.len());
        if let Some(own) = named {
            return Self::moved(dims, shape, Some(own), bands).unwrap_or(as_it_is);
        }
        if bands.is_some() {
            let long: Vec<_> = unnamed.filter(|&axis| shape[axis] > 1).collect();
            let own = long.first().into_iter().chain(long.last()).min_by_key(|&&axis| shape[axis]);
            return Self::moved(dims, shape, own.copied(), bands).unwrap_or(as_it_is);
        }
        if as_it_is.fits(dims, shape, 0..dims.len()) {
            return as_it_is;
        }
        // Only the channels need fit, since windows or padding may see to the other axes.
        let in_place = as_it_is.channel.and_then(|at| as_it_is.axes[at]);
        let ends = [shape.len().checked_sub(1), shape.iter().position(|&len| len > 1)];
        let guesses = [in_place].into_iter().chain(ends).flatten();
        let guesses = guesses.filter(|&axis| axes[axis].name.is_empty()).map(Some).chain([None]);
        let has_fixed_channels = |it: &Self| {
            it.channel.is_some_and(|at| dims[at].fixed().is_some() && it.fits(dims, shape, [at]))
        };
        let mut moved = guesses.filter_map(|own| Self::moved(dims, shape, own, None));
        let is_plain_image = axes.len() == 2 && axes.iter().all(|axis| !axis.name.is_empty());
        moved.find(|it| is_plain_image || has_fixed_channels(it)).unwrap_or(as_it_is)
    }

    /// The lengths of the input's axes, with all of the file's channels.
    pub fn shape(&self, shape: &[usize]) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.map_or(1, |axis| shape[axis])).collect()
    }

    /// The file's axis with the channels.
    pub fn own_channel(&self) -> Option<usize> {
        self.axes[self.channel?]
    }

    /// The axes that are neither the channels nor a batch.
    pub fn spatial(&self) -> Vec<usize> {
        let rank = self.axes.len();
        let has_batch = rank >= 4 || rank == 3 && matches!(self.channel, None | Some(1));
        (usize::from(has_batch)..rank).filter(|&axis| Some(axis) != self.channel).collect()
    }

    fn as_it_is(dims: &[Dim], rank: usize) -> Self {
        let added = std::iter::repeat_n(None, dims.len().saturating_sub(rank));
        Self { axes: added.chain((0..rank).map(Some)).collect(), channel: channel_axis(dims, None) }
    }

    /// With the file's axis `own` for the channels, and its others in their order.
    fn moved(
        dims: &[Dim],
        shape: &[usize],
        own: Option<usize>,
        bands: Option<usize>,
    ) -> Option<Self> {
        let count = bands.unwrap_or(own.map_or(1, |axis| shape[axis]));
        let channel = channel_axis(dims, Some(count));
        if channel.is_none() && own.is_some_and(|axis| shape[axis] > 1) {
            return None;
        }
        let places = dims.len() - usize::from(channel.is_some());
        let mut others: Vec<_> = (0..shape.len()).filter(|&axis| Some(axis) != own).collect();
        while others.len() > places {
            others.remove(others.iter().position(|&axis| shape[axis] == 1)?);
        }
        let added = std::iter::repeat_n(None, places - others.len());
        let mut axes: Vec<_> = added.chain(others.into_iter().map(Some)).collect();
        channel.into_iter().for_each(|at| axes.insert(at, own));
        Some(Self { axes, channel })
    }

    fn fits(&self, dims: &[Dim], shape: &[usize], axes: impl IntoIterator<Item = usize>) -> bool {
        let lengths = self.shape(shape);
        lengths.len() == dims.len()
            && axes.into_iter().all(|at| dims[at].fixed().is_none_or(|len| len == lengths[at]))
    }
}

/// Where a model has its channels: after the batch, or last. `count` is how many the file gives.
fn channel_axis(dims: &[Dim], count: Option<usize>) -> Option<usize> {
    let places: &[usize] = match dims.len() {
        0..=2 => &[],
        // The first of three may be a batch of one.
        3 if dims[0].fixed() == Some(1) && dims[2].fixed().is_none() => &[1, 0],
        3 => &[0, 2, 1],
        rank => &[1, rank - 1],
    };
    let is_named = |at: &usize| match &dims[*at] {
        Dim::Free(Some(name)) => {
            Axis::named(name).is_channels() || name.to_lowercase().contains("channel")
        }
        _ => false,
    };
    let fixed = || places.iter().copied().filter(|&at| dims[at].fixed().is_some());
    let by_default = dims.len() > 3 || count.is_some_and(|count| count > 1);
    (fixed().find(|&at| dims[at].fixed() == count))
        .or_else(|| places.iter().copied().find(is_named))
        .or_else(|| fixed().min_by_key(|&at| dims[at].fixed()))
        .or(places.first().copied().filter(|_| by_default))
}

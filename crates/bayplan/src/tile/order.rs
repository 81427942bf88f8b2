//! The order and the names of a result's axes in its file.

use bayplan_arrays::{Axis, Format, Metadata, Scaling};

use super::source::Source;
use super::target::Extent;
use crate::{Error, Result};

/// The axes of one of a model's outputs.
pub(super) struct Axes<'a> {
    pub extent: &'a Extent,
    pub channel: Option<usize>,
    /// The largest input.
    pub source: &'a Source,
    /// Whether the channels are stored, as they are not for classes.
    pub has_channels: bool,
    pub is_ome: bool,
}

impl Axes<'_> {
    fn len(&self, axis: usize) -> usize {
        self.extent.crop[axis].len()
    }

    /// The axis of the source's file that one follows, and how.
    fn origin(&self, axis: usize) -> Option<(usize, Scaling)> {
        let link = self.extent.links[axis]?;
        Some((self.source.arrangement.axes[link.axis]?, link.scaling))
    }

    pub fn of_model(&self) -> impl Iterator<Item = usize> {
        (0..self.extent.crop.len()).filter(|&axis| self.has_channels || Some(axis) != self.channel)
    }

    /// Without the axes that were added for the model, and with the channels where the source has them.
    pub fn like_source(&self) -> Vec<usize> {
        let own = self.source.arrangement.own_channel();
        let is_kept = |&axis: &usize| {
            self.len(axis) != 1
                || self.origin(axis).is_some()
                || Some(axis) == self.channel && own.is_some()
        };
        let mut order: Vec<_> = self.of_model().filter(is_kept).collect();
        let Some(from) = order.iter().position(|&axis| Some(axis) == self.channel) else {
            return order;
        };
        let channel = order.remove(from);
        let is_image =
            matches!(self.source.format, Some(Format::Tiff | Format::Png | Format::Jpeg));
        let is_before = |&&axis: &&usize| match (self.origin(axis), own) {
            (Some((other, _)), _) if is_image || self.is_ome => {
                self.source.metadata.axes[other].name == "t"
            }
            (Some((other, _)), Some(own)) => other < own,
            _ => axis < channel,
        };
        order.insert(order.iter().take_while(is_before).count(), channel);
        order
    }

    /// Pages, rows and columns. The channels are pages too where there are any, and otherwise last.
    pub fn of_image(&self) -> Vec<usize> {
        let mut order: Vec<_> =
            self.of_model().filter(|&axis| Some(axis) != self.channel).collect();
        let plane = order.split_off(order.len().saturating_sub(2));
        order.retain(|&axis| self.len(axis) > 1);
        let channel = self.channel.filter(|&axis| self.has_channels && self.len(axis) > 1);
        if order.is_empty() && !self.is_ome || plane.len() < 2 {
            return plane.into_iter().chain(channel).collect();
        }
        order.extend(channel);
        order.sort_unstable();
        [order, plane].concat()
    }

    /// An order that gives `shape`, in which axes of length 1 do not count.
    pub fn fitting(&self, shape: &[usize]) -> Result<Vec<Option<usize>>> {
        let others = || self.of_model().filter(|&axis| Some(axis) != self.channel);
        let channel = self.channel.filter(|_| self.has_channels);
        let of_model: Vec<_> = self.of_model().collect();
        let lengths = |order: &[usize]| Vec::from_iter(order.iter().map(|&axis| self.len(axis)));
        let orders = [
            self.like_source(),
            of_model.clone(),
            others().chain(channel).collect(),
            channel.into_iter().chain(others()).collect(),
        ];
        let fit = |order: &Vec<usize>| {
            let mut long = order.iter().copied().filter(|&axis| self.len(axis) != 1);
            let place = |&len: &usize| {
                if len == 1 {
                    Some(None)
                } else {
                    long.next().filter(|&it| self.len(it) == len).map(Some)
                }
            };
            let places = shape.iter().map(place).collect::<Option<Vec<_>>>()?;
            long.next().is_none().then_some(places)
        };
        orders.iter().find_map(fit).ok_or_else(|| {
            Error::argument(format!(
                "it has shape {shape:?}, and the result has {:?}",
                lengths(&of_model)
            ))
        })
    }

    /// The source's, for a file with its axes in this order.
    pub fn metadata(&self, order: &[Option<usize>]) -> Metadata {
        let (old, arrangement) = (&self.source.metadata, &self.source.arrangement);
        let others = || order.iter().flatten().filter(|&&axis| Some(axis) != self.channel);
        let describe = |axis: &Option<usize>| match axis.and_then(|axis| self.origin(axis)) {
            Some((own, scaling)) => old.axes[own].scaled(scaling),
            None if *axis != self.channel => Axis::default(),
            None => {
                let own = arrangement
                    .own_channel()
                    .map(|own| &old.axes[own])
                    .filter(|it| it.is_channels());
                Axis::named(own.map_or("c", |it| &it.name))
            }
        };
        let own_plane =
            (0..old.axes.len()).rev().filter(|&own| Some(own) != arrangement.own_channel());
        let mut scalings = others()
            .rev()
            .zip(own_plane)
            .map(|(&axis, own)| self.origin(axis).filter(|it| it.0 == own));
        let (columns, rows) = (scalings.next().flatten(), scalings.next().flatten());
        let plane = rows.zip(columns).map(|((_, rows), (_, columns))| [rows, columns]);
        old.derive(order.iter().map(describe).collect(), plane)
    }
}

//! The memory in which tiles run, one after another.

use std::ops::Range;

use bayplan_memory::{ALIGNMENT, Block};
use bayplan_tensor::shape::{Dims, element_bytes};

use super::{Grid, Whole, context_without, shape_of};
use crate::{Context, Error, ErrorKind, Result, TensorInfo, TensorView, TensorViewMut};

pub(crate) struct Workspace<'a> {
    whole: &'a Whole,
    context: Context,
    /// One tile's inputs and outputs.
    ports: Block,
}

/// The inputs of a tile and then its outputs, each with its shape and its bytes.
fn ports<'a>(
    whole: &'a Whole,
    tile: &'a [Range<usize>],
) -> impl Iterator<Item = (&'a TensorInfo, Dims, usize)> {
    let inputs = (0..whole.inputs.len()).map(|input| whole.read(input, tile));
    let boxes = inputs.chain((0..whole.outputs.len()).map(|output| whole.computed(output, tile)));
    let infos = whole.function.inputs().iter().chain(whole.function.outputs());
    infos.zip(boxes).map(|(info, ranges)| {
        let shape = shape_of(&ranges);
        (info, shape, shape.iter().product::<usize>() * element_bytes(info.element_type()))
    })
}

pub(super) fn port_bytes(whole: &Whole, tile: &[Range<usize>]) -> usize {
    ports(whole, tile).map(|(.., bytes)| bytes.next_multiple_of(ALIGNMENT)).sum()
}

impl<'a> Workspace<'a> {
    /// It leaves `staging_bytes` of the limit to the caller.
    pub fn new(whole: &'a Whole, grid: &Grid, staging_bytes: usize) -> Result<Self> {
        let ports = Block::new(port_bytes(whole, &grid.largest(whole)))
            .map_err(|cause| Error::new(ErrorKind::Resources, cause))?;
        let context = context_without(&whole.function, ports.len() + staging_bytes)?;
        Ok(Self { whole, context, ports })
    }

    /// `read` fills a box of the input at a position. `write` gets an output's position, the box to
    /// keep, what was computed, and the box that this is.
    pub fn run(
        &mut self,
        tile: &[Range<usize>],
        mut read: impl FnMut(usize, &[Range<usize>], &mut [u8]) -> Result<()>,
        mut write: impl FnMut(usize, &[Range<usize>], TensorView<'_>, &[Range<usize>]) -> Result<()>,
    ) -> Result<()> {
        let mut pending = vec![tile.to_vec()];
        while let Some(mut tile) = pending.pop() {
            let Err(error) = self.run_once(&tile, &mut read, &mut write) else { continue };
            // No plan knows what a loop's body will take.
            let longest = (0..tile.len()).max_by_key(|&cut| tile[cut].len());
            let cut = longest.filter(|&cut| tile[cut].len() > 1 && error.memory_needed().is_some());
            let (cut, mut second) = (cut.ok_or(error)?, tile.clone());
            let middle = tile[cut].start.midpoint(tile[cut].end);
            (tile[cut].end, second[cut].start) = (middle, middle);
            pending.extend([second, tile]);
        }
        Ok(())
    }

    fn run_once(
        &mut self,
        tile: &[Range<usize>],
        mut read: impl FnMut(usize, &[Range<usize>], &mut [u8]) -> Result<()>,
        mut write: impl FnMut(usize, &[Range<usize>], TensorView<'_>, &[Range<usize>]) -> Result<()>,
    ) -> Result<()> {
        let (whole, mut free) = (self.whole, &mut self.ports[..]);
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (position, (info, shape, len)) in ports(whole, tile).enumerate() {
            let room = free.split_off_mut(..len.next_multiple_of(ALIGNMENT));
            let bytes = &mut room.expect("no tile is larger than the largest")[..len];
            let (name, element) = (info.name(), info.element_type());
            if position < whole.inputs.len() {
                read(position, &whole.read(position, tile), bytes)?;
                inputs.push((name, TensorView::from_bytes(element, &shape, bytes)?));
            } else {
                outputs.push((name, TensorViewMut::from_bytes(element, &shape, bytes)?));
            }
        }
        let lent = outputs.iter_mut().map(|(name, output)| (*name, output.view_mut()));
        whole.function.run_into(&mut self.context, inputs, lent)?;
        outputs.iter().enumerate().try_for_each(|(at, (_, output))| {
            write(at, &whole.kept(at, tile), output.view(), &whole.computed(at, tile))
        })
    }
}

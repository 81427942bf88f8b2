//! Runs the windows of one tile after another.

use bayplan_arrays::boxes::{self, Ranges};
use bayplan_tensor::shape::element_bytes;

use super::Blocks;
use super::geometry::{Geometry, Port};
use super::sums::Sums;
use crate::tile::source::Piece;
use crate::tile::tiling::Emit;
use crate::{Context, Result, Tensor, TensorInfo};

pub(super) struct Blender<'a> {
    blocks: &'a Blocks,
    context: Context,
    /// Those of one window.
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    sums: Vec<Sums>,
    last_tile: Option<usize>,
}

impl<'a> Blender<'a> {
    /// The model gets all of the limit but `bytes`.
    pub fn new(blocks: &'a Blocks, bytes: usize) -> Result<Self> {
        let Geometry { function, slides, inputs, outputs, .. } = &blocks.geometry;
        let allocate = |ports: &[Port], infos: &[TensorInfo]| {
            let zeros = |(port, info): (&Port, &TensorInfo)| {
                Tensor::zeros(info.element_type(), &port.shape)
            };
            ports.iter().zip(infos).map(zeros).collect::<Result<Vec<_>, _>>()
        };
        let sums = |port: &Port| {
            let weights = |(axis, &len): (usize, &usize)| {
                let slide = &slides[port.axes.iter().position(|&own| own == Some(axis))?];
                Some((0..len).map(|at| slide.weight(at, len)).collect())
            };
            Sums::new(&Vec::from_iter(port.shape.iter().enumerate().map(weights)))
        };
        Ok(Self {
            blocks,
            context: crate::parts::context_without(function, bytes)?,
            inputs: allocate(inputs, function.inputs())?,
            outputs: allocate(outputs, function.outputs())?,
            sums: outputs.iter().map(sums).collect(),
            last_tile: None,
        })
    }

    pub fn run(&mut self, number: usize, pieces: &[Piece], emit: &mut Emit<'_>) -> Result<()> {
        let (geometry, tile) = (&self.blocks.geometry, self.blocks.tile(number));
        let Geometry { slides, rolling, outputs, .. } = geometry;
        let start = tile[*rolling].start;
        let follows =
            self.last_tile.replace(number).is_some_and(|last| last + 1 == number) && start > 0;
        let mut windows: Ranges =
            slides.iter().zip(&tile).map(|(slide, range)| slide.over(range)).collect();
        if follows {
            windows[*rolling].start = slides[*rolling].count_before(start);
        }
        for (sums, port) in self.sums.iter_mut().zip(outputs) {
            let held = geometry.place(port, &self.blocks.with_overhang(tile.clone()));
            match port.axes[*rolling].filter(|_| follows) {
                Some(axis) => sums.advance(axis, held[axis].start),
                None => sums.reset(held),
            }
        }
        for index in boxes::indices(windows) {
            let window: Ranges =
                slides.iter().zip(index).map(|(slide, at)| slide.range(at)).collect();
            self.add_window(&window, pieces)?;
        }
        for (output, (sums, port)) in self.sums.iter_mut().zip(outputs).enumerate() {
            let part = geometry.place(port, &tile);
            let (values, held) = sums.finish(&part)?;
            emit(output, &part, values, held)?;
        }
        Ok(())
    }

    fn add_window(&mut self, window: &Ranges, pieces: &[Piece]) -> Result<()> {
        let geometry @ Geometry { function, .. } = &self.blocks.geometry;
        for ((input, port), piece) in self.inputs.iter_mut().zip(&geometry.inputs).zip(pieces) {
            let (part, width) = (geometry.place(port, window), element_bytes(input.element_type()));
            let source = (piece.values.view().as_bytes(), &piece.part[..]);
            boxes::copy(&part, width, source, (input.view_mut().as_mut_bytes(), &part));
        }
        let inputs =
            function.inputs().iter().zip(&self.inputs).map(|(info, it)| (info.name(), it.view()));
        let outputs = function
            .outputs()
            .iter()
            .zip(&mut self.outputs)
            .map(|(info, it)| (info.name(), it.view_mut()));
        function.run_into(&mut self.context, inputs, outputs)?;
        for ((sums, port), result) in self.sums.iter_mut().zip(&geometry.outputs).zip(&self.outputs)
        {
            sums.add(&geometry.place(port, window), result.view());
        }
        Ok(())
    }
}

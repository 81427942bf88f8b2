//! Matrix products and convolutions, which are one tiled shader with different ways to fetch operands.

mod footprints;
mod halves;

use std::iter::repeat;

use bayplan_graph::ops::{Conv, MatMul};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Constant, Size, ValueId};
use bayplan_plan::views::View;
use bayplan_tensor::shape::{Dims, strides};

use self::footprints::{lines_of_parts, touch_matrices, touch_rows};
use super::addressing::{ShaderAddressing, has_quads};
use super::epilogue::Ending;
use super::tiles::{Cut, Extent};
use super::window::Sliding;
use super::{Dispatch, Kernel, Launch, Selector, volume};
use crate::packing::{Packing, describe, fits_halves};
use crate::shader::{Given, ShaderBuilder, Walk, Width};
use crate::tensor_cores::is_deep_enough;
use crate::tuning::{Chooser, LayerKind};

const ENDING: &str = include_str!("../wgsl/product_ending.wgsl");
const STRIDED: &str = include_str!("../wgsl/rhs_strided.wgsl");
const PARTS_THREADS: usize = 64;

enum Lhs {
    Rows(View),
    Windows(Sliding, ValueId, Width),
}

enum Rhs {
    /// Constant weights, in as many panels as it takes to bind each.
    Packed(ValueId, Vec<Packing>),
    Matrices(View),
    /// A convolution's weights that are not constant, and their shape.
    Filters(ValueId, Dims),
}

struct Product {
    lhs: Lhs,
    rhs: Rhs,
    ending: Ending,
    result: Vec<Size>,
    depth: Size,
    /// The axis of constant weights that has the result's columns.
    column_axis: usize,
    /// How many products stand side by side in the result.
    groups: usize,
    /// Whether each matrix of the batch has its own right operand. If not, all their rows are one.
    is_stacked: bool,
    /// Whether terms over a convolution's padding are left out rather than multiplied by zero. That
    /// is slower, and is for weights that may be infinite or NaN.
    skips_padding: bool,
}

pub(super) fn select_matmul(
    cx: &Selector<'_>,
    value: ValueId,
    matmul: &MatMul,
    operands: &[ValueId],
) -> Option<Kernel> {
    let lhs = View::behind(cx, operands[0]).transposed(&matmul.lhs_axes);
    let rhs = View::behind(cx, operands[1]).transposed(&matmul.rhs_axes);
    let (result, depth) = (cx.shape(value), lhs.shape()[lhs.shape().len() - 1]);
    let is_stacked = rhs.shape().iter().rev().skip(2).any(|&len| len != Size::ONE);
    let rhs = match cx.graph.as_constant(operands[1]).filter(|_| !is_stacked) {
        Some(weights) => {
            let axes = matmul.matrix_axes(1, weights.shape().len());
            let shape = axes.map(|axis| weights.shape()[axis]);
            let order = |strides: &[isize]| axes.map(|axis| strides[axis]).to_vec();
            let packing = Packing::of(weights, &shape, order, axes[1], cx.settings.half_weights);
            Rhs::Packed(operands[1], packing.into_panels(cx.settings.abilities.binding_bytes))
        }
        None => Rhs::Matrices(rhs),
    };
    let ending =
        Ending::new(cx, value, matmul.epilogue, operands, Width::quad_if(has_quads(&result)));
    let lhs = Lhs::Rows(lhs);
    let column_axis = matmul.matrix_axes(1, cx.graph.ty(operands[1]).rank())[1];
    Product {
        lhs,
        rhs,
        ending,
        result,
        depth,
        column_axis,
        groups: 1,
        is_stacked,
        skips_padding: false,
    }
    .into_kernel(cx, value, "matmul")
}

pub(super) fn select_conv(
    cx: &Selector<'_>,
    value: ValueId,
    conv: &Conv,
    operands: &[ValueId],
) -> Option<Kernel> {
    let (x, filters) = (operands[0], cx.graph.ty(operands[1]).fixed_shape()?);
    let (groups, channels, taps) = (conv.groups, filters[1], volume(&filters[2..]));
    let (columns, window) = (filters[0] / groups, &conv.window);
    let is_pointwise = (groups, taps) == (1, 1)
        && window.strides.iter().all(|&stride| stride == 1)
        && !window.is_padded();
    let lhs = if is_pointwise {
        Lhs::Rows(View::behind(cx, x))
    } else {
        let sliding = Sliding::new(cx, (value, x), window, &filters[2..])?;
        Lhs::Windows(sliding, cx.memory_of(x), Width::quad_if(channels % 4 == 0))
    };
    let rhs = match cx.graph.as_constant(operands[1]) {
        Some(weights) => {
            let steps = strides(&[groups, columns, channels, taps]);
            let shape = [groups, taps, channels, columns];
            let order = |_: &[isize]| [0, 3, 2, 1].map(|axis| steps[axis]).to_vec();
            let has_gaps =
                weights.encoded().is_some_and(|it| it.code_strides() != strides(&filters));
            let packing = Packing::of(weights, &shape, order, 0, cx.settings.half_weights);
            // The shader takes the taps before the channels, and has one row of scales for a group.
            let is_split = packing.has_blocks() || (groups > 1 && packing.has_grid());
            let packing =
                if has_gaps || is_split { Packing::floats(&shape, &order(&[])) } else { packing };
            let limit = if groups == 1 { cx.settings.abilities.binding_bytes } else { usize::MAX };
            Rhs::Packed(operands[1], packing.into_panels(limit))
        }
        None => Rhs::Filters(cx.memory_of(operands[1]), filters),
    };
    let ending = Ending::new(cx, value, conv.epilogue, operands, Width::quad_if(columns % 4 == 0));
    let (result, depth) = (cx.shape(value), (taps * channels).into());
    let skips_padding =
        window.is_padded() && !cx.graph.as_constant(operands[1]).is_some_and(Constant::is_finite);
    Product {
        lhs,
        rhs,
        ending,
        result,
        depth,
        column_axis: 0,
        groups,
        is_stacked: false,
        skips_padding,
    }
    .into_kernel(cx, value, "conv")
}

impl Product {
    /// The shaders are one for each tile and panel, and then the one that adds up parts.
    fn into_kernel(self, cx: &Selector<'_>, value: ValueId, name: &str) -> Option<Kernel> {
        let note = self.panels().first().map_or_else(String::new, Packing::note);
        let kind = LayerKind {
            name: format!("{name}{note}"),
            operands: self.describe_operands(),
            may_round: cx.settings.tensor_cores.is_some() && self.may_round(cx),
        };
        let columns = self.result.last().and_then(|channels| Some(channels.fixed()? / self.groups));
        let columns = self.panels().first().map(Packing::columns).or(columns);
        let chooser = Chooser::new(cx, value, kind, [self.depth.fixed(), columns]);
        let finish = |shader| {
            Some(
                self.ending
                    .add_to(ShaderBuilder::with(shader, ENDING))?
                    .scratch(Width::Quad)
                    .build(),
            )
        };
        let mut shaders = Vec::new();
        let panels = 0..self.panel_count();
        for (tile, panel) in chooser.tiles().iter().flat_map(|it| repeat(it).zip(panels.clone())) {
            let shader = self.add_operands(tile.shader(cx), panel);
            shaders.push(finish(match tile.tensor_cores {
                None => shader,
                Some(_) if self.has_pairs() => shader.with(include_str!("../wgsl/rhs_halves.wgsl")),
                Some(_) => shader.with(include_str!("../wgsl/rhs_rounded.wgsl")),
            })?);
        }
        shaders.push(finish(
            cx.shader(include_str!("../wgsl/product_parts.wgsl"), PARTS_THREADS)
                .constant("AT_ONCE", 4)
                .taking(lines_of_parts),
        )?);
        let description = self.ending.describe(&format!("{name}{}", describe(self.panels())));
        Some(Kernel::new(description, shaders, move |sizes| {
            let (extent, count) = (self.extent(0, sizes), self.panel_count());
            let (cut, position, is_tuned) = chooser.choose(extent, sizes);
            let dispatches = (0..count).flat_map(|panel| {
                let shaders = [position * count + panel, chooser.tiles().len() * count];
                self.dispatches(panel, cut, shaders, sizes)
            });
            Ok(Launch {
                dispatches: dispatches.collect(),
                scratch_bytes: cut.scratch_bytes(extent),
                detail: format!("{cut}{}", if is_tuned { ", tuned" } else { "" }),
                iterations: cut.iterations(),
            })
        }))
    }

    /// There are none unless the right operand is packed. The first is the widest.
    fn panels(&self) -> &[Packing] {
        if let Rhs::Packed(_, panels) = &self.rhs { panels } else { &[] }
    }

    fn panel_count(&self) -> usize {
        self.panels().len().max(1)
    }

    /// Whether tensor cores can take this product, if the settings allow them.
    fn may_round(&self, cx: &Selector<'_>) -> bool {
        let keeps_digits = || match &self.rhs {
            Rhs::Packed(weights, _) => {
                let weights = cx.graph.as_constant(*weights).expect("only constants are packed");
                self.has_pairs() || halves::can_round(weights, self.column_axis)
            }
            Rhs::Matrices(View { stored, .. }) | Rhs::Filters(stored, _) => {
                cx.graph.as_constant(*stored).is_none_or(fits_halves)
            }
        };
        !self.skips_padding && is_deep_enough(self.depth.fixed()) && keeps_digits()
    }

    fn has_pairs(&self) -> bool {
        (self.panels().first())
            .is_some_and(|it| halves::has_pairs(it, self.groups, self.depth.fixed()))
    }

    /// What tells products apart that have the same sizes and fetch at different costs.
    fn describe_operands(&self) -> String {
        let lhs = match &self.lhs {
            Lhs::Rows(_) => "rows".to_owned(),
            Lhs::Windows(sliding, ..) => format!("{} taps", sliding.taps()),
        };
        let rhs = if matches!(self.rhs, Rhs::Packed(..)) { "packed" } else { "strided" };
        format!("{lhs} by {rhs}")
    }

    fn add_operands<'a>(&self, shader: ShaderBuilder<'a>, panel: usize) -> ShaderBuilder<'a> {
        let (shader, stored, width) = match &self.lhs {
            Lhs::Rows(view) => {
                let shader = shader.with(include_str!("../wgsl/lhs_rows.wgsl"));
                (shader.touching(touch_rows), view.stored, view.width())
            }
            Lhs::Windows(sliding, stored, width) => (
                sliding.add_to(shader.with(include_str!("../wgsl/lhs_windows.wgsl")), "lhs"),
                *stored,
                *width,
            ),
        };
        let shader = shader.read("lhs", stored, width).flag("LHS_HAS_QUADS", width == Width::Quad);
        let shader = shader.flag("SKIPS_PADDING", self.skips_padding);
        match &self.rhs {
            Rhs::Packed(value, panels) => {
                let packing = &panels[panel];
                let shader = shader.read_packed("rhs", *value, packing.clone());
                match packing.decoder() {
                    Some((decoder, bits)) => (shader
                        .with(include_str!("../wgsl/rhs_encoded.wgsl")))
                    .with(decoder)
                    .constant("BITS", bits)
                    .flag("HAS_GRID", packing.has_grid()),
                    None => shader.with(include_str!("../wgsl/rhs_packed.wgsl")),
                }
            }
            Rhs::Matrices(view) => shader
                .with(STRIDED)
                .read("rhs", view.stored, Width::Single)
                .touching(touch_matrices),
            Rhs::Filters(stored, _) => shader.with(STRIDED).read("rhs", *stored, Width::Single),
        }
    }

    fn extent(&self, panel: usize, sizes: &SizeValues) -> Extent {
        let result = sizes.dims(&self.result);
        let (&channels, lines) = result.split_last().expect("a product has rows");
        let stacked = if self.is_stacked { volume(&lines[..lines.len() - 1]) } else { 1 };
        Extent {
            matrices: stacked * self.groups,
            rows: volume(lines) / stacked,
            columns: self.panels().get(panel).map_or(channels / self.groups, Packing::columns),
            depth: sizes.get(self.depth) as usize,
        }
    }

    fn dispatches(
        &self,
        panel: usize,
        cut: Cut,
        [shader, parts_shader]: [usize; 2],
        sizes: &SizeValues,
    ) -> Vec<Dispatch> {
        let extent @ Extent { matrices, rows, columns, depth } = self.extent(panel, sizes);
        let cut = Cut { column_tiles: columns.div_ceil(cut.tile.columns()), ..cut };
        let given = (self.ending.give(self.give_operands(panel, extent, sizes), sizes))
            .number("first_channel", self.panels().get(panel).map_or(0, Packing::first_column))
            .number("matrices", matrices)
            .number("rows", rows)
            .number("columns", columns)
            .number("depth", depth)
            .number("parts", cut.parts)
            .number("part_depth", cut.part_depth)
            .number("row_tiles", cut.row_tiles)
            .number("column_tiles", cut.column_tiles)
            .number("lines_per_matrix", if self.is_stacked { rows } else { 0 })
            .number("channels_per_matrix", if self.is_stacked { 0 } else { columns });
        let mut dispatches = vec![Dispatch::new(shader, cut.groups(extent), given.clone())];
        if cut.parts > 1 {
            dispatches.push(Dispatch::new(
                parts_shader,
                extent.quads().div_ceil(PARTS_THREADS),
                given,
            ));
        }
        dispatches
    }

    fn give_operands(&self, panel: usize, extent: Extent, sizes: &SizeValues) -> Given {
        let result = sizes.dims(&self.result);
        let given = match &self.lhs {
            Lhs::Rows(view) => {
                let (walk, [step]) = view.split(&result[..result.len() - 1], sizes);
                Given::default().walk("lhs", walk).stride("lhs_step", step)
            }
            Lhs::Windows(sliding, ..) => {
                let channels = (extent.depth / sliding.taps()).max(1);
                sliding.give(Given::default().number("group_channels", channels), sizes)
            }
        };
        let (walk, [row_step, column_step], rows_per_tap) = match &self.rhs {
            Rhs::Packed(_, panels) => return panels[panel].give(given),
            Rhs::Matrices(view) => {
                let (walk, steps) = view.split(&result[..result.len() - 2], sizes);
                (walk, steps, extent.depth)
            }
            Rhs::Filters(_, shape) => {
                let steps = strides(shape);
                let walk = Walk::new(&[self.groups], &[steps[0] * extent.columns as isize], 0);
                (walk, [steps[1], steps[0]], shape[1])
            }
        };
        given
            .walk("rhs", walk)
            .stride("rhs_row_step", row_step)
            .stride("rhs_column_step", column_step)
            .number("rhs_rows_per_tap", rows_per_tap.max(1))
    }
}

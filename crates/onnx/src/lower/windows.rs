//! Convolutions and pools. ONNX has channels first and the primitives have them last.

use bayplan_graph::ops::{Binary, Conv, Pool, Pooling, Reduce, Reduction, Window};
use bayplan_graph::{Builder, Size, ValueId, ensure};

use super::{Lowered, Operator, move_axis, operator};
use crate::node::{Node, required};

pub(super) const OPERATORS: &[Operator] = &[
    operator(
        "AveragePool",
        1,
        &[
            "auto_pad",
            "ceil_mode",
            "count_include_pad",
            "dilations",
            "kernel_shape",
            "pads",
            "strides",
        ],
        average_pool,
    ),
    operator(
        "Conv",
        3,
        &["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"],
        conv,
    ),
    operator("GlobalAveragePool", 1, &[], |b, node| global_pool(b, node, Reduction::Mean)),
    operator("GlobalMaxPool", 1, &[], |b, node| global_pool(b, node, Reduction::Max)),
    // `storage_order` affects only the output of indices, which is refused if it is used.
    operator(
        "MaxPool",
        1,
        &["auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "storage_order", "strides"],
        |b, node| pool(b, node, Pooling::Max),
    ),
];

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

fn conv(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let filters = b.ty(weights).clone();
    let shape = Conv::weight_shape(&filters)?;
    let kernel = &shape[2..];
    let declared = node.counts("kernel_shape")?;
    ensure!(
        declared.is_none_or(|own| own == kernel),
        "`kernel_shape` does not fit the weights {filters}"
    );

    let groups = node.int("group")?.unwrap_or(1).try_into().unwrap_or(0);
    let conv = Conv { window: window(b, node, kernel)?, groups, ..Conv::default() };
    channels_last(b, x, |b, x| {
        let sums = b.add(conv, &[x, weights])?;
        let Some(bias) = node.optional(2) else { return Ok(sums) };
        let bias = b.reshape(bias, vec![filters.shape[0]])?;
        b.binary(Binary::Add, sums, bias)
    })
}

fn average_pool(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let counts_padding = node.flag("count_include_pad", false)?;
    pool(b, node, if counts_padding { Pooling::MeanWithPadding } else { Pooling::Mean })
}

fn pool(b: &mut Builder, node: &Node<'_>, function: Pooling) -> Lowered {
    let kernel = required(node.counts("kernel_shape")?, "kernel_shape")?;
    let window = window(b, node, &kernel)?;
    // With `auto_pad`, the specification gives the same lengths in both modes.
    let round_up = node.flag("ceil_mode", false)? && auto_pad(node)? == AutoPad::NotSet;
    channels_last(b, node.input(0)?, |b, x| {
        b.add(Pool { function, kernel, window, round_up }, &[x])
    })
}

fn global_pool(b: &mut Builder, node: &Node<'_>, function: Reduction) -> Lowered {
    let x = node.input(0)?;
    b.add(Reduce { function, axes: (2..b.ty(x).rank()).collect() }, &[x])
}

/// `x` must have at least two axes.
fn channels_last(
    b: &mut Builder,
    x: ValueId,
    layer: impl FnOnce(&mut Builder, ValueId) -> Lowered,
) -> Lowered {
    let rank = b.ty(x).rank();
    let x = b.transpose(x, &move_axis(rank, 1, rank - 1))?;
    let y = layer(b, x)?;
    b.transpose(y, &move_axis(rank, rank - 1, 1))
}

fn auto_pad(node: &Node<'_>) -> Lowered<AutoPad> {
    let modes = [
        ("NOTSET", AutoPad::NotSet),
        ("VALID", AutoPad::Valid),
        ("SAME_UPPER", AutoPad::SameUpper),
        ("SAME_LOWER", AutoPad::SameLower),
    ];
    node.choice("auto_pad", &modes)
}

fn window(b: &mut Builder, node: &Node<'_>, kernel: &[usize]) -> Lowered<Window> {
    let (x, axes) = (b.ty(node.input(0)?).clone(), kernel.len());
    ensure!(x.rank() == axes + 2, "{x} does not fit a kernel of {axes} axes");
    let pads = node.counts("pads")?.unwrap_or_else(|| vec![0; 2 * axes]);
    ensure!(pads.len() == 2 * axes, "{} pads do not fit {axes} spatial axes", pads.len());
    let mut window = Window {
        strides: node.counts("strides")?.unwrap_or_else(|| vec![1; axes]),
        dilations: node.counts("dilations")?.unwrap_or_else(|| vec![1; axes]),
        before: pads[..axes].iter().map(|&pad| pad.into()).collect(),
        after: pads[axes..].iter().map(|&pad| pad.into()).collect(),
    };
    window.check_steps(kernel)?;

    let mode = auto_pad(node)?;
    let has_pads = pads.iter().any(|&pad| pad > 0);
    ensure!(mode == AutoPad::NotSet || !has_pads, "`pads` and `auto_pad` cannot both be set");
    if matches!(mode, AutoPad::SameUpper | AutoPad::SameLower) {
        let sizes = b.sizes();
        for (axis, &len) in x.shape[2..].iter().enumerate() {
            let (stride, span) =
                (window.strides[axis].into(), window.span(axis, kernel[axis]).into());
            let last_index = sizes.sub(len, Size::ONE);
            let steps = sizes.floor_div(last_index, stride);
            let last_start = sizes.mul(steps, stride);
            let reach = sizes.add(last_start, span);
            let overhang = sizes.sub(reach, len);
            let total = sizes.max(overhang, Size::ZERO);
            let less = sizes.floor_div(total, Size::Fixed(2));
            let more = sizes.sub(total, less);
            (window.before[axis], window.after[axis]) =
                if mode == AutoPad::SameUpper { (less, more) } else { (more, less) };
        }
    }
    Ok(window)
}

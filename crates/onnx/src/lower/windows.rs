//! What convolutions and pools share. ONNX has channels first and the primitives have them last.

use bayplan_graph::ops::Window;
use bayplan_graph::size::Sizes;
use bayplan_graph::{Builder, Size, ValueId, ensure};

use super::{Lowered, move_axis};
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Splits an amount of padding between the start and the end. A negative one is none.
    pub fn share(self, sizes: &mut Sizes, total: Size) -> (Size, Size) {
        let total = sizes.max(total, Size::ZERO);
        let less = sizes.floor_div(total, Size::Fixed(2));
        let more = sizes.sub(total, less);
        if self == Self::SameUpper { (less, more) } else { (more, less) }
    }
}

/// `x` must have at least two axes.
pub(super) fn channels_last(
    b: &mut Builder,
    x: ValueId,
    layer: impl FnOnce(&mut Builder, ValueId) -> Lowered,
) -> Lowered {
    let rank = b.ty(x).rank();
    let x = b.transpose(x, &move_axis(rank, 1, rank - 1))?;
    let y = layer(b, x)?;
    b.transpose(y, &move_axis(rank, rank - 1, 1))
}

pub(super) fn auto_pad(node: &Node<'_>) -> Lowered<AutoPad> {
    let modes = [
        ("NOTSET", AutoPad::NotSet),
        ("VALID", AutoPad::Valid),
        ("SAME_UPPER", AutoPad::SameUpper),
        ("SAME_LOWER", AutoPad::SameLower),
    ];
    node.choice("auto_pad", &modes)
}

/// The window as the attributes spell it out, before `auto_pad` is applied.
pub(super) fn declared_window(node: &Node<'_>, kernel: &[usize]) -> Lowered<Window> {
    let axes = kernel.len();
    let pads = node.counts("pads")?.unwrap_or_else(|| vec![0; 2 * axes]);
    ensure!(pads.len() == 2 * axes, "{} pads do not fit {axes} spatial axes", pads.len());
    let window = Window {
        strides: node.counts("strides")?.unwrap_or_else(|| vec![1; axes]),
        dilations: node.counts("dilations")?.unwrap_or_else(|| vec![1; axes]),
        before: pads[..axes].iter().map(|&pad| pad.into()).collect(),
        after: pads[axes..].iter().map(|&pad| pad.into()).collect(),
    };
    window.check_steps(kernel)?;
    let has_pads = pads.iter().any(|&pad| pad > 0);
    ensure!(
        auto_pad(node)? == AutoPad::NotSet || !has_pads,
        "`pads` and `auto_pad` cannot both be set"
    );
    Ok(window)
}

/// The lengths of the first input's spatial axes, of which it must have `axes`.
pub(super) fn spatial_lengths(b: &Builder, node: &Node<'_>, axes: usize) -> Lowered<Vec<Size>> {
    let x = b.ty(node.input(0)?);
    ensure!(x.rank() == axes + 2, "{x} does not fit a kernel of {axes} axes");
    Ok(x.shape[2..].to_vec())
}

pub(super) fn window(b: &mut Builder, node: &Node<'_>, kernel: &[usize]) -> Lowered<Window> {
    let lengths = spatial_lengths(b, node, kernel.len())?;
    let (mut window, mode) = (declared_window(node, kernel)?, auto_pad(node)?);
    if mode.is_same() {
        let sizes = b.sizes();
        for (axis, len) in lengths.into_iter().enumerate() {
            let count = sizes.ceil_div(len, window.strides[axis].into());
            let reach = reach(sizes, &window, axis, kernel[axis].into(), count);
            let overhang = sizes.sub(reach, len);
            (window.before[axis], window.after[axis]) = mode.share(sizes, overhang);
        }
    }
    Ok(window)
}

/// The length that `count` windows of `taps` taps cover along `axis`.
pub(super) fn reach(
    sizes: &mut Sizes,
    window: &Window,
    axis: usize,
    taps: Size,
    count: Size,
) -> Size {
    let steps = [(count, window.strides[axis]), (taps, window.dilations[axis])];
    steps.into_iter().fold(Size::ONE, |reach, (count, step)| {
        let gaps = sizes.sub(count, Size::ONE);
        let distance = sizes.mul(gaps, step.into());
        sizes.add(reach, distance)
    })
}

/// A length with the window's padding along `axis`.
pub(super) fn padded(sizes: &mut Sizes, window: &Window, axis: usize, len: Size) -> Size {
    let padding = sizes.add(window.before[axis], window.after[axis]);
    sizes.add(len, padding)
}

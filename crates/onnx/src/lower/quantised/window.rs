//! The window of an integer convolution, from its attributes.

use bayplan_graph::ops::Window;
use bayplan_graph::{Builder, Size, ensure};

use crate::lower::Lowered;
use crate::node::Node;

pub(super) fn window(b: &mut Builder, node: &Node<'_>, kernel: &[usize]) -> Lowered<Window> {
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

    let modes = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"].map(|mode| (mode, mode));
    let mode = node.choice("auto_pad", &modes)?;
    let has_pads = pads.iter().any(|&pad| pad > 0);
    ensure!(mode == "NOTSET" || !has_pads, "`pads` and `auto_pad` cannot both be set");
    let sizes = b.sizes();
    for (axis, &len) in x.shape[2..].iter().enumerate().filter(|_| mode.starts_with("SAME")) {
        let stride = window.strides[axis].into();
        let last_index = sizes.sub(len, Size::ONE);
        let steps = sizes.floor_div(last_index, stride);
        let last_start = sizes.mul(steps, stride);
        let reach = sizes.add(last_start, window.span(axis, kernel[axis]).into());
        let overhang = sizes.sub(reach, len);
        let total = sizes.max(overhang, Size::ZERO);
        let less = sizes.floor_div(total, Size::Fixed(2));
        let more = sizes.sub(total, less);
        (window.before[axis], window.after[axis]) =
            if mode == "SAME_UPPER" { (less, more) } else { (more, less) };
    }
    Ok(window)
}

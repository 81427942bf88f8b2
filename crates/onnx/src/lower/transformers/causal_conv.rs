//! The depthwise convolution over time that state-space models carry from call to call.

use bayplan_graph::ops::{Concat, Conv, Unary, Window};
use bayplan_graph::{Builder, Size, ValueId, ensure};

use crate::lower::arrays::zeros;
use crate::lower::operands::{add_bias, shape_of, with_shape};
use crate::lower::{Lowered, Operator, with_outputs};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] =
    &[with_outputs("CausalConvWithState", 4, &["activation", "dilation"], causal_conv)];

fn causal_conv(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let [batch, channels, len] = shape_of(b, x, "input")?;
    let filters = Conv::weight_shape(b.ty(weights))?;
    ensure!(filters.len() == 3 && filters[1] == 1, "`weight` must be [channels, 1, taps]");

    // A convolution needs room for one window, so an empty input gets a sample that is then cut.
    let missing = b.sizes().less(len, Size::ONE);
    let window = Window {
        strides: vec![1],
        dilations: vec![node.int("dilation")?.unwrap_or(1).try_into().unwrap_or(0)],
        before: vec![Size::ZERO],
        after: vec![missing],
    };
    window.check_steps(&filters[2..])?;
    let history = Size::from(window.span(0, filters[2]) - 1);
    let past = match node.optional(3) {
        Some(past) => with_shape(b, past, "past_state", &[batch, channels, history])?,
        None => zeros(b, b.ty(x).element, &[batch, channels, history])?,
    };
    let samples = b.add(Concat { axis: 2 }, &[past, x])?;
    let present = b.narrow(samples, 2, len, history)?;

    let samples = b.transpose(samples, &[0, 2, 1])?;
    let sums =
        b.add(Conv { window, groups: filters[0], ..Conv::default() }, &[samples, weights])?;
    let mut y = add_bias(b, sums, node.optional(2))?;
    if node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = b.unary(Unary::Silu, y)?;
    }
    let y = b.narrow(y, 1, Size::ZERO, len)?;
    Ok(vec![b.transpose(y, &[0, 2, 1])?, present])
}

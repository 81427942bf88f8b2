//! Convolutions.

use bayplan_graph::ops::{Binary, Conv};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::shape::Dims;

use super::operands::with_shape;
use super::windows::{channels_last, window};
use super::{Lowered, Operator, operator};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[operator(
    "Conv",
    3,
    &["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"],
    conv,
)
.with_filters(1)];

fn conv(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let shape = weight_shape(b, node, weights)?;
    let conv = Conv {
        window: window(b, node, &shape[2..])?,
        groups: groups(node, "group")?,
        ..Conv::default()
    };
    let bias = bias(b, node, 2, shape[0].into())?;
    channels_last(b, x, |b, x| biased_conv(b, conv, x, weights, bias))
}

pub(super) fn biased_conv(
    b: &mut Builder,
    conv: Conv,
    x: ValueId,
    weights: ValueId,
    bias: Option<ValueId>,
) -> Lowered {
    let sums = b.add(conv, &[x, weights])?;
    bias.map_or(Ok(sums), |bias| b.binary(Binary::Add, sums, bias))
}

/// Two axes of channels, then the kernel's.
pub(super) fn weight_shape(b: &Builder, node: &Node<'_>, weights: ValueId) -> Lowered<Dims> {
    let filters = b.ty(weights);
    let shape = Conv::weight_shape(filters)?;
    ensure!(
        node.counts("kernel_shape")?.is_none_or(|own| own == shape[2..]),
        "`kernel_shape` does not fit the weights {filters}"
    );
    Ok(shape)
}

pub(super) fn groups(node: &Node<'_>, name: &str) -> Lowered<usize> {
    let groups = node.int(name)?.unwrap_or(1);
    ensure!(groups > 0, "`{name}` is {groups}, but must be positive");
    Ok(groups as usize)
}

/// Input `index`, which must be a vector with an element for each filter.
pub(super) fn bias(
    b: &mut Builder,
    node: &Node<'_>,
    index: usize,
    filters: Size,
) -> Lowered<Option<ValueId>> {
    let Some(bias) = node.optional(index) else { return Ok(None) };
    ensure!(b.ty(bias).rank() == 1, "the bias must be a vector, but is {}", b.ty(bias));
    with_shape(b, bias, "B", &[filters])?;
    Ok(Some(bias))
}

//! Gated activations, and the products of mixtures of experts.

use bayplan_graph::ops::{Binary, Gather, MatMul};
use bayplan_graph::{Builder, Size};

use crate::lower::arrays::{binary_size, multiples};
use crate::lower::indexing::checked_indices;
use crate::lower::operands::{lower_as, shape_of, with_shape};
use crate::lower::{Lowered, Operator, operator};
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    operator("GeGLU", 2, &["approximate"], |b, node| gated(b, node, "Gelu")),
    operator("GroupedMatMul", 4, &["transB"], grouped_matmul)
        .note("It takes as long as if each token had selected every group."),
    operator("SwiGLU", 2, &["alpha"], |b, node| gated(b, node, "Swish")),
];

fn gated(b: &mut Builder, node: &Node<'_>, activation: &str) -> Lowered {
    let gate = lower_as(b, node, activation, &[node.input(0)?])?;
    let value = with_shape(b, node.input(1)?, "B", &b.ty(gate).shape.clone())?;
    b.binary(Binary::Mul, gate, value)
}

/// Picks from the products with every group. Picking the weights would copy a matrix per token.
fn grouped_matmul(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, mut weights) = (node.input(0)?, node.input(1)?);
    if node.flag("transB", false)? {
        weights = b.transpose(weights, &[0, 2, 1])?;
    }
    let [tokens, _] = shape_of(b, x, "input")?;
    let [groups, _, columns] = shape_of(b, weights, "weights")?;
    let mut products = b.add(MatMul::default(), &[x, weights])?;
    if let Some(bias) = node.optional(3) {
        let bias = with_shape(b, bias, "bias", &[groups, columns])?;
        let bias = b.reshape(bias, vec![groups, Size::ONE, columns])?;
        products = b.binary(Binary::Add, products, bias)?;
    }
    let rows = b.sizes().mul(groups, tokens);
    let products = b.reshape(products, vec![rows, columns])?;

    let chosen = checked_indices(b, node.input(2)?, groups)?;
    let [_, selections] = shape_of(b, chosen, "group_indices")?;
    let chosen = with_shape(b, chosen, "group_indices", &[tokens, selections])?;
    let group_starts = binary_size(b, Binary::Mul, chosen, tokens)?;
    let token = multiples(b, Size::ONE, &[tokens, Size::ONE])?;
    let picked = b.binary(Binary::Add, group_starts, token)?;
    b.add(Gather { axis: 0 }, &[products, picked])
}

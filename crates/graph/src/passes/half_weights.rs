//! Rounds weights to 16 bits, where the user has asked for that.

use std::collections::HashSet;

use bayplan_tensor::ElementType;

use crate::constant::Recipe;
use crate::ops::{Cast, Gather};
use crate::{Constant, Definition, Encoded, Graph, Op, WeightFormat};

/// Smaller weights stay in the cache, and would gain nothing.
const LEAST_ELEMENTS: usize = 1 << 14;
/// For `f16`, the largest weight must be in this range. Below it, the others would lose their digits.
const FITS_HALVES: std::ops::Range<f64> = 1e-3..65504.0;

/// Rounds the weights of products and convolutions to `f16`. If `has_brain_dot`, those of matrix
/// products become `bf16` instead, and their other operand may be rounded to that too.
pub fn round_weights(graph: Graph, has_brain_dot: bool) -> Graph {
    let mut graph = graph.map_bodies(&mut |body| round_weights(body, has_brain_dot));
    let of_products = if has_brain_dot { ElementType::BF16 } else { ElementType::F16 };
    let (mut wanted, mut counts) = (vec![None; graph.nodes.len()], HashSet::new());
    for (value, _) in graph.nodes().rev() {
        match graph.producer(value) {
            Some((Op::MatMul(_), &[_, weights, ..])) => {
                wanted[weights.0] = Some(of_products);
                counts.insert(graph.ty(weights).fixed_len());
            }
            // Depthwise and grouped weights would be widened again.
            Some((Op::Conv(conv), &[_, weights, ..])) if conv.groups == 1 => {
                wanted[weights.0] = Some(ElementType::F16);
            }
            // Such a table may be a product's weights too, and be stored only once.
            Some((Op::Gather(Gather { axis: 0 }), &[table, _]))
                if counts.contains(&graph.ty(table).fixed_len()) =>
            {
                wanted[table.0] = Some(of_products);
            }
            _ => {}
        }
    }
    for (node, to) in graph.nodes.iter_mut().zip(wanted) {
        if let (Definition::Constant(weights), Some(to)) = (&mut node.definition, to)
            && let Some(narrow) = rounded(weights, to)
        {
            *weights = narrow;
        }
    }
    for index in (0..graph.nodes.len()).filter(|_| has_brain_dot) {
        let weights = graph.nodes[index].operands().get(1).and_then(|&it| graph.as_constant(it));
        let is_brain = weights.is_some_and(|it| it.narrowest_float() == WeightFormat::BF16);
        if let Definition::Op(Op::MatMul(product), _) = &mut graph.nodes[index].definition {
            product.may_round_lhs |= is_brain;
        }
    }
    graph
}

fn rounded(weights: &Constant, to: ElementType) -> Option<Constant> {
    let is_wide = weights.element() == ElementType::F32
        && weights.element_count() >= LEAST_ELEMENTS
        && weights.encoded().is_none_or(|it| it.format() == WeightFormat::F32)
        && weights.narrowest_float() == WeightFormat::F32;
    let range = if to == ElementType::F16 { FITS_HALVES } else { 0.0..1e38 };
    (is_wide && range.contains(&weights.magnitude_bound())).then_some(())?;
    let codes = Recipe::defer(&Cast { to }.into(), vec![weights.clone()], to, weights.shape())?;
    Encoded::of(codes).map(Constant::from)
}

//! Finds the models whose own types allow tensor cores.

use std::sync::Arc;

use bayplan_graph::{Graph, Op, ValueId};
use bayplan_tensor::ElementType;

use super::is_deep_enough;

/// Whether a graph, before any pass has widened it, computes in `f16` all the products that tensor
/// cores could take. A model that keeps one in `f32` may need its range, so it does not count.
pub fn has_half_products(graph: &Graph) -> bool {
    let mut elements = Vec::new();
    collect_elements(graph, &mut elements);
    !elements.is_empty() && elements.iter().all(|&element| element == ElementType::F16)
}

fn collect_elements(graph: &Graph, elements: &mut Vec<ElementType>) {
    for (value, node) in graph.nodes() {
        let Some((op, operands)) = graph.producer(value) else { continue };
        let shape = |operand: ValueId| &graph.ty(operand).shape;
        let depth = match op {
            Op::Control(control) => {
                control.bodies.iter().for_each(|body| collect_elements(&body.graph, elements));
                continue;
            }
            Op::MatMul(matmul) => {
                let lhs = shape(operands[0]);
                lhs[matmul.matrix_axes(0, lhs.len())[1]].fixed()
            }
            Op::Conv(_) => shape(operands[1])[1..].iter().map(|len| len.fixed()).product(),
            Op::Attention(_) => None,
            _ => continue,
        };
        if is_deep_enough(depth) && node.ty.element.is_float() {
            elements.push(declared_element(graph, value, op, operands));
        }
    }
}

/// The type in which the model has a product. The importer itself widens the first operand of
/// attention, and of a product with quantised weights, so there it is the type before that.
fn declared_element(graph: &Graph, value: ValueId, op: &Op, operands: &[ValueId]) -> ElementType {
    // The nodes that one of the model's operators is lowered to share their origin.
    let origin = &graph.node(value).origin;
    let source = |mut operand: ValueId, passes: fn(&Op) -> bool| {
        while let Some((op, &[first, ..])) = graph.producer(operand)
            && passes(op)
            && Arc::ptr_eq(&graph.node(operand).origin, origin)
        {
            operand = first;
        }
        operand
    };
    let only_moves: fn(&Op) -> bool =
        |op| matches!(op, Op::Cast(_) | Op::Reshape(_) | Op::Transpose(_));
    let is_quantised = |weights| {
        graph.as_constant(source(weights, only_moves)).is_some_and(|it| it.encoded().is_some())
    };
    let declared = match op {
        Op::Attention(_) => source(operands[0], |_| true),
        _ if is_quantised(operands[1]) => source(operands[0], only_moves),
        _ => value,
    };
    graph.ty(declared).element
}

#[cfg(test)]
mod tests {
    use ElementType::{BF16, F16, F32};
    use bayplan_graph::ops::{Attention, MatMul};
    use bayplan_graph::{Builder, Encoded, InputAxis};
    use bayplan_tensor::Tensor;

    use super::*;

    /// Each product has inputs of `f16`, which are cast to its type.
    fn is_half(products: &[(ElementType, usize)]) -> bool {
        let (mut builder, mut outputs) = (Builder::default(), Vec::new());
        for (at, &(element, depth)) in products.iter().enumerate() {
            let x =
                builder.input(&format!("x{at}"), F16, &[depth; 2].map(InputAxis::Fixed)).unwrap();
            let x = builder.cast(x, element).unwrap();
            outputs.push((format!("y{at}"), builder.add(MatMul::default(), &[x, x]).unwrap()));
        }
        has_half_products(&builder.finish(outputs))
    }

    #[test]
    fn only_the_importers_own_widening_is_seen_through() {
        for (is_attention, is_own) in [(true, true), (true, false), (false, true), (false, false)] {
            let mut builder = Builder::default();
            let x = builder.input("x", F16, &[32; 2].map(InputAxis::Fixed)).unwrap();
            builder.set_origin("a node".into());
            let x = builder.cast(x, F32).unwrap();
            if !is_own {
                builder.set_origin("a node".into());
            }
            let codes = Encoded::of(Tensor::zeros(ElementType::I8, &[32, 32]).unwrap().into());
            let weights = builder.constant(codes.unwrap());
            let y = match is_attention {
                true => builder.add(Attention::default(), &[x, x, x]),
                false => builder.add(MatMul::default(), &[x, weights]),
            };
            assert_eq!(has_half_products(&builder.finish(vec![("y".into(), y.unwrap())])), is_own);
        }
    }

    #[test]
    fn one_deep_product_in_another_type_keeps_a_model_from_tensor_cores() {
        assert!(is_half(&[(F16, 16), (F16, 64)]));
        assert!(is_half(&[(F16, 64), (F32, 15)]));
        assert!(!is_half(&[(F16, 64), (F32, 16)]));
        assert!(!is_half(&[(BF16, 64)]));
        assert!(!is_half(&[]));
    }
}

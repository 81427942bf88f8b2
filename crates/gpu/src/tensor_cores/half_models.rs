//! Finds the models whose own types allow tensor cores.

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
            elements.push(node.ty.element);
        }
    }
}

#[cfg(test)]
mod tests {
    use ElementType::{BF16, F16, F32};
    use bayplan_graph::ops::MatMul;
    use bayplan_graph::{Builder, InputAxis};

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
    fn one_deep_product_in_another_type_keeps_a_model_from_tensor_cores() {
        assert!(is_half(&[(F16, 16), (F16, 64)]));
        assert!(is_half(&[(F16, 64), (F32, 15)]));
        assert!(!is_half(&[(F16, 64), (F32, 16)]));
        assert!(!is_half(&[(BF16, 64)]));
        assert!(!is_half(&[]));
    }
}

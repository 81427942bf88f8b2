//! Has arithmetic on `f16` and `bf16` done in `f32`, as ONNX Runtime does on a CPU.
//!
//! Values stay wide from one node to the next. They are rounded only at an output, or where the
//! model casts to a half type.

use std::collections::HashMap;

use bayplan_tensor::ElementType;

use super::rewrite::rewrite;
use crate::ops::{Scatter, Update};
use crate::{Graph, Op, ValueId};

pub fn widen_half_floats(graph: Graph) -> Graph {
    let is_half = |element| matches!(element, ElementType::F16 | ElementType::BF16);
    // For each half value, the `f32` that stands for it.
    let mut widened: HashMap<ValueId, ValueId> = HashMap::new();
    rewrite(graph, |cx, node| {
        // What only moves elements stays narrow if it can, so an embedding table keeps its size.
        let only_moves = matches!(
            node.op,
            Op::Cast(_)
                | Op::Concat(_)
                | Op::Expand(_)
                | Op::Gather(_)
                | Op::Pad(_)
                | Op::Reshape(_)
                | Op::Scatter(Scatter { update: Update::Replace, .. })
                | Op::Slice(_)
                | Op::Transpose(_)
        );
        let wants_width = |operand: &ValueId| {
            widened.contains_key(operand) || (!only_moves && is_half(cx.ty(*operand).element))
        };
        if matches!(node.op, Op::BitCast(_)) || !node.operands.iter().any(wants_width) {
            return None;
        }
        let mut operands = node.operands.to_vec();
        for operand in &mut operands {
            if let Some(&wide) = widened.get(operand) {
                *operand = wide;
            } else if is_half(cx.ty(*operand).element) {
                *operand = cx.cast(*operand, ElementType::F32).ok()?;
            }
        }
        let wide = cx.add(node.op.clone(), &operands).ok()?;
        let result = cx.cast(wide, node.ty.element).ok()?;
        if result != wide {
            widened.insert(result, wide);
        }
        Some(result)
    })
}

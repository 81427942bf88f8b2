//! Keeps the 8-bit weights of a product of floats from being dequantised at compile time.

use bayplan_tensor::ElementType::{F32, I8, U8};

use super::rewrite::{Rewriter, rewrite};
use crate::ops::{Binary, Cast, Expand, MatMul, PackedMatMul};
use crate::{Graph, Op, Size, ValueId};

/// Fewer weights save too little room to be worth a product that has no epilogue.
const MIN_WEIGHTS: usize = 1 << 16;

pub fn keep_weights_quantised(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| match (node.op, node.operands) {
        (Op::MatMul(matmul), &[rows, weights]) if *matmul == MatMul::default() => {
            Dequantised::find(cx, weights)?.multiply(cx, rows)
        }
        _ => None,
    })
}

/// A matrix that is `(codes - zero) * scale`, or the transpose of that.
struct Dequantised {
    codes: ValueId,
    zero: Option<ValueId>,
    scale: ValueId,
    /// The axis of the codes along which the product sums.
    depth_axis: usize,
}

impl Dequantised {
    /// Weights that something else reads are folded anyway, and are not kept a second time.
    fn find(cx: &Rewriter, weights: ValueId) -> Option<Self> {
        let (real, depth_axis) = match cx.sole_producer(weights)? {
            (Op::Transpose(transpose), operands) if transpose.axes == [1, 0] => (operands[0], 1),
            _ => (weights, 0),
        };
        let [steps, scale] = cx.sole_operands(real, Binary::Mul)?;
        let (floats, zero) = match cx.sole_operands(steps, Binary::Sub) {
            Some([floats, zero]) => (floats, Some(zero)),
            None => (steps, None),
        };
        let [codes] = cx.sole_operands(floats, Cast { to: F32 })?;
        let is_bytes = matches!(cx.as_constant(codes)?.element(), U8 | I8);
        let is_whole = cx.ty(codes).shape == cx.ty(real).shape;
        (is_bytes && is_whole).then_some(Self { codes, zero, scale, depth_axis })
    }

    /// The nodes that put the weights in the product's form are left for folding.
    fn multiply(self, cx: &mut Rewriter, rows: ValueId) -> Option<ValueId> {
        let stored: [usize; 2] = cx.as_constant(self.codes)?.shape().try_into().ok()?;
        let (depth, columns) = (stored[self.depth_axis], stored[1 - self.depth_axis]);
        if depth * columns < MIN_WEIGHTS {
            return None;
        }
        // The largest blocks that need no padding.
        let op = PackedMatMul { bits: 8, block_size: 1 << depth.trailing_zeros() };
        op.check().ok()?;
        let blocks = [columns.into(), (depth / op.block_size).into()];

        let is_signed = cx.ty(self.codes).element == I8;
        let mut codes = cx.transpose(self.codes, &[1 - self.depth_axis, self.depth_axis]).ok()?;
        if is_signed {
            codes = cx.cast(codes, U8).ok()?;
            codes = cx.binary_scalar(Binary::BitXor, codes, 128_i64).ok()?;
        }
        let codes = cx.reshape(codes, vec![blocks[0], blocks[1], op.block_size.into()]).ok()?;
        let mut operands = vec![rows, codes, self.per_block(cx, self.scale, blocks)?];
        // Flipping the top bit has moved a zero point of 0 to the middle, which is the default.
        if self.zero.is_some() || !is_signed {
            let zero = self.zero.or_else(|| cx.scalar(F32, 0.0).ok())?;
            let zero = cx.binary_scalar(Binary::Add, zero, if is_signed { 128.0 } else { 0.0 });
            operands.push(self.per_block(cx, zero.ok()?, blocks)?);
        }
        cx.add(op, &operands).ok()
    }

    /// Repeats a scale or zero point for each block, unless it varies along the depth.
    fn per_block(&self, cx: &mut Rewriter, part: ValueId, blocks: [Size; 2]) -> Option<ValueId> {
        let ty = cx.ty(part);
        let along_depth = ty.shape.iter().rev().nth(1 - self.depth_axis);
        let len = ty.fixed_len().filter(|_| along_depth.is_none_or(|&len| len == Size::ONE))?;
        let per_column = cx.reshape(part, vec![len.into(), Size::ONE]).ok()?;
        cx.add(Expand { shape: blocks.to_vec() }, &[per_column]).ok()
    }
}

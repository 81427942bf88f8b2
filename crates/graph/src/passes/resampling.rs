//! Spells resampling in simpler primitives, for a target that lacks it.

use bayplan_tensor::ElementType;

use super::rewrite::rewrite;
use crate::ops::{Binary, Gather, Unary};
use crate::{Graph, Op, Size};

/// With more taps, the node stays.
const MAX_TAPS: usize = 16;

/// Makes each resampling of a fixed length a sum of weighted gathers.
pub fn spell_out_resampling(graph: Graph) -> Graph {
    rewrite(graph, |cx, node| {
        let (Op::Resample(op), &[x, positions, weights]) = (node.op, node.operands) else {
            return None;
        };
        let taps = cx.ty(positions).shape[0].fixed().filter(|&taps| taps <= MAX_TAPS)?;
        let high = cx.ty(x).shape[op.axis].fixed()? as f64 - 1.0;
        let positions = cx.unary(Unary::Clip { low: 0.0, high }, positions).ok()?;
        let positions = cx.cast(positions, ElementType::I64).ok()?;
        let mut along = vec![Size::ONE; node.ty.rank() - op.axis];
        along[0] = node.ty.shape[op.axis];
        let mut sum = None;
        for tap in 0..taps {
            let tap = cx.size_scalar(tap.into()).ok()?;
            let [indices, factors] =
                [positions, weights].map(|it| cx.add(Gather { axis: 0 }, &[it, tap]).ok());
            let picked = cx.add(Gather { axis: op.axis }, &[x, indices?]).ok()?;
            let factors = cx.reshape(factors?, along.clone()).ok()?;
            let term = cx.binary(Binary::Mul, picked, factors).ok()?;
            sum = Some(sum.map_or(Ok(term), |sum| cx.binary(Binary::Add, sum, term)).ok()?);
        }
        sum
    })
}

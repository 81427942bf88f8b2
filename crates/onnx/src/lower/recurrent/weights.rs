//! One direction's weights for the input or for the state, as floats or as 8-bit codes.

use bayplan_graph::ops::MatMul;
use bayplan_graph::{Builder, Size, ValueId};

use super::Lowered;
use crate::lower::quantised::grid::Grid;
use crate::lower::quantised::products::{Factor, dynamic_product};

#[derive(Clone, Copy)]
pub(super) enum Weights {
    /// `[gates, features]`.
    Float(ValueId),
    /// `[features, gates]`, with one scale and zero point for all gates or for each.
    Quantised(ValueId, Grid),
}

impl Weights {
    /// What `x` adds to `len` of the gates' sums, from `start` on.
    pub fn product(self, b: &mut Builder, x: ValueId, start: Size, len: Size) -> Lowered {
        match self {
            Self::Float(weights) => {
                let weights = b.narrow(weights, 0, start, len)?;
                let weights = b.transpose(weights, &[1, 0])?;
                b.add(MatMul::default(), &[x, weights])
            }
            Self::Quantised(codes, grid) => {
                let Grid { scale, zero } = grid.map(|part| match b.ty(part).rank() {
                    0 => Ok(part),
                    _ => b.narrow(part, 0, start, len),
                })?;
                let codes = b.narrow(codes, 1, start, len)?;
                dynamic_product(b, x, Factor { codes, zero }, scale, None)
            }
        }
    }
}

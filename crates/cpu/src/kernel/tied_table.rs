//! An embedding table that is also a product's weights, as in most language models. The gather
//! reads the packed weights, so the table is not stored a second time.

use std::collections::HashMap;

use bayplan_graph::ops::{Gather, resolve_index};
use bayplan_graph::{Constant, Graph, Invalid, Op, ValueId};
use bayplan_kernels::matmul;
use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::matmul::packing;
use super::{Inputs, Kernel};
use crate::constants::Packing;

/// A table is compared with weights this many rows at a time, which suits the layouts of both.
const BAND: usize = 64;

/// The last product's weights of each `[columns, depth]`.
pub(crate) struct Weights(HashMap<[usize; 2], (ValueId, Packing)>);

impl Weights {
    pub fn of(graph: &Graph) -> Self {
        let products = graph.nodes().filter_map(|(value, node)| {
            let (Op::MatMul(product), operands) = graph.producer(value)? else { return None };
            let packing @ Packing::Matrix { depth, columns, .. } =
                packing(graph, product, operands)?
            else {
                return None;
            };
            let is_f32 = node.ty.element == ElementType::F32;
            is_f32.then_some(([columns, depth], (operands[1], packing)))
        });
        Self(products.collect())
    }

    /// The kernel for `value` and the values that it reads, if it gathers from tied weights.
    pub fn select(&self, graph: &Graph, value: ValueId) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
        let (Op::Gather(Gather { axis: 0 }), &[own, indices]) = graph.producer(value)? else {
            return None;
        };
        let table = graph.as_constant(own).filter(|it| it.element() == ElementType::F32)?;
        let shape @ [rows, depth] = table.shape().try_into().ok()?;
        let &(other, packing @ Packing::Matrix { strides, .. }) = self.0.get(&shape)? else {
            return None;
        };
        let (weights, strides) = (graph.as_constant(other)?, strides.map(|it| it as usize));
        let is_tied = (own == other && strides == [1, depth]) || agree(table, weights, strides);
        is_tied.then(|| (Box::new(TiedGather { packing, rows, depth }) as _, vec![other, indices]))
    }
}

/// Whether each column of `weights` has the bits of that row of `table`. Some exporters store both.
fn agree(table: &Constant, weights: &Constant, strides: [usize; 2]) -> bool {
    let [own, other] = [table, weights].map(|constant| constant.bytes().as_chunks::<4>().0);
    let (rows, depth) = (table.shape()[0], table.shape()[1]);
    let is_same = (0..rows).step_by(BAND).all(|top| {
        (0..depth).all(|at| {
            let pairs = (top..rows.min(top + BAND))
                .map(|row| (own[row * depth + at], other[at * strides[0] + row * strides[1]]));
            pairs.fold(true, |same, (a, b)| same & (a == b))
        })
    });
    table.evict();
    is_same
}

struct TiedGather {
    packing: Packing,
    rows: usize,
    depth: usize,
}

impl Kernel for TiedGather {
    fn describe(&self) -> String {
        "gather (from a product's weights)".to_owned()
    }

    fn packing(&self, operand: usize) -> Packing {
        if operand == 0 { self.packing } else { Packing::Plain }
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (packed, indices) = (inputs.floats(0)?, inputs.views[1]);
        for (at, row) in result.into_slice()?.chunks_exact_mut(self.depth).enumerate() {
            let column = resolve_index(indices.get(at), self.rows)?;
            matmul::unpack_column(inputs.cpu.isa, packed, column, row);
        }
        Ok(())
    }
}

//! Gathers rows of a table that is packed as a product's weights, with a row in each column.
//!
//! In most language models the embedding table is also the last product's weights, and is then
//! stored only once. A table that can be narrower than `f32` is always packed.

use std::collections::HashMap;

use bayplan_graph::ops::{Gather, resolve_index};
use bayplan_graph::{Constant, Graph, Invalid, Op, ValueId, WeightFormat};
use bayplan_kernels::product::EncodedWeights;
use bayplan_kernels::{Cpu, matmul};
use bayplan_tensor::scalar::{ReadScalars, WriteScalars};
use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::matmul::packed_matrix;
use super::{Inputs, Kernel, Shapes};
use crate::packing::{self, Matrix, Packing};

/// A table is compared with weights this many rows at a time, which suits the layouts of both.
const COMPARED_ROWS: usize = 64;

/// The last product's weights of each `[columns, depth]`.
pub(crate) struct Weights(HashMap<[usize; 2], (ValueId, Matrix)>);

impl Weights {
    pub fn of(graph: &Graph) -> Self {
        let products = graph.nodes().filter_map(|(value, node)| {
            let (Op::MatMul(product), operands) = graph.producer(value)? else { return None };
            let matrix = packed_matrix(graph, product, operands)?;
            let is_f32 = node.ty.element == ElementType::F32;
            is_f32.then_some(([matrix.columns, matrix.depth], (operands[1], matrix)))
        });
        Self(products.collect())
    }

    /// The kernel for `value` and the values that it reads, if it gathers from a packed table.
    pub fn select(&self, graph: &Graph, value: ValueId) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
        let (Op::Gather(Gather { axis: 0 }), &[own, indices]) = graph.producer(value)? else {
            return None;
        };
        let table = graph.as_constant(own)?;
        let shape: [usize; 2] = table.shape().try_into().ok()?;
        let tied = self.0.get(&shape).filter(|(other, matrix)| {
            graph.as_constant(*other).is_some_and(|weights| is_tied(table, weights, matrix))
        });
        let (read, matrix) = match tied {
            Some(&tied) => tied,
            None => (own, Some(Matrix::of(table, [1, 0])).filter(|it| it.encoding.is_some())?),
        };
        Some((Box::new(PackedGather(matrix)), vec![read, indices]))
    }
}

/// Whether each column of `weights` has the values of that row of `table`.
fn is_tied(table: &Constant, weights: &Constant, matrix: &Matrix) -> bool {
    let stored = match packing::codes_of(weights, matrix.encoding) {
        Some(it) if it.is_bare() && Some(it.format()) == WeightFormat::of(table.element()) => {
            it.codes()
        }
        Some(_) => return false,
        None => weights,
    };
    let strides = matrix.strides.map(|stride| stride as usize);
    let is_comparable = table.is_stored() && stored.is_stored();
    let compared = |is_transpose: fn(&Constant, &Constant, [usize; 2]) -> bool| {
        let question = ("transposed", strides);
        Constant::holds(&[table, stored], question, || is_transpose(table, stored, strides))
    };
    table.element() == stored.element()
        && table.element().is_float()
        && match element_bytes(table.element()) {
            _ if strides == [1, matrix.depth] => table == stored,
            _ if table.untransposed() == Some(stored) => strides == [matrix.columns, 1],
            2 if is_comparable => compared(is_transpose::<2>),
            4 if is_comparable => compared(is_transpose::<4>),
            _ => false,
        }
}

/// Some exporters store the table twice, once transposed.
fn is_transpose<const BYTES: usize>(
    table: &Constant,
    weights: &Constant,
    strides: [usize; 2],
) -> bool {
    let [own, other] = [table, weights].map(|constant| constant.bytes().as_chunks::<BYTES>().0);
    let (rows, depth) = (table.shape()[0], table.shape()[1]);
    let is_same = (0..rows).step_by(COMPARED_ROWS).all(|top| {
        let is_same = (0..depth).all(|at| {
            let pairs = (top..rows.min(top + COMPARED_ROWS))
                .map(|row| (own[row * depth + at], other[at * strides[0] + row * strides[1]]));
            pairs.fold(true, |same, (a, b)| same & (a == b))
        });
        // Otherwise both copies would be in memory, where only one is kept in the end.
        if top.is_multiple_of(16 * COMPARED_ROWS) {
            table.evict();
        }
        is_same
    });
    table.evict();
    weights.evict();
    is_same
}

struct PackedGather(Matrix);

impl Kernel for PackedGather {
    fn describe(&self) -> String {
        format!("gather{} (from packed weights)", packing::note(self.0.encoding))
    }

    fn packing(&self, operand: usize) -> Packing {
        if operand == 0 { Packing::Matrix(self.0) } else { Packing::Plain }
    }

    fn scratch_bytes(&self, _: &Cpu, _: Shapes<'_>) -> usize {
        self.0.depth * size_of::<f32>()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (isa, packed, indices) = (inputs.cpu.isa, inputs.floats(0)?, inputs.views[1]);
        let Matrix { depth, columns, .. } = self.0;
        let encoded = Packing::Matrix(self.0).encoded();
        let encoded = encoded
            .map(|(matrix, _)| EncodedWeights { matrix, packed: bytemuck::cast_slice(packed) });
        let row: &mut [f32] = &mut bytemuck::cast_slice_mut(scratch)[..depth];
        for at in 0..indices.len() {
            let column = resolve_index(indices.get(at), columns)?;
            match encoded {
                Some(weights) => weights.unpack_column(isa, column, row),
                None => matmul::unpack_column(isa, packed, column, row),
            }
            if result.element_type() == ElementType::F32 {
                result.as_mut_bytes()[at * size_of_val(row)..][..size_of_val(row)]
                    .copy_from_slice(bytemuck::cast_slice(row));
            } else {
                (at * depth..)
                    .zip(&*row)
                    .for_each(|(at, &value)| result.set(at, f64::from(value).into()));
            }
        }
        Ok(())
    }
}

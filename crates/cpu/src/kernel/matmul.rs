//! Matrix products of `f32`, with weights in any format.

use bayplan_graph::{Encoding, Graph, Invalid, ValueId, WeightFormat, ops};
use bayplan_kernels::brain_matmul::BrainMatMul;
use bayplan_kernels::matmul::{EncodedProduct, MatMul, Strided, Weights};
use bayplan_kernels::product::{EncodedMatrix, EncodedWeights, LEAST_PAIRED_ROWS};
use bayplan_kernels::{Cpu, Isa};
use bayplan_plan::Grain;
use bayplan_tensor::TensorViewMut;

use super::epilogue::Finish;
use super::{Inputs, Kernel, Shapes, zeros};
use crate::packing::{self, Matrix, Packing};

pub(super) fn select(
    graph: &Graph,
    isa: Isa,
    op: &ops::MatMul,
    operands: &[ValueId],
) -> Option<Box<dyn Kernel>> {
    if op.lhs_axes.last().is_some_and(|&last| last != op.lhs_axes.len() - 1) {
        return None;
    }
    let packed = packed_matrix(graph, op, operands);
    let encoded = packed.and_then(|it| Packing::Matrix(it).encoded()).map(|(matrix, _)| matrix);
    let is_brain = |it: Encoding| it.format == WeightFormat::BF16 && it.scales.is_none();
    if op.may_round_lhs
        && op.lhs_axes.is_empty()
        && isa.has_brain_dot()
        && let Some(matrix) = packed.filter(|it| it.encoding.is_some_and(is_brain))
    {
        return Some(Box::new(BrainProduct { matrix, finish: Finish::new(op.epilogue)? }));
    }
    let rounds_lhs = op.may_round_lhs && encoded.is_some_and(|it| it.takes_bytes());
    let may_skip_zeros = !rounds_lhs
        && packed.is_some_and(|it| zeros::may_skip(graph, isa, operands, [it.depth, it.columns]));
    let finish = Finish::new(op.epilogue)?;
    let may_pair =
        !may_skip_zeros && packed.and_then(|it| Packing::Matrix(it).survey(isa)).is_some();
    let op = op.clone();
    Some(Box::new(Product { op, packed, encoded, rounds_lhs, may_skip_zeros, may_pair, finish }))
}

/// A constant is packed ahead if it is one matrix, which the whole batch shares.
pub(super) fn packed_matrix(
    graph: &Graph,
    op: &ops::MatMul,
    operands: &[ValueId],
) -> Option<Matrix> {
    let weights = graph.as_constant(operands[1])?;
    let axes = op.matrix_axes(1, weights.shape().len());
    let is_one_matrix =
        weights.shape()[axes[0]] * weights.shape()[axes[1]] == weights.element_count();
    is_one_matrix.then(|| Matrix { may_pair: !op.may_round_lhs, ..Matrix::of(weights, axes) })
}

struct Product {
    op: ops::MatMul,
    packed: Option<Matrix>,
    encoded: Option<EncodedMatrix>,
    rounds_lhs: bool,
    may_skip_zeros: bool,
    may_pair: bool,
    finish: Finish,
}

pub(super) fn extents<'a>(lhs: &[usize], result: &'a [usize]) -> MatMul<'a> {
    let (batch, matrix) = result.split_at(result.len() - 2);
    MatMul {
        batch,
        rows: matrix[0],
        depth: lhs[lhs.len() - 1],
        columns: matrix[1],
        may_skip_zeros: false,
        encoded: None,
        is_paired: false,
    }
}

impl Product {
    fn extents<'a>(&self, shapes: Shapes<'_>, result: &'a [usize]) -> MatMul<'a> {
        let all_rows = shapes.whole().result().iter().rev().skip(1).product();
        let rounds_lhs = self.rounds_lhs;
        MatMul {
            may_skip_zeros: self.may_skip_zeros,
            encoded: self.encoded.map(|matrix| EncodedProduct { matrix, all_rows, rounds_lhs }),
            is_paired: self.may_pair && all_rows >= LEAST_PAIRED_ROWS,
            ..extents(&shapes.operand(0), result)
        }
    }
}

impl Kernel for Product {
    fn describe(&self) -> String {
        self.finish.describe(&format!(
            "matmul{}{}{}",
            packing::note(self.packed.and_then(|matrix| matrix.encoding)),
            if self.rounds_lhs { " (8-bit input)" } else { "" },
            zeros::note(self.may_skip_zeros)
        ))
    }

    fn packing(&self, operand: usize) -> Packing {
        self.packed.filter(|_| operand == 1).map_or(Packing::Plain, Packing::Matrix)
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.is_residual(operand)
    }

    fn grain(&self) -> Option<Grain> {
        self.packed.map(|_| Grain::PRODUCT)
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        self.extents(shapes, &shapes.result()).scratch_bytes(cpu)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (shape, result) = (inputs.shapes.result(), result.into_slice()?);
        let strides =
            |operand: usize| self.op.layout(operand, inputs.views[operand].shape(), &shape).1;
        let lhs = Strided { data: inputs.floats(0)?, strides: &strides(0) };
        let (packed, survey) = match self.packed {
            Some(matrix) => Packing::Matrix(matrix).split(inputs.cpu.isa, inputs.floats(1)?),
            None => Default::default(),
        };
        let rhs = match self.packed.map(|_| self.encoded) {
            Some(Some(matrix)) => {
                Weights::Encoded(EncodedWeights { matrix, packed: bytemuck::cast_slice(packed) })
            }
            Some(None) => Weights::Packed(packed),
            None => Weights::Stored(Strided {
                data: inputs.views[1].as_bytes().as_chunks().0,
                strides: &strides(1),
            }),
        };
        let epilogue = self.finish.prepare(inputs, result)?;
        self.extents(inputs.shapes, &shape).run(
            inputs.cpu,
            lhs,
            (rhs, survey),
            &epilogue,
            scratch,
            result,
        );
        Ok(())
    }
}

struct BrainProduct {
    matrix: Matrix,
    finish: Finish,
}

impl Kernel for BrainProduct {
    fn describe(&self) -> String {
        self.finish.describe("matmul of bf16 (bf16 input)")
    }

    fn packing(&self, operand: usize) -> Packing {
        if operand == 1 { Packing::Matrix(self.matrix) } else { Packing::Plain }
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.is_residual(operand)
    }

    fn grain(&self) -> Option<Grain> {
        Some(Grain::PRODUCT)
    }

    fn scratch_bytes(&self, _: &Cpu, shapes: Shapes<'_>) -> usize {
        BrainMatMul::scratch_bytes(
            shapes.result().iter().rev().skip(1).product(),
            self.matrix.depth,
        )
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (matrix, _) = Packing::Matrix(self.matrix).encoded().expect("the weights are bf16");
        let (weights, result) =
            (EncodedWeights { matrix, packed: inputs.elements(1) }, result.into_slice()?);
        let epilogue = self.finish.prepare(inputs, result)?;
        BrainMatMul { lhs: inputs.floats(0)?, weights, epilogue }.run(inputs.cpu, scratch, result);
        Ok(())
    }
}

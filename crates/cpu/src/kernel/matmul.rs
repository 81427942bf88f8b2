//! Matrix products of `f32`.

use bayplan_graph::{Graph, Invalid, ValueId, ops};
use bayplan_kernels::matmul::{MatMul, Strided, Weights};
use bayplan_kernels::{Cpu, Isa};
use bayplan_tensor::TensorViewMut;

use super::epilogue::Finish;
use super::{Inputs, Kernel, Shapes, zeros};
use crate::bands::Grain;
use crate::constants::Packing;

pub(super) fn select(
    graph: &Graph,
    isa: Isa,
    op: &ops::MatMul,
    operands: &[ValueId],
) -> Option<Box<dyn Kernel>> {
    if op.lhs_axes.last().is_some_and(|&last| last != op.lhs_axes.len() - 1) {
        return None;
    }
    let packing = packing(graph, op, operands);
    let may_skip_zeros = matches!(packing, Some(Packing::Matrix { depth, columns, .. })
        if zeros::may_skip(graph, isa, operands, [depth, columns]));
    Some(Box::new(Product {
        op: op.clone(),
        packing,
        may_skip_zeros,
        finish: Finish::new(op.epilogue)?,
    }))
}

/// A constant is packed ahead if it is one matrix, which the whole batch shares.
pub(super) fn packing(graph: &Graph, op: &ops::MatMul, operands: &[ValueId]) -> Option<Packing> {
    let weights = graph.as_constant(operands[1])?;
    let ones = vec![1; weights.shape().len()];
    let (shape, strides) = op.layout(1, weights.shape(), &ones);
    let (&[depth, columns], &strides) = (shape.last_chunk()?, strides.last_chunk()?);
    (depth * columns == weights.scalars().len()).then_some(Packing::Matrix {
        depth,
        columns,
        strides,
    })
}

struct Product {
    op: ops::MatMul,
    packing: Option<Packing>,
    may_skip_zeros: bool,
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
    }
}

impl Product {
    fn extents<'a>(&self, lhs: &[usize], result: &'a [usize]) -> MatMul<'a> {
        MatMul { may_skip_zeros: self.may_skip_zeros, ..extents(lhs, result) }
    }
}

impl Kernel for Product {
    fn describe(&self) -> String {
        self.finish.describe(&format!("matmul{}", zeros::note(self.may_skip_zeros)))
    }

    fn packing(&self, operand: usize) -> Packing {
        self.packing.filter(|_| operand == 1).unwrap_or(Packing::Plain)
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.is_residual(operand)
    }

    fn grain(&self) -> Option<Grain> {
        self.packing.map(|_| Grain::PRODUCT)
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        self.extents(&shapes.operand(0), &shapes.result()).scratch_bytes(cpu)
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
        let rhs = match self.packing {
            Some(_) => Weights::Packed(inputs.floats(1)?),
            None => Weights::Stored(Strided {
                data: inputs.views[1].as_bytes().as_chunks().0,
                strides: &strides(1),
            }),
        };
        let epilogue = self.finish.prepare(inputs, result)?;
        self.extents(inputs.views[0].shape(), &shape)
            .run(inputs.cpu, lhs, rhs, &epilogue, scratch, result);
        Ok(())
    }
}

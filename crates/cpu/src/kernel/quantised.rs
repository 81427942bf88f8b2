//! Quantising, and the matrix products of quantised models.

use bayplan_graph::{Graph, Invalid, ValueId, ops};
use bayplan_kernels::integer_matmul::{Dequantise, Factor, IntegerMatMul, Weights};
use bayplan_kernels::{Cpu, quantize};
use bayplan_tensor::shape::broadcast_strides;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::epilogue::Finish;
use super::{Inputs, Kernel, Shapes};
use crate::packing::Packing;

/// A product of 8-bit integers, whose sums become floats if it is `scaled`.
pub(super) fn select_product(
    graph: &Graph,
    scaled: Option<&ops::ScaledMatMul>,
    operands: &[ValueId],
) -> Option<Box<dyn Kernel>> {
    let is_signed = [0, 1].map(|side| graph.ty(operands[side]).element == ElementType::I8);
    // A constant is packed ahead if it is one matrix, which the whole batch shares.
    let packed = graph.as_constant(operands[1]).and_then(|weights| {
        let (batch, &[depth, columns]) = weights.shape().split_last_chunk()?;
        (is_single(batch) && depth > 0).then_some(Weights {
            depth,
            columns,
            is_signed: is_signed[1],
            taps: None,
        })
    });
    let (zeros, finish) = match scaled {
        Some(op) => (op.zeros_position(), Some(Finish::new(op.epilogue)?)),
        None => (2, None),
    };
    Some(Box::new(IntegerProduct { is_signed, packed, zeros, finish }))
}

fn is_single(batch: &[usize]) -> bool {
    batch.iter().all(|&len| len == 1)
}

struct IntegerProduct {
    is_signed: [bool; 2],
    packed: Option<Weights>,
    /// The position of the first zero point.
    zeros: usize,
    finish: Option<Finish>,
}

impl IntegerProduct {
    fn extents<'a>(&self, shapes: Shapes<'_>, result: &'a [usize]) -> IntegerMatMul<'a> {
        let ((batch, matrix), lhs) = (result.split_at(result.len() - 2), shapes.operand(0));
        let is_packed = self.packed.is_some();
        let rhs = shapes.operand(1);
        IntegerMatMul {
            batch,
            rows: matrix[0],
            weights: Weights {
                depth: lhs[lhs.len() - 1],
                columns: matrix[1],
                is_signed: self.is_signed[1],
                taps: None,
            },
            is_shared: is_packed || is_single(&rhs[..rhs.len() - 2]),
            is_packed,
            is_lhs_signed: self.is_signed[0],
        }
    }
}

impl Kernel for IntegerProduct {
    fn describe(&self) -> String {
        match &self.finish {
            Some(finish) => finish.describe("integer matmul + dequantise"),
            None => "integer matmul".to_owned(),
        }
    }

    fn packing(&self, operand: usize) -> Packing {
        self.packed.filter(|_| operand == 1).map_or(Packing::Plain, Packing::Integers)
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.as_ref().is_some_and(|finish| finish.is_residual(operand))
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        self.extents(shapes, &shapes.result()).scratch_bytes(cpu)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (views, shape) = (inputs.views, inputs.shapes.result());
        let extents = self.extents(inputs.shapes, &shape);
        let strides = [0, 1].map(|side| {
            let stored = if side == 1 && extents.is_packed { &[1, 1] } else { views[side].shape() };
            ops::MatMul::default().layout(side, stored, &shape).1
        });
        let zeros = [views[self.zeros], views[self.zeros + 1]];
        let zero_strides = zeros.map(|zeros| broadcast_strides(zeros.shape(), &shape));
        let factors = [0, 1].map(|side| Factor {
            codes: views[side].as_bytes(),
            strides: &strides[side],
            zeros: zeros[side].as_bytes(),
            zero_strides: &zero_strides[side],
        });
        let output = result.as_mut_bytes();
        let dequantise = match &self.finish {
            Some(finish) => Some(Dequantise {
                units: inputs.floats(self.zeros + 2)?,
                epilogue: finish.prepare(inputs, bytemuck::cast_slice_mut(output))?,
            }),
            None => None,
        };
        extents.run(inputs.cpu, factors, dequantise, scratch, bytemuck::cast_slice_mut(output));
        Ok(())
    }
}

impl Kernel for ops::Extremes {
    fn describe(&self) -> String {
        "extremes".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        result.into_slice()?.copy_from_slice(&quantize::extremes(inputs.cpu, inputs.floats(0)?));
        Ok(())
    }
}

impl Kernel for ops::Quantize {
    fn describe(&self) -> String {
        "quantise".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (scale, zero) = (inputs.floats(1)?[0], inputs.floats(2)?[0]);
        let grid = quantize::Grid { scale, zero, is_signed: self.signed };
        grid.quantize(inputs.cpu, inputs.floats(0)?, result.as_mut_bytes());
        Ok(())
    }
}

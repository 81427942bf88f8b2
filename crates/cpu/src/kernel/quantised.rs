//! Matrix products that read quantised weights as they are stored.

use bayplan_graph::{Invalid, ops};
use bayplan_kernels::integer_matmul::{Factor, IntegerMatMul};
use bayplan_kernels::packed_matmul::{PackedWeights, ZeroPoints};
use bayplan_tensor::shape::broadcast_strides;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::{Inputs, Kernel};

impl Kernel for ops::IntegerMatMul {
    fn describe(&self) -> String {
        "integer matmul".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (views, shape) = (inputs.views, inputs.shapes.result());
        let layouts =
            [0, 1].map(|side| ops::MatMul::default().layout(side, views[side].shape(), &shape));
        let zero_strides = [2, 3].map(|zero| broadcast_strides(views[zero].shape(), &shape));
        let [lhs, rhs] = [0, 1].map(|side| Factor {
            codes: views[side].as_bytes(),
            strides: &layouts[side].1,
            zeros: views[side + 2].as_bytes(),
            zero_strides: &zero_strides[side],
            is_signed: views[side].element_type() == ElementType::I8,
        });
        let ((batch, matrix), depth) =
            (shape.split_at(shape.len() - 2), layouts[0].0[shape.len() - 1]);
        let extents = IntegerMatMul { batch, rows: matrix[0], depth, columns: matrix[1] };
        extents.run(inputs.cpu, lhs, rhs, result.into_slice()?);
        Ok(())
    }
}

impl Kernel for ops::PackedMatMul {
    fn describe(&self) -> String {
        format!("{}-bit matmul", self.bits)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (rows, codes) = (inputs.views[0].shape(), inputs.views[1]);
        let weights = PackedWeights {
            bits: self.bits,
            block_size: self.block_size,
            depth: rows[rows.len() - 1],
            columns: codes.shape()[0],
            codes: codes.as_bytes(),
            scales: inputs.floats(2)?,
            zeros: match inputs.views.get(3) {
                Some(zeros) if zeros.element_type() == ElementType::U8 => {
                    ZeroPoints::Packed(zeros.as_bytes())
                }
                Some(_) => ZeroPoints::Floats(inputs.floats(3)?),
                None => ZeroPoints::Middle,
            },
        };
        weights.multiply(inputs.cpu, inputs.floats(0)?, result.into_slice()?);
        Ok(())
    }
}

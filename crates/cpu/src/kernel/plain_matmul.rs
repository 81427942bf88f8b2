//! Matrix products of `f64` and of wide integers. The epilogue is a pass of its own.

use bayplan_graph::{Invalid, Op, ops};
use bayplan_kernels::Cpu;
use bayplan_kernels::matmul::Strided;
use bayplan_kernels::plain_matmul::{self, Factor};
use bayplan_tensor::shape::Offsets;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::matmul::extents;
use super::{Inputs, Kernel, Shapes};

pub(super) fn select(op: &ops::MatMul, element: ElementType) -> Option<Box<dyn Kernel>> {
    let is_plain =
        element.is_integer() && element.bits() >= 32 && op.epilogue == ops::Epilogue::default();
    (element == ElementType::F64 || is_plain).then(|| Box::new(Product(op.clone())) as _)
}

struct Product(ops::MatMul);

impl Product {
    fn multiply<T: Factor>(&self, inputs: &Inputs<'_>, scratch: &mut [u8], sums: &mut [T]) {
        let (Self(op), views, shape) = (self, inputs.views, inputs.shapes.result());
        let [(lhs_shape, lhs_strides), (_, rhs_strides)] =
            [0, 1].map(|at| op.layout(at, views[at].shape(), &shape));
        let lhs = Strided { data: inputs.elements(0), strides: &lhs_strides };
        let rhs = Strided { data: inputs.elements(1), strides: &rhs_strides };
        plain_matmul::multiply(inputs.cpu, extents(&lhs_shape, &shape), [lhs, rhs], scratch, sums);
    }

    /// Does all but the activation.
    fn sum(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        sums: &mut [f64],
    ) -> Result<(), Invalid> {
        let (Self(op), views, shape) = (self, inputs.views, inputs.shapes.result());
        self.multiply(inputs, scratch, sums);
        if op.epilogue.scale != 1.0 {
            sums.iter_mut().for_each(|sum| *sum *= op.epilogue.scale);
        }
        for addend in &views[2..] {
            let values: &[f64] = addend.as_slice()?;
            let offsets = Offsets::broadcast(addend.shape(), &shape);
            sums.iter_mut().zip(offsets).for_each(|(sum, at)| *sum += values[at]);
        }
        Ok(())
    }
}

impl Kernel for Product {
    fn describe(&self) -> String {
        super::epilogue::describe(&self.0.epilogue, "matmul")
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        let len: usize = shapes.result().iter().product();
        plain_matmul::scratch_bytes(cpu)
            + self.0.epilogue.then.map_or(0, |_| len * size_of::<f64>())
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (panels, scratch) = scratch.split_at_mut(plain_matmul::scratch_bytes(inputs.cpu));
        if result.element_type().is_integer() {
            // Wrapped sums have the same bits with and without a sign.
            match result.element_type().bits() {
                32 => self.multiply::<i32>(
                    inputs,
                    panels,
                    bytemuck::cast_slice_mut(result.as_mut_bytes()),
                ),
                _ => self.multiply::<i64>(
                    inputs,
                    panels,
                    bytemuck::cast_slice_mut(result.as_mut_bytes()),
                ),
            }
            return Ok(());
        }
        let Some(activation) = self.0.epilogue.then else {
            return self.sum(inputs, panels, result.into_slice()?);
        };
        let sums = bytemuck::cast_slice_mut(&mut scratch[..result.view().as_bytes().len()]);
        self.sum(inputs, panels, sums)?;
        let sums = TensorView::new(result.shape(), sums)?;
        Op::Unary(activation).reference(&[sums], result, inputs.shapes.sizes)
    }
}

//! Pools of `f32` over one or two spatial axes.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{self, Pool, Pooling};
use bayplan_kernels::pool::{self, Function};
use bayplan_kernels::{Axis, Window};
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel, Shapes};

pub(super) fn select(pool: &Pool) -> Option<Box<dyn Kernel>> {
    matches!(pool.kernel.len(), 1 | 2).then(|| Box::new(pool.clone()) as _)
}

/// A window of one or two axes that slides over the first operand, with this run's sizes.
pub(super) fn geometry(window: &ops::Window, kernel: &[usize], shapes: Shapes<'_>) -> Window {
    let (input, output) = (shapes.operand(0), shapes.result());
    let axis = |axis: usize| Axis {
        input: input[axis + 1],
        output: output[axis + 1],
        kernel: kernel[axis],
        stride: window.strides[axis],
        dilation: window.dilations[axis],
        before: shapes.sizes.get(window.before[axis]) as usize,
        after: shapes.sizes.get(window.after[axis]) as usize,
    };
    if kernel.len() == 1 {
        Window { y: Axis::FLAT, x: axis(0) }
    } else {
        Window { y: axis(0), x: axis(1) }
    }
}

impl Kernel for Pool {
    fn describe(&self) -> String {
        format!("pool {}", self.function)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let function = match self.function {
            Pooling::Max => Function::Max,
            Pooling::Mean => Function::Mean,
            Pooling::MeanWithPadding => Function::MeanWithPadding,
        };
        let window = geometry(&self.window, &self.kernel, inputs.shapes);
        let channels = result.shape()[self.kernel.len() + 1];
        pool::pool(
            inputs.cpu,
            function,
            &window,
            channels,
            inputs.floats(0)?,
            result.into_slice()?,
        );
        Ok(())
    }
}

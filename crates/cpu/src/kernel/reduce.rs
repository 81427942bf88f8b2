//! Reductions of `f32` over neighbouring axes.

use std::ops::RangeInclusive;

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Reduce, Reduction};
use bayplan_kernels::reduce::{self, Function};
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel};

pub(super) fn select(op: &Reduce) -> Option<Box<dyn Kernel>> {
    let function = match op.function {
        Reduction::Max => Function::Max,
        Reduction::Mean => Function::Mean,
        Reduction::Min => Function::Min,
        Reduction::Sum => Function::Sum,
        Reduction::Product => return None,
    };
    let axes = *op.axes.first()?..=*op.axes.last()?;
    let are_neighbours = axes.clone().count() == op.axes.len();
    are_neighbours.then(|| Box::new(Fold { name: op.function, function, axes }) as _)
}

struct Fold {
    name: Reduction,
    function: Function,
    axes: RangeInclusive<usize>,
}

impl Kernel for Fold {
    fn describe(&self) -> String {
        format!("reduce {}", self.name)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let shape = inputs.shapes.operand(0);
        let len = shape[self.axes.clone()].iter().product();
        let inner = shape[self.axes.end() + 1..].iter().product();
        reduce::reduce(
            inputs.cpu,
            self.function,
            len,
            inner,
            inputs.floats(0)?,
            result.into_slice()?,
        );
        Ok(())
    }
}

//! ArgMax and ArgMin of `f32`.

use bayplan_graph::Invalid;
use bayplan_graph::ops::ArgExtreme;
use bayplan_kernels::arg_extreme::Search;
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel};

impl Kernel for ArgExtreme {
    fn describe(&self) -> String {
        if self.least { "arg min" } else { "arg max" }.to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (Self { axis, least, last }, shape) = (*self, inputs.shapes.operand(0));
        let (len, inner) = (shape[axis], shape[axis + 1..].iter().product());
        Search { least, last, len, inner }.run(inputs.cpu, inputs.floats(0)?, result.into_slice()?);
        Ok(())
    }
}

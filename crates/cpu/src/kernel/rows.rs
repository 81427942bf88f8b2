//! Softmax and norms on `f32`.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Normalize, Softmax};
use bayplan_kernels::rows::{self, Norm};
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel};

impl Kernel for Softmax {
    fn describe(&self) -> String {
        if self.log { "log softmax" } else { "softmax" }.to_owned()
    }

    fn can_overwrite(&self, _: usize) -> bool {
        true
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        rows::softmax(
            inputs.cpu,
            self.log,
            width(&result),
            inputs.operand(0)?,
            result.into_slice()?,
        );
        Ok(())
    }
}

impl Kernel for Normalize {
    fn describe(&self) -> String {
        if self.center { "layer norm" } else { "rms norm" }.to_owned()
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        operand == 0
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (scale, bias) = self.parameters(inputs.views);
        let norm = Norm {
            center: self.center,
            epsilon: self.epsilon as f32,
            scale: scale.map(|scale| scale.as_slice()).transpose()?,
            bias: bias.map(|bias| bias.as_slice()).transpose()?,
        };
        rows::normalize(inputs.cpu, norm, width(&result), inputs.operand(0)?, result.into_slice()?);
        Ok(())
    }
}

fn width(rows: &TensorViewMut<'_>) -> usize {
    rows.shape()[rows.shape().len() - 1]
}

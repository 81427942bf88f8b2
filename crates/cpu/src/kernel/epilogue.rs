//! The epilogue that matrix products and convolutions share.

use bayplan_graph::{Invalid, ops};
use bayplan_kernels::product::Epilogue;
use bayplan_kernels::{Operand, copy, unary};
use bayplan_tensor::shape::broadcast_strides;

use super::Inputs;
use super::element_wise::vectorised;

/// The product's name, and what is fused into it.
pub(super) fn describe(op: &ops::Epilogue, product: &str) -> String {
    let parts = [
        Some(product),
        (op.scale != 1.0).then_some("scale"),
        op.bias.then_some("bias"),
        op.residual.then_some("residual"),
        op.then.map(<&str>::from),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" + ")
}

pub(super) struct Finish {
    op: ops::Epilogue,
    activation: Option<unary::Function>,
}

impl Finish {
    /// Returns `None` if the activation has no vector form.
    pub fn new(op: ops::Epilogue) -> Option<Self> {
        let activation = op.then.map_or(Some(None), |then| vectorised(then).map(Some))?;
        Some(Self { op, activation })
    }

    pub fn describe(&self, product: &str) -> String {
        describe(&self.op, product)
    }

    pub fn is_residual(&self, operand: usize) -> bool {
        self.op.residual_position() == Some(operand)
    }

    /// The kernel's epilogue. A residual that is smaller than `result` is first broadcast into it.
    pub fn prepare<'a>(
        &self,
        inputs: &Inputs<'a>,
        result: &mut [f32],
    ) -> Result<Epilogue<'a>, Invalid> {
        let residual = self.op.residual_position().map(|position| -> Result<_, Invalid> {
            match inputs.operand(position)? {
                Operand::Slice(values) if values.len() < result.len() => {
                    let shape = inputs.shapes.result();
                    let strides = broadcast_strides(&inputs.shapes.operand(position), &shape);
                    copy::strided(inputs.cpu, values, 0, &strides, &shape, result);
                    Ok(Operand::Output)
                }
                whole => Ok(whole),
            }
        });
        Ok(Epilogue {
            scale: self.op.scale as f32,
            bias: self.op.bias_position().map(|position| inputs.floats(position)).transpose()?,
            residual: residual.transpose()?,
            activation: self.activation,
        })
    }
}

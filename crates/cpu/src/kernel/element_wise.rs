//! Element-wise maths on `f32`.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Binary, Unary};
use bayplan_kernels::{binary, unary};
use bayplan_tensor::TensorViewMut;
use bayplan_tensor::shape::{Strides, broadcast_strides};

use super::{Inputs, Kernel};

pub(super) fn vectorised(function: Unary) -> Option<unary::Function> {
    use unary::Function;
    Some(match function {
        Unary::Abs => Function::Abs,
        Unary::Clip { low, high } => Function::Clamp { low: low as f32, high: high as f32 },
        Unary::Erf => Function::Erf,
        Unary::Exp => Function::Exp,
        Unary::Gelu => Function::Gelu,
        Unary::GeluTanh => Function::GeluTanh,
        Unary::HardSwish => Function::HardSwish,
        Unary::LeakyRelu { slope } => Function::LeakyRelu { slope: slope as f32 },
        Unary::Neg => Function::Neg,
        Unary::Reciprocal => Function::Reciprocal,
        Unary::Relu => Function::Clamp { low: 0.0, high: f32::INFINITY },
        Unary::Round => Function::Round,
        Unary::Sigmoid => Function::Sigmoid,
        Unary::Silu => Function::Silu,
        Unary::Sqrt => Function::Sqrt,
        Unary::Tanh => Function::Tanh,
        _ => return None,
    })
}

pub(super) fn select_unary(function: Unary) -> Option<Box<dyn Kernel>> {
    Some(Box::new(Map { name: function.into(), function: vectorised(function)? }))
}

pub(super) fn select_binary(op: Binary) -> Option<Box<dyn Kernel>> {
    let function = match op {
        Binary::Add => binary::Function::Add,
        Binary::Div => binary::Function::Div,
        Binary::Max => binary::Function::Max,
        Binary::Min => binary::Function::Min,
        Binary::Mul => binary::Function::Mul,
        Binary::Sub => binary::Function::Sub,
        _ => return None,
    };
    Some(Box::new(Zip { name: op.into(), function }))
}

pub(super) fn select_where() -> Box<dyn Kernel> {
    Box::new(Where)
}

struct Map {
    name: &'static str,
    function: unary::Function,
}

impl Kernel for Map {
    fn describe(&self) -> String {
        self.name.to_owned()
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
        unary::map(inputs.cpu, self.function, inputs.operand(0)?, result.into_slice()?);
        Ok(())
    }
}

struct Zip {
    name: &'static str,
    function: binary::Function,
}

impl Kernel for Zip {
    fn describe(&self) -> String {
        self.name.to_owned()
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
        let [a, b] = strides(inputs);
        let operands = [(inputs.operand(0)?, &a[..]), (inputs.operand(1)?, &b[..])];
        binary::zip(
            inputs.cpu,
            self.function,
            operands,
            &inputs.shapes.result(),
            result.into_slice()?,
        );
        Ok(())
    }
}

struct Where;

impl Kernel for Where {
    fn describe(&self) -> String {
        "select".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let [condition, yes, no] = strides(inputs);
        let condition = (inputs.views[0].as_bytes(), &condition[..]);
        let choices = [(inputs.floats(1)?, &yes[..]), (inputs.floats(2)?, &no[..])];
        binary::select(
            inputs.cpu,
            condition,
            choices,
            &inputs.shapes.result(),
            result.into_slice()?,
        );
        Ok(())
    }
}

/// Each operand's strides, broadcast to the result.
pub(super) fn strides<const N: usize>(inputs: &Inputs<'_>) -> [Strides; N] {
    let result = inputs.shapes.result();
    std::array::from_fn(|position| broadcast_strides(&inputs.shapes.operand(position), &result))
}

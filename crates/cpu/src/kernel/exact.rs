//! The logic, comparisons and integer arithmetic that masks, indices and quantised biases are made
//! with.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Binary, Iota};
use bayplan_kernels::exact;
use bayplan_tensor::{ElementType, TensorViewMut};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::element_wise::strides;
use super::{Inputs, Kernel};

pub(super) fn select(op: Binary, operands: ElementType) -> Option<Box<dyn Kernel>> {
    macro_rules! for_type {
        ($integer:ty) => {
            match op {
                Binary::Add => zip(op, <$integer>::wrapping_add),
                Binary::Max => zip(op, <$integer>::max),
                Binary::Min => zip(op, <$integer>::min),
                Binary::Mul => zip(op, <$integer>::wrapping_mul),
                Binary::Sub => zip(op, <$integer>::wrapping_sub),
                _ => compare::<$integer>(op),
            }
        };
    }
    match (operands, op) {
        (ElementType::Bool, Binary::And) => logic(op, |a, b| a & b),
        (ElementType::Bool, Binary::Equal) => logic(op, |a, b| a == b),
        (ElementType::Bool, Binary::Or) => logic(op, |a, b| a | b),
        (ElementType::F32, _) => compare::<f32>(op),
        (ElementType::F64, Binary::Add) => zip(op, |a: f64, b| a + b),
        (ElementType::F64, Binary::Div) => zip(op, |a: f64, b| a / b),
        (ElementType::F64, Binary::Mul) => zip(op, |a: f64, b| a * b),
        (ElementType::F64, Binary::Sub) => zip(op, |a: f64, b| a - b),
        (ElementType::I32, _) => for_type!(i32),
        (ElementType::I64, _) => for_type!(i64),
        _ => None,
    }
}

fn logic(
    op: Binary,
    f: impl Fn(bool, bool) -> bool + Send + Sync + 'static,
) -> Option<Box<dyn Kernel>> {
    zip(op, move |a: u8, b| u8::from(f(a != 0, b != 0)))
}

fn compare<T: Pod + PartialOrd + Sync>(op: Binary) -> Option<Box<dyn Kernel>> {
    match op {
        Binary::Equal => zip(op, |a: T, b| u8::from(a == b)),
        Binary::Less => zip(op, |a: T, b| u8::from(a < b)),
        Binary::LessEqual => zip(op, |a: T, b| u8::from(a <= b)),
        _ => None,
    }
}

pub(super) fn map<T: Pod + Sync, Y: Pod + Send>(
    name: &'static str,
    f: impl Fn(T) -> Y + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    let run = move |inputs: &Inputs<'_>, output: &mut [u8]| {
        exact::map(inputs.cpu, cast_slice(inputs.views[0].as_bytes()), cast_slice_mut(output), &f);
    };
    Box::new(Exact { name, run })
}

fn zip<T: Pod + Sync, Y: Pod + Send>(
    op: Binary,
    f: impl Fn(T, T) -> Y + Send + Sync + 'static,
) -> Option<Box<dyn Kernel>> {
    let run = move |inputs: &Inputs<'_>, output: &mut [u8]| {
        let strides = strides::<2>(inputs);
        let operands = [0, 1].map(|at| (cast_slice(inputs.views[at].as_bytes()), &strides[at][..]));
        exact::zip(inputs.cpu, operands, &inputs.shapes.result(), cast_slice_mut(output), &f);
    };
    Some(Box::new(Exact { name: op.into(), run }))
}

struct Exact<F> {
    name: &'static str,
    run: F,
}

impl<F: Fn(&Inputs<'_>, &mut [u8]) + Send + Sync> Kernel for Exact<F> {
    fn describe(&self) -> String {
        self.name.to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        (self.run)(inputs, result.as_mut_bytes());
        Ok(())
    }
}

impl Kernel for Iota {
    fn describe(&self) -> String {
        "iota".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        exact::iota(inputs.cpu, result.into_slice()?);
        Ok(())
    }
}

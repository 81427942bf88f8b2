//! The integer arithmetic and comparisons that masks, indices and quantised biases are made with.

use bayplan_graph::Invalid;
use bayplan_graph::ops::Binary;
use bayplan_kernels::exact;
use bayplan_tensor::{ElementType, Number, TensorViewMut};

use super::element_wise::strides;
use super::{Inputs, Kernel};

pub(super) fn select(op: Binary, operands: ElementType) -> Option<Box<dyn Kernel>> {
    macro_rules! for_type {
        ($integer:ty) => {
            match op {
                Binary::Add => zip(op, <$integer>::wrapping_add),
                Binary::Less => zip(op, |a: $integer, b| u8::from(a < b)),
                Binary::LessEqual => zip(op, |a: $integer, b| u8::from(a <= b)),
                Binary::Max => zip(op, <$integer>::max),
                Binary::Min => zip(op, <$integer>::min),
                Binary::Mul => zip(op, <$integer>::wrapping_mul),
                Binary::Sub => zip(op, <$integer>::wrapping_sub),
                _ => None,
            }
        };
    }
    match operands {
        ElementType::I32 => for_type!(i32),
        ElementType::I64 => for_type!(i64),
        _ => None,
    }
}

fn zip<T: Number + Sync, Y: bytemuck::Pod + Send>(
    op: Binary,
    f: impl Fn(T, T) -> Y + Send + Sync + 'static,
) -> Option<Box<dyn Kernel>> {
    let run = move |inputs: &Inputs<'_>, output: &mut [u8]| {
        let [a, b] = strides(inputs);
        let operands =
            [(inputs.views[0].as_slice()?, &a[..]), (inputs.views[1].as_slice()?, &b[..])];
        let output = bytemuck::cast_slice_mut(output);
        exact::zip(inputs.cpu, operands, &inputs.shapes.result(), output, &f);
        Ok(())
    };
    Some(Box::new(Zip { name: op.into(), run }))
}

struct Zip<F> {
    name: &'static str,
    run: F,
}

impl<F: Fn(&Inputs<'_>, &mut [u8]) -> Result<(), Invalid> + Send + Sync> Kernel for Zip<F> {
    fn describe(&self) -> String {
        self.name.to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        (self.run)(inputs, result.as_mut_bytes())
    }
}

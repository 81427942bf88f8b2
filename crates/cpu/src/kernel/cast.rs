//! Casts between `f32` and the integers of quantised models.

use bayplan_graph::Invalid;
use bayplan_kernels::cast::{self, Integers};
use bayplan_tensor::ElementType::{self, F32, I8, I32, U8};
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel};

pub(super) fn select(from: ElementType, to: ElementType) -> Option<Box<dyn Kernel>> {
    matches!((from, to), (U8 | I8 | I32, F32) | (F32, U8 | I8 | I32)).then(|| Box::new(Cast) as _)
}

struct Cast;

impl Kernel for Cast {
    fn describe(&self) -> String {
        "cast".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (cpu, x) = (inputs.cpu, inputs.views[0]);
        match (x.element_type(), result.view().element_type()) {
            (U8, _) => cast::to_floats(cpu, Integers::U8(x.as_slice()?), result.into_slice()?),
            (I8, _) => cast::to_floats(cpu, Integers::I8(x.as_slice()?), result.into_slice()?),
            (I32, _) => cast::to_floats(cpu, Integers::I32(x.as_slice()?), result.into_slice()?),
            (_, I32) => cast::to_i32(cpu, x.as_slice()?, result.into_slice()?),
            _ => cast::to_bytes(cpu, x.as_slice()?, result.as_mut_bytes()),
        }
        Ok(())
    }
}

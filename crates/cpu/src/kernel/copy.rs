//! Transposes, slices, broadcasts and joins, of any element type.

use bayplan_graph::ops::{Append, Concat, Source, UpdateCache};
use bayplan_graph::{Invalid, Op};
use bayplan_kernels::{concat, copy, planes};
use bayplan_plan::Grain;
use bayplan_tensor::TensorViewMut;
use bayplan_tensor::shape::element_bytes;

use super::typed::with_word;
use super::{Inputs, Kernel};

pub(super) fn select(op: &Op) -> Box<dyn Kernel> {
    Box::new(StridedCopy(op.clone()))
}

struct StridedCopy(Op);

impl Kernel for StridedCopy {
    fn describe(&self) -> String {
        if let Op::Reshape(_) = self.0 { "copy" } else { self.0.name() }.to_owned()
    }

    fn grain(&self) -> Option<Grain> {
        Some(Grain::ANY)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (input, shape, whole) =
            (inputs.views[0], inputs.shapes.result(), inputs.shapes.whole());
        let source = self.0.source(&whole.operand(0), &whole.result(), whole.sizes);
        let Source { mut start, strides } = source.expect("only strided operators are selected");
        if let Some(band) = inputs.shapes.band {
            if whole.is_to_planes() {
                let first = band.rows[0] * shape[3..].iter().product::<usize>();
                let (pixels, planes) = (input.as_slice()?, result.into_slice()?);
                planes::scatter(inputs.cpu, pixels, shape[1], first, planes);
                return Ok(());
            }
            // The band's part of the operand begins with its first element.
            start = 0;
        }
        with_word!(element_bytes(input.element_type()), |T| {
            let to = bytemuck::cast_slice_mut(result.as_mut_bytes());
            copy::strided::<T>(inputs.cpu, inputs.elements(0), start, &strides, &shape, to);
        });
        Ok(())
    }
}

impl Kernel for Concat {
    fn describe(&self) -> String {
        "concat".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let rows = result.shape()[..self.axis].iter().product();
        let parts = inputs.views.iter().map(|part| part.as_bytes());
        concat::concat(inputs.cpu, parts, rows, result.as_mut_bytes());
        Ok(())
    }
}

impl Kernel for Append {
    fn describe(&self) -> String {
        "append in place".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        self.write(inputs.views, result, inputs.shapes.sizes)
    }
}

impl Kernel for UpdateCache {
    fn describe(&self) -> String {
        "update cache".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        self.write(inputs.views, result)
    }
}

//! Resampling of `f32`.

use bayplan_graph::Invalid;
use bayplan_graph::ops::Resample;
use bayplan_kernels::Cpu;
use bayplan_kernels::resample::{Resampling, Tap};
use bayplan_plan::Grain;
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel, Shapes};

impl Kernel for Resample {
    fn describe(&self) -> String {
        "resample".to_owned()
    }

    fn grain(&self) -> Option<Grain> {
        Some(Grain::ANY)
    }

    fn scratch_bytes(&self, _: &Cpu, shapes: Shapes<'_>) -> usize {
        shapes.operand(1)[0] * shapes.result()[self.axis] * size_of::<Tap>()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (axis, shapes) = (self.axis, inputs.shapes);
        let (shape, table, to) = (shapes.operand(0), shapes.operand(1), result.shape()[axis]);
        let (count, inner, output) =
            (table[0], shape[axis + 1..].iter().product(), result.into_slice()?);
        if count == 0 {
            output.fill(0.0);
            return Ok(());
        }
        let [missing, first] = if axis == 1 { shapes.first_rows() } else { [0; 2] };
        let (positions, weights, last) =
            (inputs.floats(1)?, inputs.floats(2)?, shapes.whole().operand(0)[axis] - 1);
        let taps: &mut [Tap] =
            bytemuck::cast_slice_mut(&mut scratch[..count * to * size_of::<Tap>()]);
        for (element, taps) in (first..).zip(taps.chunks_exact_mut(count)) {
            for (tap, at) in taps.iter_mut().zip((element..).step_by(table[1])) {
                let line = (positions[at] as usize).min(last).wrapping_sub(missing);
                assert!(line < shape[axis], "an even resampling stays within its reach");
                *tap = Tap { offset: line * inner, weight: weights[at] };
            }
        }
        Resampling { from: shape[axis], inner, taps, count }.run(
            inputs.cpu,
            inputs.floats(0)?,
            output,
        );
        Ok(())
    }
}

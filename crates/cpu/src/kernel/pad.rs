//! Pads of any element type.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Pad, PadMode};
use bayplan_kernels::pad::{self, PaddedAxis};
use bayplan_tensor::TensorViewMut;
use bayplan_tensor::shape::{PerAxis, element_bytes};

use super::typed::with_word;
use super::{Inputs, Kernel};

impl Kernel for Pad {
    fn describe(&self) -> String {
        format!("pad {}", self.mode)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (from, to, sizes) =
            (inputs.views[0].shape(), inputs.shapes.result(), inputs.shapes.sizes);
        let whole = inputs.shapes.whole().operand(0);
        let axis = |axis: usize| {
            let [before, after] = [self.before[axis], self.after[axis]].map(|it| sizes.get(it));
            let [first, cropped] = [before, after].map(|it| it.min(0).unsigned_abs() as usize);
            let kept = whole[axis].saturating_sub(first.saturating_add(cropped));
            PaddedAxis {
                input: from[axis],
                output: to[axis],
                first,
                kept,
                before: before.max(0) as usize,
            }
        };
        let mut axes: PerAxis<_> = (0..from.len()).map(axis).collect();
        let mut last = axes.iter().rposition(|it| it.kept != it.input || it.kept != it.output);
        if inputs.shapes.band.is_some() {
            (axes[0].kept, axes[1]) = (1, axes[1].in_band(inputs.shapes.first_rows()));
            last = last.max(Some(2));
        }
        let Some(last) = last.filter(|_| axes.iter().all(|it| it.kept > 0)) else {
            return inputs.run_reference(self.clone(), result);
        };
        let border = |at: isize, len: usize| match self.mode {
            PadMode::Constant => None,
            PadMode::Reflect if at < 0 && at.unsigned_abs() < len => Some(at.unsigned_abs()),
            PadMode::Reflect if (len..2 * len - 1).contains(&(at as usize)) => {
                Some(2 * len - 2 - at as usize)
            }
            PadMode::Edge => Some(if at < 0 { 0 } else { len - 1 }),
            mode => mode.source(at as i128, len as i128).map(|it| it as usize),
        };
        let geometry = (&axes[..=last], from[last + 1..].iter().product());
        with_word!(element_bytes(result.element_type()), |T| {
            let (constant, output) =
                (inputs.elements::<T>(1)[0], bytemuck::cast_slice_mut(result.as_mut_bytes()));
            pad::pad(inputs.cpu, geometry, (&border, constant), inputs.elements(0), output);
        });
        Ok(())
    }
}

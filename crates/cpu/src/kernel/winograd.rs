//! 3x3 convolutions that gain by Winograd's method.

use bayplan_graph::{Constant, Graph, Invalid, TensorType, ValueId, ops};
use bayplan_kernels::winograd::{Conv, Filters, suits_weights};
use bayplan_kernels::{Cpu, Isa};
use bayplan_plan::Grain;
use bayplan_tensor::TensorViewMut;

use super::epilogue::Finish;
use super::{Inputs, Kernel, Shapes, zeros};
use crate::packing::Packing;

pub(super) fn select(
    graph: &Graph,
    isa: Isa,
    op: &ops::Conv,
    operands: &[ValueId],
    result: &TensorType,
) -> Option<Box<dyn Kernel>> {
    let weights = graph.as_constant(operands[1])?;
    let &[outputs @ (1..), inputs @ (1..), 3, 3] = weights.shape() else { return None };
    // Grouped ones are left alone, also because integer convolutions count on their exact sums.
    let is_plain = op.groups == 1 && op.window.strides == [1, 1] && op.window.dilations == [1, 1];
    // With more padding, a window that holds no pixel would get rounding errors for its zero.
    let windows_hold_pixels = op.window.pads().all(|pad| pad.fixed().is_some_and(|pad| pad < 3));
    let size = result.shape[1].fixed().zip(result.shape[2].fixed()).map(Into::into);
    let skips_zeros = zeros::are_likely(graph, isa, operands[0], [inputs, outputs]);
    let filters = Filters::choose(inputs, outputs, size, skips_zeros)
        .filter(|_| is_plain && windows_hold_pixels)?;
    let suits = Constant::holds(&[weights], "suits Winograd", || {
        let suits = weights.load().is_ok_and(|it| suits_weights(it.bytes().as_chunks().0, inputs));
        weights.evict();
        suits
    });
    Some(Box::new(Winograd {
        filters: suits.then_some(filters)?,
        window: op.window.clone(),
        finish: Finish::new(op.epilogue)?,
    }))
}

struct Winograd {
    filters: Filters,
    window: ops::Window,
    finish: Finish,
}

impl Winograd {
    fn extents(&self, shapes: Shapes<'_>) -> Conv {
        let (input, output) = (shapes.operand(0), shapes.result());
        Conv {
            filters: self.filters,
            images: output[0],
            input: [input[1], input[2]],
            output: [output[1], output[2]],
            before: [0, 1].map(|axis| shapes.padding(&self.window, axis)[0]),
        }
    }
}

impl Kernel for Winograd {
    fn describe(&self) -> String {
        self.finish.describe(&format!("conv 3x3 (Winograd {0}x{0})", self.filters.tile))
    }

    fn packing(&self, operand: usize) -> Packing {
        if operand == 1 { Packing::Winograd(self.filters) } else { Packing::Plain }
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.is_residual(operand)
    }

    fn grain(&self) -> Option<Grain> {
        Some(Grain { rows: self.filters.tile, min_band_pixels: self.filters.band_pixels() })
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        self.extents(shapes).scratch_bytes(cpu)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (conv, result) = (self.extents(inputs.shapes), result.into_slice()?);
        let epilogue = self.finish.prepare(inputs, result)?;
        conv.run(inputs.cpu, inputs.floats(0)?, inputs.floats(1)?, &epilogue, scratch, result);
        Ok(())
    }
}

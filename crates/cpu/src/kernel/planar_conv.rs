//! A transpose to planes that computes the short convolution before it.

use bayplan_graph::{Graph, Invalid, Op, ValueId, ops};
use bayplan_kernels::Cpu;
use bayplan_kernels::planar_conv::{MAX_DEPTH, PlanarConv};
use bayplan_tensor::{ElementType, TensorViewMut};

use super::epilogue::Finish;
use super::pool::geometry_of;
use super::{Inputs, Kernel, Shapes};

/// The kernel for such a transpose, and the values that it reads.
pub(super) fn select(
    graph: &Graph,
    op: &Op,
    operands: &[ValueId],
) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
    let Op::Transpose(transpose) = op else { return None };
    let (Op::Conv(conv), reads) = graph.producer(operands[0])? else { return None };
    let weights = graph.as_constant(reads[1]).filter(|it| it.encoded().is_none())?;
    let (&filters, filter) = weights.shape().split_first()?;
    let depth: usize = filter.iter().product();
    // With fewer filters, gathering the patches takes longer than the transpose would.
    let fits = transpose.is_channels_first()
        && reads.iter().all(|&it| graph.ty(it).element == ElementType::F32)
        && (conv.groups, conv.epilogue.residual) == (1, false)
        && filter.len() <= 4
        && (1..=MAX_DEPTH.min(filters / 2)).contains(&depth)
        && weights.is_finite();
    let (window, kernel) = fits.then(|| (conv.window.clone(), filter[1..].to_vec()))?;
    let finish = Finish::new(conv.epilogue)?;
    Some((Box::new(ToPlanes { window, kernel, finish }), reads.to_vec()))
}

struct ToPlanes {
    window: ops::Window,
    kernel: Vec<usize>,
    finish: Finish,
}

impl ToPlanes {
    fn extents(&self, shapes: Shapes<'_>) -> PlanarConv {
        let window = geometry_of(&self.window, &self.kernel, &shapes.result()[2..], shapes);
        PlanarConv { window, channels: shapes.operand(1)[1] }
    }
}

impl Kernel for ToPlanes {
    fn describe(&self) -> String {
        self.finish.describe("conv to planes")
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

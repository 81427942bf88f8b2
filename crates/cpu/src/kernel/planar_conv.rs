//! Convolutions of few filters, and those that would take less time than the transposes around them.

use bayplan_graph::ops::{self, Transpose};
use bayplan_graph::{Graph, Invalid, Op, TensorType, ValueId};
use bayplan_kernels::Cpu;
use bayplan_kernels::conv::Filters;
use bayplan_kernels::planar_conv::PlanarConv;
use bayplan_plan::Grain;
use bayplan_plan::views::Readers;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::conv::{are_finite, filters_of};
use super::epilogue::Finish;
use super::pool::geometry_of;
use super::{Inputs, Kernel, Shapes};

/// So many filters in a group fill a panel's vector, and so many channels that of the depthwise kernel.
const FULL_VECTOR: usize = 8;
/// Products do well with more channels in a group, however few its filters are.
const MAX_CHANNELS: usize = 31;
/// With no more filters in a group, or no more weights in each, transposes are a large share.
const FEW_FILTERS: usize = 15;
const FEW_WEIGHTS: usize = 32;
/// Smaller images leave most of a tile empty.
const LEAST_PIXELS: usize = 48;

/// The kernel for a convolution of channels-last images, if its filters are few.
pub(super) fn select(
    graph: &Graph,
    op: &ops::Conv,
    operands: &[ValueId],
    result: &TensorType,
) -> Option<Box<dyn Kernel>> {
    let (Filters { groups, inputs, outputs, taps }, kernel) = filters_of(graph, op, operands)?;
    let is_depthwise = (inputs, outputs) == (1, 1) && groups >= FULL_VECTOR;
    // With one tap, each staged value is used too seldom to pay for its copy.
    let most_inputs = if (groups, taps) == (1, 1) { FULL_VECTOR - 1 } else { MAX_CHANNELS };
    (outputs < FULL_VECTOR && inputs <= most_inputs && !is_depthwise).then_some(())?;
    fills_tiles(result, &kernel).then_some(())?;
    let kernel = Planar::new(graph, op, operands)?;
    (!kernel.checks_weights || graph.as_constant(operands[1]).is_none())
        .then(|| Box::new(kernel) as _)
}

/// The kernel for a `value` that is a convolution's result as planes, and the values that it reads.
///
/// It cannot run in bands. So the result must be stored whole anyway, and so must the image, unless
/// that is small beside the result.
pub(super) fn select_through(
    graph: &Graph,
    readers: &Readers,
    value: ValueId,
) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
    let (sums, writes_planes) = match graph.producer(value)? {
        (Op::Transpose(it), &[sums]) if it.is_channels_first() && readers.get(sums)? == [value] => {
            (sums, true)
        }
        _ => (value, false),
    };
    let (Op::Conv(op), operands) = graph.producer(sums)? else { return None };
    let planes = match graph.producer(operands[0]) {
        Some((Op::Transpose(it), &[planes])) if readers.get(operands[0]) == Some(&[sums]) => {
            Some(planes)
                .filter(|_| Transpose { axes: Transpose::inverse(&it.axes) }.is_channels_first())
        }
        _ => None,
    };
    let (Filters { groups, inputs, outputs, taps }, kernel) = filters_of(graph, op, operands)?;
    // One channel lies alike in both layouts, and so has no transpose.
    let pays = match planes.is_some() || groups * inputs == 1 && is_input(graph, operands[0]) {
        true => inputs * taps <= FEW_WEIGHTS || outputs <= FEW_FILTERS && inputs <= 2 * FEW_WEIGHTS,
        false => groups == 1 && inputs * taps <= FEW_WEIGHTS.min(outputs / 2),
    };
    let is_one_plane = groups * outputs == 1 && is_output(graph, readers, sums);
    let fits = (writes_planes || planes.is_some() && is_one_plane)
        && !op.epilogue.residual
        && operands.iter().all(|&it| graph.ty(it).element == ElementType::F32)
        && fills_tiles(graph.ty(sums), &kernel);
    (pays && fits).then_some(())?;
    let kernel = Planar::new(graph, op, operands).filter(|it| !it.checks_weights)?;
    let kernel = Planar { reads_planes: planes.is_some(), writes_planes, ..kernel };
    let reads = [&[planes.unwrap_or(operands[0])], &operands[1..]].concat();
    Some((Box::new(kernel), reads))
}

/// Tiles run on from one line into the next, and so also sum the width of a window between them.
fn fills_tiles(result: &TensorType, kernel: &[usize]) -> bool {
    let lengths = &result.shape[1..result.rank() - 1];
    let pixels = lengths.iter().try_fold(1, |all: usize, it| all.checked_mul(it.fixed()?));
    let (width, taps) = (lengths[lengths.len() - 1].fixed(), kernel[kernel.len() - 1]);
    pixels.is_none_or(|it| it >= LEAST_PIXELS)
        && (pixels == width || width.is_none_or(|it| 2 * it >= taps))
}

fn is_input(graph: &Graph, mut value: ValueId) -> bool {
    while let Some((Op::Reshape(_), &[source])) = graph.producer(value) {
        value = source;
    }
    graph.producer(value).is_none()
}

fn is_output(graph: &Graph, readers: &Readers, mut value: ValueId) -> bool {
    while let Some(&[reader]) = readers.get(value)
        && matches!(graph.producer(reader), Some((Op::Reshape(_), _)))
    {
        value = reader;
    }
    readers.get(value).is_none()
}

struct Planar {
    op: ops::Conv,
    kernel: Vec<usize>,
    filters: Filters,
    finish: Finish,
    /// Whether each run must look for weights that would turn the padding into NaN.
    checks_weights: bool,
    reads_planes: bool,
    writes_planes: bool,
}

impl Planar {
    fn new(graph: &Graph, op: &ops::Conv, operands: &[ValueId]) -> Option<Self> {
        let (filters, kernel) = filters_of(graph, op, operands)?;
        let is_finite = || graph.as_constant(operands[1]).is_some_and(|it| it.is_finite());
        Some(Self {
            op: op.clone(),
            kernel,
            filters,
            finish: Finish::new(op.epilogue)?,
            checks_weights: op.window.is_padded() && !is_finite(),
            reads_planes: false,
            writes_planes: false,
        })
    }

    fn extents(&self, shapes: Shapes<'_>) -> PlanarConv {
        let Self { filters, reads_planes, writes_planes, .. } = *self;
        let (input, output) = (shapes.operand(0), shapes.result());
        let lengths =
            [&input[1 + usize::from(reads_planes)..], &output[1 + usize::from(writes_planes)..]];
        let window = geometry_of(&self.op.window, &self.kernel, lengths, shapes);
        PlanarConv { window, filters, reads_planes, writes_planes }
    }
}

impl Kernel for Planar {
    fn describe(&self) -> String {
        let lengths: Vec<_> = self.kernel.iter().map(usize::to_string).collect();
        self.finish.describe(&format!("conv {} (planar)", lengths.join("x")))
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.is_residual(operand) && !self.checks_weights
    }

    fn grain(&self) -> Option<Grain> {
        (!self.checks_weights && !self.reads_planes && !self.writes_planes)
            .then_some(Grain::PRODUCT)
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        if shapes.result().contains(&0) { 0 } else { self.extents(shapes).scratch_bytes(cpu) }
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let weights = inputs.floats(1)?;
        if self.checks_weights && !are_finite(weights) {
            return inputs.run_reference(self.op.clone(), result);
        }
        let (conv, result) = (self.extents(inputs.shapes), result.into_slice()?);
        let epilogue = self.finish.prepare(inputs, result)?;
        conv.run(inputs.cpu, inputs.floats(0)?, weights, &epilogue, scratch, result);
        Ok(())
    }
}

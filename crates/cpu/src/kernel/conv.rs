//! Convolutions of `f32` over one to three spatial axes.

use bayplan_graph::{Constant, Encoding, Graph, Invalid, Op, ValueId, ops};
use bayplan_kernels::conv::{Conv, Filters, Weights};
use bayplan_kernels::product::{EncodedWeights, LEAST_PAIRED_ROWS};
use bayplan_kernels::{Cpu, Isa, depthwise};
use bayplan_memory::ALIGNMENT;
use bayplan_plan::Grain;
use bayplan_tensor::{TensorViewMut, shape};

use super::epilogue::Finish;
use super::pool::geometry;
use super::{Inputs, Kernel, Shapes, zeros};
use crate::packing::{self, Packing};

/// The extents of the weights and the lengths of their window, if kernels can take them.
pub(super) fn filters_of(
    graph: &Graph,
    op: &ops::Conv,
    operands: &[ValueId],
) -> Option<(Filters, Vec<usize>)> {
    let shape = graph
        .ty(operands[1])
        .fixed_shape()
        .filter(|shape| shape.len() <= 5 && !shape.contains(&0))?;
    let (outputs, taps) = (shape[0] / op.groups, shape[2..].iter().product());
    Some((Filters { groups: op.groups, inputs: shape[1], outputs, taps }, shape[2..].to_vec()))
}

pub(super) fn are_finite(weights: &[f32]) -> bool {
    weights.iter().fold(true, |all, it| all & it.is_finite())
}

pub(super) fn select(
    graph: &Graph,
    isa: Isa,
    op: &ops::Conv,
    operands: &[ValueId],
) -> Option<Box<dyn Kernel>> {
    let (filters @ Filters { inputs, outputs, taps, .. }, kernel) =
        filters_of(graph, op, operands)?;
    let convolution = Convolution {
        op: op.clone(),
        kernel,
        filters,
        encoding: graph.as_constant(operands[1]).filter(|_| op.groups == 1).and_then(|weights| {
            let has_gaps = weights.encoded()?.code_strides() != shape::strides(weights.shape());
            // The product takes the taps before the channels, which would split any blocks.
            packing::encoding(weights, 0)
                .filter(|it| !has_gaps && outputs > 1 && it.block_len == inputs * taps)
        }),
        is_prepacked: graph.as_constant(operands[1]).is_some(),
        may_skip_zeros: zeros::may_skip(graph, isa, operands, [inputs, outputs]),
        finish: Finish::new(op.epilogue)?,
    };
    // Skipping zeros has shown the weights to be finite already.
    let is_safe = !convolution.multiplies_padding()
        || convolution.may_skip_zeros
        || graph.as_constant(operands[1]).is_none_or(Constant::is_finite);
    is_safe.then(|| Box::new(convolution) as _)
}

struct Convolution {
    op: ops::Conv,
    kernel: Vec<usize>,
    filters: Filters,
    encoding: Option<Encoding>,
    /// Weights that are not constant are packed into scratch in each run.
    is_prepacked: bool,
    may_skip_zeros: bool,
    finish: Finish,
}

impl Convolution {
    fn is_depthwise(&self) -> bool {
        (self.filters.inputs, self.filters.outputs) == (1, 1)
    }

    /// The product takes padding for zeros, which an infinite or NaN weight would turn into NaN. Such
    /// weights are left to the reference.
    fn multiplies_padding(&self) -> bool {
        !self.is_depthwise() && self.op.window.is_padded()
    }

    /// Whether each run must look for such weights.
    fn checks_weights(&self) -> bool {
        !self.is_prepacked && self.multiplies_padding()
    }

    fn form(&self) -> Packing {
        if self.is_depthwise() {
            Packing::Depthwise { channels: self.filters.groups, taps: self.filters.taps }
        } else {
            let may_pair = self.is_prepacked && !self.may_skip_zeros;
            Packing::Filters { filters: self.filters, encoding: self.encoding, may_pair }
        }
    }

    /// The bytes of scratch that the weights take.
    fn weight_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        let stored = shapes.operand(1).iter().product::<usize>() * size_of::<f32>();
        if self.is_prepacked { 0 } else { self.form().packed_bytes(cpu.isa, stored) }
    }

    fn extents(&self, isa: Isa, shapes: Shapes<'_>) -> Conv {
        let window = geometry(&self.op.window, &self.kernel, shapes);
        let pixels: usize = shapes.whole().result().iter().rev().skip(1).product();
        Conv {
            is_paired: self.form().survey(isa).is_some() && pixels >= LEAST_PAIRED_ROWS,
            images: shapes.result()[0],
            window,
            filters: self.filters,
            may_skip_zeros: self.may_skip_zeros,
            is_encoded: self.encoding.is_some(),
        }
    }
}

impl Kernel for Convolution {
    fn describe(&self) -> String {
        let kind = if self.is_depthwise() { "depthwise" } else { "conv" };
        let lengths: Vec<_> = self.kernel.iter().map(usize::to_string).collect();
        self.finish.describe(&format!(
            "{kind} {}{}{}",
            lengths.join("x"),
            packing::note(self.encoding),
            zeros::note(self.may_skip_zeros)
        ))
    }

    fn packing(&self, operand: usize) -> Packing {
        if operand == 1 && self.is_prepacked { self.form() } else { Packing::Plain }
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.finish.is_residual(operand) && !self.checks_weights()
    }

    fn grain(&self) -> Option<Grain> {
        let grain = if self.is_depthwise() { Grain::ANY } else { Grain::PRODUCT };
        self.is_prepacked.then_some(grain)
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        let working =
            if self.is_depthwise() { 0 } else { self.extents(cpu.isa, shapes).scratch_bytes(cpu) };
        self.weight_bytes(cpu, shapes).next_multiple_of(ALIGNMENT) + working
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        if self.checks_weights() && !are_finite(inputs.floats(1)?) {
            return Op::from(self.op.clone()).reference(inputs.views, result, inputs.shapes.sizes);
        }
        let (cpu, result) = (inputs.cpu, result.into_slice()?);
        let conv = self.extents(cpu.isa, inputs.shapes);
        let weight_bytes = self.weight_bytes(cpu, inputs.shapes);
        let (packed, scratch) = scratch.split_at_mut(weight_bytes.next_multiple_of(ALIGNMENT));
        let weights = if self.is_prepacked {
            inputs.floats(1)?
        } else {
            self.form().pack(cpu, inputs.views[1].as_bytes(), &mut packed[..weight_bytes], &|| ());
            bytemuck::cast_slice(&packed[..weight_bytes])
        };

        let (image, epilogue) = (inputs.floats(0)?, self.finish.prepare(inputs, result)?);
        if self.is_depthwise() {
            depthwise::convolve(
                cpu,
                &conv.window,
                self.filters.groups,
                image,
                weights,
                &epilogue,
                result,
            );
        } else {
            let (weights, survey) = self.form().split(cpu.isa, weights);
            let weights = self.form().encoded().map_or(Weights::Packed(weights), |(matrix, _)| {
                Weights::Encoded(EncodedWeights { matrix, packed: bytemuck::cast_slice(weights) })
            });
            conv.run(cpu, image, (weights, survey), &epilogue, scratch, result);
        }
        Ok(())
    }
}

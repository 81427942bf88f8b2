//! Convolutions of 8-bit integers: with one group, or depthwise from codes to codes.

use bayplan_graph::{Graph, Invalid, ValueId, ensure, ops};
use bayplan_kernels::Cpu;
use bayplan_kernels::depthwise::{CodeConv, Filters};
use bayplan_kernels::integer_matmul::{Image, IntegerConv, Requantise, Weights};
use bayplan_memory::ALIGNMENT;
use bayplan_plan::Grain;
use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::pool::geometry;
use super::{Inputs, Kernel, Shapes};
use crate::packing::Packing;

pub(super) fn select(
    graph: &Graph,
    op: &ops::IntegerConv,
    operands: &[ValueId],
) -> Option<Box<dyn Kernel>> {
    let filters = graph.ty(operands[1]);
    let shape = filters.fixed_shape().filter(|shape| shape.len() <= 5 && !shape.contains(&0))?;
    let mut steps = op.window.strides.iter().chain(&op.window.dilations);
    let is_depthwise = op.requantises
        && ops::IntegerConv::is_short_depthwise(op.groups, &shape)
        && steps.all(|&step| step <= CodeConv::MAX_STEP);
    let taps = shape[2..].iter().product();
    let is_signed = filters.element == ElementType::I8;
    let convolution = Convolution {
        op: op.clone(),
        kernel: shape[2..].to_vec(),
        weights: Weights { depth: shape[1] * taps, columns: shape[0], is_signed, taps: Some(taps) },
        is_constant: graph.as_constant(operands[1]).is_some(),
    };
    (op.groups == 1 || is_depthwise).then(|| Box::new(convolution) as _)
}

struct Convolution {
    op: ops::IntegerConv,
    kernel: Vec<usize>,
    weights: Weights,
    /// Other weights are packed into scratch in each run.
    is_constant: bool,
}

impl Convolution {
    fn dense(&self, shapes: Shapes<'_>) -> IntegerConv {
        let pixels = shapes.result().iter().rev().skip(1).product();
        IntegerConv {
            pixels,
            window: geometry(&self.op.window, &self.kernel, shapes),
            weights: self.weights,
        }
    }

    fn depthwise(&self, shapes: Shapes<'_>) -> Option<CodeConv> {
        let channels = self.op.groups;
        (channels > 1).then(|| CodeConv { window: self.dense(shapes).window, channels })
    }

    fn packing_bytes(&self, cpu: &Cpu) -> usize {
        let words = if self.is_constant { 0 } else { self.weights.packed_len(cpu.isa) };
        (words * size_of::<i32>()).next_multiple_of(ALIGNMENT)
    }
}

impl Kernel for Convolution {
    fn describe(&self) -> String {
        let kind = if self.op.groups > 1 { "depthwise" } else { "conv" };
        let lengths: Vec<_> = self.kernel.iter().map(usize::to_string).collect();
        let finish = if self.op.requantises { " + requantise" } else { "" };
        format!("integer {kind} {}{finish}", lengths.join("x"))
    }

    fn packing(&self, operand: usize) -> Packing {
        let is_packed = operand == 1 && self.op.groups == 1;
        if is_packed { Packing::Integers(self.weights) } else { Packing::Plain }
    }

    fn grain(&self) -> Option<Grain> {
        self.is_constant.then_some(Grain::PRODUCT)
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        match self.depthwise(shapes) {
            Some(conv) => conv.scratch_bytes(cpu),
            None => self.packing_bytes(cpu) + self.dense(shapes).scratch_bytes(cpu),
        }
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (cpu, views) = (inputs.cpu, inputs.views);
        let is_signed = views[0].element_type() == ElementType::I8;
        let image = Image { codes: views[0].as_bytes(), zero: views[2].as_bytes()[0], is_signed };
        let requantise = self.op.requantises.then(|| Requantise {
            biases: inputs.elements(4),
            factors: inputs.elements(5),
            offsets: inputs.elements(6),
            zero: views[7].get(0).to_f64() as f32,
            range: self.op.range(result.element_type()),
        });
        let is_finite = |it: Requantise<'_>| {
            it.factors.iter().chain(it.offsets).fold(true, |all, x| all & x.is_finite())
        };
        ensure!(requantise.is_none_or(is_finite), "the scales make a factor that is not finite");
        let (codes, zeros, output) =
            (views[1].as_bytes(), views[3].as_bytes(), result.as_mut_bytes());
        if let Some((conv, requantise)) = self.depthwise(inputs.shapes).zip(requantise) {
            let filters = Filters { codes, zeros, is_signed: self.weights.is_signed };
            conv.run(cpu, image, filters, requantise, scratch, output);
            return Ok(());
        }
        let (packing, scratch) = scratch.split_at_mut(self.packing_bytes(cpu));
        let packed = if self.is_constant {
            inputs.elements(1)
        } else {
            let packed = &mut bytemuck::cast_slice_mut(packing)[..self.weights.packed_len(cpu.isa)];
            self.weights.pack(cpu, codes, packed);
            &*packed
        };
        self.dense(inputs.shapes).run(cpu, image, (packed, zeros), requantise, scratch, output);
        Ok(())
    }
}

//! Chooses a kernel for each primitive, and adapts the kernel's arguments.
//!
//! A primitive or element type with no tuned kernel runs its reference, still in planned memory.

mod arg_extreme;
mod attention;
mod cast;
mod codes;
mod conv;
mod copy;
mod detection;
mod element_wise;
mod epilogue;
mod exact;
mod forest;
mod formula;
mod fourier;
mod fused_indexing;
mod gather;
mod indexing;
mod integer_conv;
mod matmul;
pub(crate) mod packed_table;
mod pad;
mod plain_matmul;
mod planar_conv;
mod pool;
mod quantised;
mod recurrence;
mod reduce;
mod resample;
mod rows;
mod sample;
mod sort;
mod typed;
mod winograd;
mod zeros;

use bayplan_graph::ops::Binary;
use bayplan_graph::{Graph, Invalid, Op, TensorType, ValueId};
use bayplan_kernels::{Cpu, Isa, Operand};
use bayplan_plan::views::{Chain, Readers};
use bayplan_plan::{Grain, Shapes};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use crate::packing::Packing;

const _: () = assert!(bayplan_kernels::MAX_RANK >= bayplan_tensor::shape::MAX_RANK);

pub(crate) trait Kernel: Send + Sync {
    /// A few words for the plan.
    fn describe(&self) -> String;

    /// The form in which a constant operand is wanted.
    fn packing(&self, _operand: usize) -> Packing {
        Packing::Plain
    }

    /// Whether the result may take the place of this operand, if they have the same size.
    fn can_overwrite(&self, _operand: usize) -> bool {
        false
    }

    /// For a product, a pool or a transpose, what it asks of bands, if it can run in them.
    fn grain(&self) -> Option<Grain> {
        None
    }

    fn scratch_bytes(&self, _cpu: &Cpu, _shapes: Shapes<'_>) -> usize {
        0
    }

    /// Sets all of `result`, which is not empty.
    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid>;
}

/// The values that the kernel for `value` reads. They are its operands, unless it sees through
/// views or cheap producers.
pub(crate) fn reads(graph: &Graph, readers: &Readers, value: ValueId) -> Vec<ValueId> {
    let Some((op, operands)) = graph.producer(value) else { return Vec::new() };
    if matches!(op, Op::Attention(_)) && graph.ty(value).element == ElementType::F32 {
        operands.iter().map(|&operand| Chain::behind(graph, operand).0).collect()
    } else {
        select_through(graph, readers, value).map_or_else(|| operands.to_vec(), |(_, reads)| reads)
    }
}

/// A kernel that does the work of an operand's producer too, and the values that it reads.
pub(crate) fn select_through(
    graph: &Graph,
    readers: &Readers,
    value: ValueId,
) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
    let (op, operands) = graph.producer(value)?;
    codes::select_sum(graph, op, operands)
        .or_else(|| fused_indexing::select(graph, op, operands))
        .or_else(|| planar_conv::select_through(graph, readers, value))
}

pub(crate) fn select(
    graph: &Graph,
    isa: Isa,
    op: &Op,
    operands: &[ValueId],
    result: &TensorType,
) -> Box<dyn Kernel> {
    let is_f32 = |ty: &TensorType| ty.element == ElementType::F32;
    let element = |position: usize| graph.ty(operands[position]).element;
    let tuned = match op {
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) => Some(copy::select(op)),
        Op::Attention(op) if is_f32(result) => Some(attention::select(graph, op, operands)),
        Op::Append(append) => Some(Box::new(*append) as _),
        Op::UpdateCache(update) => Some(Box::new(*update) as _),
        Op::Concat(concat) => Some(Box::new(*concat) as _),
        Op::Formula(formula) => codes::select_formula(graph, formula, operands, result)
            .or_else(|| formula::select(graph, formula, operands)),
        Op::Gather(gather) => gather::select(*gather, graph.ty(operands[1]).element),
        Op::Select(select) => Some(Box::new(*select) as _),
        Op::Iota(iota) => Some(Box::new(*iota) as _),
        Op::Cast(cast) => cast::select(element(0), cast.to),
        Op::Unary(function) if !is_f32(result) => exact::select_unary(*function, result.element),
        Op::Binary(function)
            if !is_f32(result) || matches!(function, Binary::Mod | Binary::Rem) =>
        {
            exact::select_binary(*function, [element(0), element(1)])
        }
        Op::ArgExtreme(search) => typed::is_common(element(0)).then(|| Box::new(*search) as _),
        Op::ArgSort(sort) => sort::select(*sort, graph.ty(operands[0])),
        Op::CumSum(scan) => reduce::select_scan(*scan, result.element),
        Op::Reduce(reduce) => reduce::select(reduce, result.element),
        Op::Dequantize(op) => Some(codes::select_dequantize(*op)),
        Op::Requantize(op) => Some(codes::select_requantize(*op)),
        Op::IntegerConv(op) => integer_conv::select(graph, op, operands),
        Op::Recurrence(op) => recurrence::select(graph, *op, operands),
        Op::RoiAlign(op) if is_f32(result) => Some(Box::new(*op) as _),
        Op::Forest(op) => Some(forest::select(*op, result.element)),
        Op::Suppress(op) => Some(Box::new(*op) as _),
        Op::NonZero(search) => Some(Box::new(*search) as _),
        Op::Pad(pad) => Some(Box::new(pad.clone()) as _),
        Op::Ravel(ravel) if indexing::takes(element(0)) => Some(Box::new(ravel.clone()) as _),
        Op::RavelAlong(ravel) if indexing::takes(element(0)) => Some(Box::new(ravel.clone()) as _),
        Op::Scatter(scatter) => indexing::select_scatter(*scatter, [element(0), element(1)]),
        Op::MatMul(op) if !is_f32(result) => plain_matmul::select(op, result.element),
        Op::IntegerMatMul(_) => quantised::select_product(graph, None, operands),
        Op::ScaledMatMul(product) => quantised::select_product(graph, Some(product), operands),
        Op::Extremes(extremes) => Some(Box::new(*extremes) as _),
        Op::Quantize(quantize) => Some(Box::new(*quantize) as _),
        Op::ArgPool(pool)
            if element(0) == ElementType::F32 && (1..=3).contains(&pool.0.kernel.len()) =>
        {
            Some(Box::new(pool.clone()) as _)
        }
        Op::Softmax(_) | Op::Normalize(_) if result.element == ElementType::F64 => {
            Some(rows::select_doubles(op))
        }
        Op::Pool(pool) => pool::select(pool, result.element),
        _ if !is_f32(result) || !operands.iter().all(|&operand| is_f32(graph.ty(operand))) => None,
        Op::Unary(function) => element_wise::select_unary(*function),
        Op::Binary(function) => element_wise::select_binary(*function),
        Op::MatMul(matmul) => matmul::select(graph, isa, matmul, operands),
        Op::Conv(conv) => winograd::select(graph, isa, conv, operands, result)
            .or_else(|| planar_conv::select(graph, conv, operands, result))
            .or_else(|| conv::select(graph, isa, conv, operands)),
        Op::Fourier(op) => Some(Box::new(*op) as _),
        Op::Resample(op) => Some(Box::new(*op) as _),
        Op::Softmax(softmax) => Some(Box::new(*softmax) as _),
        Op::Normalize(normalize) => Some(Box::new(*normalize) as _),
        Op::Sample(sample) => sample::select(*sample, graph.ty(operands[0]).rank()),
        _ => None,
    };
    tuned.unwrap_or_else(|| Box::new(Reference(op.clone())))
}

struct Reference(Op);

impl Kernel for Reference {
    fn describe(&self) -> String {
        format!("{} (reference)", self.0.name())
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        self.0.reference(inputs.views, result, inputs.shapes.sizes)
    }
}

/// All that a step reads.
pub(crate) struct Inputs<'a> {
    pub cpu: &'a Cpu,
    pub shapes: Shapes<'a>,
    pub views: &'a [TensorView<'a>],
    /// The operand that is in the result's memory. Its view is empty.
    pub in_output: Option<usize>,
}

impl<'a> Inputs<'a> {
    fn floats(&self, position: usize) -> Result<&'a [f32], Invalid> {
        Ok(self.views[position].as_slice()?)
    }

    /// An operand's bytes, as any type of the same width.
    fn elements<T: bytemuck::Pod>(&self, position: usize) -> &'a [T] {
        let bytes = self.views[position].as_bytes();
        if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
    }

    /// For the rare operands that a kernel leaves to its reference, such as those that are errors.
    fn run_reference(&self, op: impl Into<Op>, result: TensorViewMut<'_>) -> Result<(), Invalid> {
        op.into().reference(self.views, result, self.shapes.sizes)
    }

    /// For operands that the kernel [can overwrite](Kernel::can_overwrite).
    fn operand(&self, position: usize) -> Result<Operand<'a>, Invalid> {
        if self.in_output == Some(position) {
            Ok(Operand::Output)
        } else {
            self.floats(position).map(Operand::Slice)
        }
    }
}

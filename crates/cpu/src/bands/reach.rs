//! Which steps can compute a band of their result alone, and what of each operand that needs.

use std::ops::Range;

use bayplan_graph::ops::{Conv, Pool, Window};
use bayplan_graph::{Graph, Op, Size, ValueId};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::Dims;

use crate::kernel::{Kernel, Shapes};

/// The rows from the first number up to the second, of one image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Band {
    pub image: usize,
    pub rows: [usize; 2],
}

/// What a kernel asks of its bands.
#[derive(Clone, Copy)]
pub(crate) struct Grain {
    /// Each begins at a multiple of this.
    pub rows: usize,
    /// With fewer, too much of the time would go into fetching weights.
    pub least_pixels: usize,
}

impl Grain {
    pub const ANY: Self = Self { rows: 1, least_pixels: 1 };
    pub const PRODUCT: Self = Self { rows: 1, least_pixels: 144 };
}

pub(crate) struct Bandable {
    pub grain: Grain,
    /// The step moves the channels to the front. Its bands are then those of its operand.
    pub is_to_planes: bool,
    reaches: Vec<Reach>,
}

#[derive(Clone)]
enum Reach {
    Whole,
    /// All of the same image.
    Image,
    /// The same rows, unless the operand broadcasts.
    Aligned,
    /// A vector with an element for each row.
    Listed,
    /// What a window covers.
    Sliding {
        stride: usize,
        span: usize,
        before: Size,
        after: Size,
    },
    /// All that lies between the first and the last element that a strided operator reads.
    Strided(Op),
}

impl Bandable {
    pub fn of(graph: &Graph, value: ValueId, kernel: &dyn Kernel) -> Option<Self> {
        let ((op, operands), ty) = (graph.producer(value)?, graph.ty(value));
        let rank = |at: usize| graph.ty(operands[at]).rank();
        if ty.rank() < 3 || operands.is_empty() {
            return None;
        }
        let (mut reaches, mut grain) = (vec![Reach::Whole; operands.len()], Grain::ANY);
        let mut is_to_planes = false;
        match op {
            _ if op.is_element_wise() => reaches.fill(Reach::Aligned),
            Op::Concat(concat) if concat.axis >= 2 => reaches.fill(Reach::Aligned),
            Op::Normalize(_) | Op::Softmax(_) => reaches[0] = Reach::Aligned,
            Op::Gather(gather) if gather.axis >= 2 && rank(1) == 1 => reaches[0] = Reach::Aligned,
            Op::Gather(gather) if gather.axis == 1 && rank(1) == 1 => {
                reaches = vec![Reach::Image, Reach::Listed];
            }
            Op::MatMul(product) if product.lhs_axes.is_empty() && rank(0) == ty.rank() => {
                (reaches[0], grain) = (Reach::Aligned, kernel.grain()?);
            }
            Op::Conv(Conv { window, .. }) => {
                let taps = graph.ty(operands[1]).shape[2].fixed()?;
                (reaches[0], grain) = (Reach::sliding(window, taps), kernel.grain()?);
            }
            Op::Pool(Pool { window, kernel: taps, .. }) => {
                (reaches[0], grain) = (Reach::sliding(window, taps[0]), kernel.grain()?);
            }
            Op::Transpose(it) if ty.element == ElementType::F32 && it.is_channels_first() => {
                (reaches[0], is_to_planes) = (Reach::Aligned, true);
            }
            Op::Slice(slice) if slice.steps.iter().any(|&step| step < 0) => return None,
            Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) => {
                reaches[0] = Reach::Strided(op.clone());
            }
            _ => return None,
        }
        if let Some(residual) = op.epilogue().and_then(|epilogue| epilogue.residual_position()) {
            reaches[residual] = Reach::Aligned;
        }
        Some(Self { grain, is_to_planes, reaches })
    }

    /// What `band` needs of an operand. `whole` is the step without bands.
    pub fn part(&self, whole: Shapes<'_>, band: Band, position: usize) -> Part {
        let (mut shape, frame) = (whole.operand(position), whole.frame());
        let (element, [start, end]) = (whole.step.operands[position].element_bytes(), band.rows);
        let all = |shape: Dims| Part {
            shape,
            image_bytes: None,
            bytes: 0..shape.iter().product::<usize>() * element,
        };
        let rows = match &self.reaches[position] {
            Reach::Whole => return all(shape),
            Reach::Aligned if shape.len() + 1 < frame.len() => return all(shape),
            Reach::Aligned => {
                if shape.len() < frame.len() {
                    shape.insert(0, 1);
                }
                if shape[1] == frame[1] { start..end } else { 0..1 }
            }
            Reach::Image => 0..shape[1],
            Reach::Listed => {
                shape[0] = end - start;
                return Part { shape, image_bytes: None, bytes: start * element..end * element };
            }
            Reach::Sliding { .. } => self.slide(whole, band).0,
            Reach::Strided(op) => return hull(op, whole, band),
        };
        let row_bytes = shape[2..].iter().product::<usize>() * element;
        let image_bytes = (shape[0] == frame[0]).then_some(shape[1] * row_bytes);
        (shape[0], shape[1]) = (1, rows.len());
        Part { shape, image_bytes, bytes: rows.start * row_bytes..rows.end * row_bytes }
    }

    /// The rows of the first operand under a band's windows, and the padding on their two sides.
    pub fn slide(&self, whole: Shapes<'_>, band: Band) -> (Range<usize>, [usize; 2]) {
        let Reach::Sliding { stride, span, before, after } = self.reaches[0] else {
            unreachable!("only steps with a window have padding")
        };
        let [before, after] = [before, after].map(|pad| whole.sizes.get(pad) as usize);
        let len = whole.operand(0)[1];
        // These count from the start of the padding.
        let start = band.rows[0] * stride;
        let end = ((band.rows[1] - 1) * stride + span).min(before + len + after);
        let [first, last] = [start, end].map(|at| at.saturating_sub(before).min(len));
        let padding = [before.saturating_sub(start), end.saturating_sub(start.max(before + len))];
        (first..last.max(first), padding)
    }
}

impl Reach {
    fn sliding(window: &Window, taps: usize) -> Self {
        let (stride, span) = (window.strides[0], window.span(0, taps));
        Self::Sliding { stride, span, before: window.before[0], after: window.after[0] }
    }
}

/// The part begins with the band's first element.
fn hull(op: &Op, whole: Shapes<'_>, band: Band) -> Part {
    let (from, mut to) = (whole.operand(0), whole.result());
    let source = op.source(&from, &to, whole.sizes).expect("the operator is strided");
    let (stride, len) =
        (|axis: usize| source.strides[axis] as usize, from.iter().product::<usize>());
    let has_images = to[0] == 1 || stride(0) * to[0] == len;
    let image_len = has_images.then_some(len / to[0]);
    let first = source.start
        + band.rows[0] * stride(1)
        + if has_images { 0 } else { band.image * stride(0) };
    to[1] = band.rows[1] - band.rows[0];
    let len = 1 + (1..to.len()).map(|axis| (to[axis] - 1) * stride(axis)).sum::<usize>();
    let element = whole.step.result.element_bytes();
    Part {
        shape: [len].into_iter().collect(),
        image_bytes: image_len.map(|len| len * element),
        bytes: first * element..(first + len) * element,
    }
}

/// What one turn sees of a value.
pub(crate) struct Part {
    pub shape: Dims,
    /// How far apart the images are, unless all use the same part.
    pub image_bytes: Option<usize>,
    /// Counted from the start of the image.
    pub bytes: Range<usize>,
}

impl Part {
    /// Where it is in the whole value.
    pub fn in_value(&self, image: usize) -> Range<usize> {
        let start = image * self.image_bytes.unwrap_or(0);
        start + self.bytes.start..start + self.bytes.end
    }
}

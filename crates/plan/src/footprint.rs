//! Which steps can compute one band of their result alone, and the *footprint* of that band in each
//! operand.

use std::ops::Range;

use bayplan_graph::ops::{Conv, IntegerConv, Pad, PadMode, Pool, Resample, Window};
use bayplan_graph::{Graph, Op, Size, ValueId};
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::Dims;

/// The rows from the first number up to the second, of one image.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub image: usize,
    pub rows: [usize; 2],
}

/// What a kernel asks of its bands.
#[derive(Clone, Copy, Debug)]
pub struct Grain {
    /// A band's first row must be a multiple of this.
    pub rows: usize,
    /// The smallest band worth computing. A product reads all its weights for each band.
    pub min_band_pixels: usize,
}

impl Grain {
    pub const ANY: Self = Self { rows: 1, min_band_pixels: 1 };
    pub const PRODUCT: Self = Self { rows: 1, min_band_pixels: 144 };
}

/// How a step runs in bands.
pub(crate) struct Bandable {
    pub grain: Grain,
    /// The step moves the channels to the front. Its bands are then those of its operand.
    pub is_to_planes: bool,
    /// For each operand.
    pub footprints: Vec<Footprint>,
}

/// What a band of the result reads of an operand.
#[derive(Clone)]
pub(crate) enum Footprint {
    Whole,
    /// All of the same image.
    Image,
    /// The same rows, unless the operand broadcasts.
    Aligned,
    /// A vector with an element for each row.
    Listed,
    /// The rows under the sliding window of a convolution or a pool.
    Sliding {
        stride: usize,
        span: usize,
        before: Size,
        after: Size,
    },
    /// The rows that an even [`Resample`] of so many taps can reach.
    Stretched {
        taps: Size,
    },
    /// The rows that are kept in the band, and all that its padding may repeat.
    Padded {
        before: Size,
        after: Size,
    },
    /// All that lies between the first and the last element that a strided operator reads.
    Strided(Op),
}

impl Bandable {
    /// `kernel_grain` is what the node's kernel asks, if the node is a product, a pool or a transpose.
    pub fn of(graph: &Graph, value: ValueId, kernel_grain: Option<Grain>) -> Option<Self> {
        let ((op, operands), ty) = (graph.producer(value)?, graph.ty(value));
        let rank = |at: usize| graph.ty(operands[at]).rank();
        if ty.rank() < 3 || operands.is_empty() {
            return None;
        }
        let (mut footprints, mut grain) = (vec![Footprint::Whole; operands.len()], Grain::ANY);
        let mut is_to_planes = false;
        match op {
            _ if op.is_element_wise() => footprints.fill(Footprint::Aligned),
            Op::Concat(concat) if concat.axis >= 2 => footprints.fill(Footprint::Aligned),
            Op::Normalize(_) | Op::Softmax(_) => footprints[0] = Footprint::Aligned,
            Op::Gather(gather) if gather.axis >= 2 && rank(1) == 1 => {
                footprints[0] = Footprint::Aligned
            }
            Op::Gather(gather) if gather.axis == 1 && rank(1) == 1 => {
                footprints = vec![Footprint::Image, Footprint::Listed];
            }
            Op::MatMul(product) if product.lhs_axes.is_empty() && rank(0) == ty.rank() => {
                (footprints[0], grain) = (Footprint::Aligned, kernel_grain?);
            }
            Op::Conv(Conv { window, .. }) | Op::IntegerConv(IntegerConv { window, .. }) => {
                let taps = graph.ty(operands[1]).shape[2].fixed()?;
                (footprints[0], grain) = (Footprint::sliding(window, taps), kernel_grain?);
            }
            Op::Pool(Pool { window, kernel: taps, .. }) => {
                (footprints[0], grain) = (Footprint::sliding(window, taps[0]), kernel_grain?);
            }
            Op::Resample(Resample { axis: 2.., .. }) => {
                (footprints[0], grain) = (Footprint::Aligned, kernel_grain?);
            }
            Op::Resample(Resample { axis: 1, is_even: true }) => {
                let taps = graph.ty(operands[1]).shape[0];
                (footprints[0], grain) = (Footprint::Stretched { taps }, kernel_grain?);
            }
            Op::Pad(Pad { mode, before, after }) => {
                let only_extends = before.iter().chain(after).all(|it| it.fixed().is_some());
                if *mode == PadMode::Wrap
                    || !only_extends
                    || [before[0], after[0]] != [Size::ZERO; 2]
                {
                    return None;
                }
                footprints[0] = Footprint::Padded { before: before[1], after: after[1] };
            }
            Op::Transpose(it) if ty.element == ElementType::F32 && it.is_channels_first() => {
                (footprints[0], grain, is_to_planes) = (Footprint::Aligned, kernel_grain?, true);
            }
            Op::Slice(slice) if slice.steps.iter().any(|&step| step < 0) => return None,
            Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) => {
                footprints[0] = Footprint::Strided(op.clone());
            }
            _ => return None,
        }
        if let Some(residual) = op.epilogue().and_then(|epilogue| epilogue.residual_position()) {
            footprints[residual] = Footprint::Aligned;
        }
        Some(Self { grain, is_to_planes, footprints })
    }
}

impl Footprint {
    fn sliding(window: &Window, taps: usize) -> Self {
        let (stride, span) = (window.strides[0], window.span(0, taps));
        Self::Sliding { stride, span, before: window.before[0], after: window.after[0] }
    }
}

/// The part of a value that one band reads or writes.
pub(crate) struct Part {
    pub shape: Dims,
    /// How far apart the images are, unless all use the same part.
    pub image_bytes: Option<usize>,
    /// Counted from the start of the image.
    pub bytes: Range<usize>,
}

impl Part {
    /// Where it is in the whole value.
    #[inline]
    pub fn in_value(&self, image: usize) -> Range<usize> {
        let start = image * self.image_bytes.unwrap_or(0);
        start + self.bytes.start..start + self.bytes.end
    }
}

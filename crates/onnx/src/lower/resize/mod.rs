//! Resize and Upsample, along one axis after another.
//!
//! The indices and weights are small tensors, which fold to constants where the lengths are fixed.

mod coordinates;
mod filter;
mod lengths;
mod repeat;

use bayplan_graph::cutting::Resampling;
use bayplan_graph::ops::{Reduction, Select, Transpose, Unary};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use self::coordinates::Mapping;
use self::filter::Filter;
use super::{Lowered, Operator, move_axis, operator};
use crate::lower::arrays::{append_axes, widen};
use crate::node::Node;

/// The most channels of a picture.
const MAX_COLOURS: usize = 4;

const RESIZE: &[&str] = &[
    "antialias",
    "axes",
    "coordinate_transformation_mode",
    "cubic_coeff_a",
    "exclude_outside",
    "extrapolation_value",
    "keep_aspect_ratio_policy",
    "mode",
    "nearest_mode",
];

pub(super) const OPERATORS: &[Operator] = &[
    operator("Resize", 4, RESIZE, resize).note(
        "Interpolated integers are rounded to the nearest, where ONNX Runtime may truncate. \
         Scales apply even if they change no length, where ONNX Runtime copies the input. \
         A pixel of weight zero is not read, where ONNX Runtime may spread a NaN from it.",
    ),
    operator("Upsample", 2, &["mode", "scales"], resize),
];

/// What happens to one axis. Its numbers are floats with no axes.
struct Stretch {
    axis: usize,
    from: Size,
    to: Size,
    /// It can be a little off `to / from`, since lengths are whole.
    scale: ValueId,
    /// The part of the axis that is used, as fractions of it, if it is cropped.
    region: Option<[ValueId; 2]>,
}

fn resize(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let (element, rank) = (b.ty(x).element, b.ty(x).rank());
    let (mapping, filter) = (Mapping::of(node)?, Filter::of(node)?);
    let stretches = lengths::stretches(b, node, mapping == Mapping::Crop)?;
    if stretches.is_empty() {
        return Ok(x);
    }

    // With channels last, a gather copies whole pixels, and convolutions nearby need no transposes.
    // But moving a picture's few channels would take longer than making it smaller.
    let shrinks = |it: &Stretch| b.as_scalar(it.scale).is_some_and(|scale| scale.to_f64() < 1.0);
    let only_shrinks = stretches.iter().all(shrinks);
    let has_channels = rank > 2
        && stretches.iter().all(|stretch| stretch.axis != 1)
        && !(only_shrinks && b.ty(x).shape[1].fixed().is_some_and(|len| len <= MAX_COLOURS));
    let order = if has_channels { move_axis(rank, 1, rank - 1) } else { (0..rank).collect() };
    let is_rounded = filter.mixes() && !element.is_float();
    ensure!(!(is_rounded && element == ElementType::Bool), "{} cannot be interpolated", b.ty(x));
    let mut y = b.transpose(x, &order)?;
    if is_rounded {
        y = b.cast(y, if element.bits() > 16 { ElementType::F64 } else { ElementType::F32 })?;
    } else if filter.mixes() {
        y = widen(b, y)?;
    }

    let (places, mut outside) = (Transpose::inverse(&order), Vec::new());
    if let Some(repeated) = repeat::whole_times(b, y, &places, &stretches, mapping, filter) {
        return b.transpose(repeated?, &places);
    }
    // Inner axes have the shortest copies, so they go when the others are shortest.
    let mut stretches = stretches;
    if !only_shrinks {
        stretches.reverse();
    }
    for stretch in &stretches {
        let axis = places[stretch.axis];
        let sources = mapping.sources(b, stretch)?;
        let input = y;
        y = filter.resample(b, input, axis, stretch, sources)?;
        let (radius, widens) = filter.radius();
        let follows_lengths =
            mapping == Mapping::HalfPixelSymmetric || b.as_scalar(stretch.scale).is_none();
        let how = Resampling {
            offsets: mapping.offsets(),
            radius: radius as f64,
            widens,
            picks: !filter.mixes(),
            follows_lengths,
        };
        b.note_resampling([input, y], axis, how);
        if mapping == Mapping::Crop {
            let is_outside = coordinates::is_outside(b, sources, stretch.from)?;
            outside.push(append_axes(b, is_outside, rank - 1 - axis)?);
        }
    }
    for is_outside in outside {
        let value = b.scalar(b.ty(y).element, node.float("extrapolation_value")?.unwrap_or(0.0))?;
        y = b.add(Select, &[is_outside, value, y])?;
    }

    if is_rounded {
        y = saturate(b, y, element)?;
    }
    let y = b.cast(y, element)?;
    b.transpose(y, &places)
}

/// The nearest integers that `element` can hold.
fn saturate(b: &mut Builder, x: ValueId, element: ElementType) -> Lowered {
    let [low, high] = [Reduction::Max, Reduction::Min].map(|end| end.identity(element).to_f64());
    let rounded = b.unary(Unary::Round, x)?;
    b.unary(Unary::Clip { low, high }, rounded)
}

/// Upsample, and Resize before opset 11, have only scales and one way to map coordinates.
fn is_legacy(node: &Node<'_>) -> bool {
    node.opset < 11 || node.proto.op_type == "Upsample"
}

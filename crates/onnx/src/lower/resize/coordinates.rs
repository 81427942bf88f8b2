//! Where in the input each element of a resized axis comes from.

use bayplan_graph::ops::{Binary, Unary};
use bayplan_graph::{Builder, Size, ValueId};
use bayplan_tensor::ElementType;

use super::{Stretch, is_legacy};
use crate::lower::Lowered;
use crate::lower::arrays::{binary_size, chain, float_iota, number};
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mapping {
    HalfPixel,
    /// What rounding takes from the length is shared between both ends.
    HalfPixelSymmetric,
    /// A single element comes from the first.
    HalfPixelOrFirst,
    /// From pixels' centres, but counted from the edge.
    HalfPixelUnshifted,
    AlignCorners,
    Asymmetric,
    Crop,
}

impl Mapping {
    pub fn of(node: &Node<'_>) -> Lowered<Self> {
        let modes = [
            ("half_pixel", Self::HalfPixel),
            ("half_pixel_symmetric", Self::HalfPixelSymmetric),
            ("pytorch_half_pixel", Self::HalfPixelOrFirst),
            ("tf_half_pixel_for_nn", Self::HalfPixelUnshifted),
            ("align_corners", Self::AlignCorners),
            ("asymmetric", Self::Asymmetric),
            ("tf_crop_and_resize", Self::Crop),
        ];
        let legacy = [("asymmetric", Self::Asymmetric)];
        node.choice(
            "coordinate_transformation_mode",
            if is_legacy(node) { &legacy } else { &modes },
        )
    }

    /// What is added to an index before it is scaled and taken away after, if that is all.
    pub fn offsets(self) -> Option<[f64; 2]> {
        match self {
            Self::HalfPixel | Self::HalfPixelOrFirst | Self::HalfPixelSymmetric => Some([0.5; 2]),
            Self::HalfPixelUnshifted => Some([0.5, 0.0]),
            Self::Asymmetric => Some([0.0; 2]),
            Self::AlignCorners | Self::Crop => None,
        }
    }

    /// A vector of coordinates in the input, in pixels.
    pub fn sources(self, b: &mut Builder, stretch: &Stretch) -> Lowered {
        let steps = float_iota(b, stretch.to, ElementType::F32)?;
        match self {
            Self::Asymmetric => b.binary(Binary::Div, steps, stretch.scale),
            Self::AlignCorners => between_corners(b, steps, stretch),
            Self::Crop => within_region(b, steps, stretch),
            Self::HalfPixelSymmetric => centred(b, steps, stretch),
            _ => {
                let centres = b.binary_scalar(Binary::Add, steps, 0.5)?;
                let mut sources = b.binary(Binary::Div, centres, stretch.scale)?;
                if self != Self::HalfPixelUnshifted {
                    sources = b.binary_scalar(Binary::Sub, sources, 0.5)?;
                }
                if self == Self::HalfPixelOrFirst {
                    let has_several = b.sizes().less(Size::ONE, stretch.to);
                    sources = binary_size(b, Binary::Mul, sources, has_several)?;
                }
                Ok(sources)
            }
        }
    }
}

/// ONNX Runtime rounds this mapping only once, and that decides on which side of a tie it falls.
fn centred(b: &mut Builder, steps: ValueId, stretch: &Stretch) -> Lowered {
    let margin = margin(b, stretch)?;
    let [steps, scale, margin] =
        [steps, stretch.scale, margin].map(|x| b.cast(x, ElementType::F64));
    let centres = b.binary_scalar(Binary::Add, steps?, 0.5)?;
    let scaled = b.binary(Binary::Div, centres, scale?)?;
    let shifted = b.binary(Binary::Add, scaled, margin?)?;
    let sources = b.binary_scalar(Binary::Sub, shifted, 0.5)?;
    b.cast(sources, ElementType::F32)
}

/// Half of the input's length that the rounded result does not cover.
fn margin(b: &mut Builder, stretch: &Stretch) -> Lowered {
    let exact = binary_size(b, Binary::Mul, stretch.scale, stretch.from)?;
    let rounded = number(b, stretch.to, ElementType::F32)?;
    let covered = b.binary(Binary::Div, rounded, exact)?;
    let half_left = chain(b, covered, &[(Binary::Sub, 1.0), (Binary::Mul, -0.5)])?;
    binary_size(b, Binary::Mul, half_left, stretch.from)
}

/// Takes the result's first and last steps to the input's first and last pixels.
fn between_corners(b: &mut Builder, steps: ValueId, stretch: &Stretch) -> Lowered {
    let sizes = b.sizes();
    let (last, gaps) = (sizes.sub(stretch.from, Size::ONE), sizes.sub(stretch.to, Size::ONE));
    let gaps = sizes.max(gaps, Size::ONE);
    let spread = binary_size(b, Binary::Mul, steps, last)?;
    binary_size(b, Binary::Div, spread, gaps)
}

fn within_region(b: &mut Builder, steps: ValueId, stretch: &Stretch) -> Lowered {
    // A single element comes from the middle.
    let is_single = b.sizes().less(stretch.to, Size::Fixed(2));
    let is_single = number(b, is_single, ElementType::F32)?;
    let shift = b.binary_scalar(Binary::Mul, is_single, 0.5)?;
    let steps = b.binary(Binary::Add, steps, shift)?;
    let Some([start, end]) = stretch.region else { return between_corners(b, steps, stretch) };

    let extent = b.binary(Binary::Sub, end, start)?;
    let steps = b.binary(Binary::Mul, steps, extent)?;
    let offsets = between_corners(b, steps, stretch)?;
    let last = b.sizes().sub(stretch.from, Size::ONE);
    let first = binary_size(b, Binary::Mul, start, last)?;
    b.binary(Binary::Add, offsets, first)
}

/// Whether each coordinate is before the first of `len` pixels or after the last.
pub(super) fn is_outside(b: &mut Builder, coordinates: ValueId, len: Size) -> Lowered {
    let inside = clamp(b, coordinates, len)?;
    let is_inside = b.binary(Binary::Equal, coordinates, inside)?;
    b.unary(Unary::Not, is_inside)
}

/// The nearest coordinates that are not outside `len` pixels.
pub(super) fn clamp(b: &mut Builder, coordinates: ValueId, len: Size) -> Lowered {
    let last = b.sizes().sub(len, Size::ONE);
    let raised = b.binary_scalar(Binary::Max, coordinates, 0)?;
    binary_size(b, Binary::Min, raised, last)
}

//! How the pixels around a coordinate make one value.

use bayplan_graph::ops::{Binary, Gather, Reduction, Resample, Select, Unary};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::coordinates::{clamp, is_outside};
use super::{Stretch, is_legacy};
use crate::lower::Lowered;
use crate::lower::arrays::{append_axes, binary_size, chain, float_iota, reduce};
use crate::node::Node;

/// As in ONNX Runtime, a coordinate this near the middle between two pixels counts as a tie, since
/// a rounded scale moves exact ties a little to either side.
const TIE_MARGIN: f64 = 1e-6;

/// Below the last digit of an `f64`, and far above the subnormals of an `f32`, which are slow.
const NEGLIGIBLE: f64 = 1e-18;

#[derive(Clone, Copy)]
pub(super) enum Filter {
    Nearest(Rounding),
    Weighted(Kernel),
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Up where an axis shrinks, and down elsewhere.
    Legacy,
}

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// A cubic's slope at a distance of 1. A linear kernel has none.
    slope: Option<f64>,
    /// Whether it widens by as much as an axis shrinks.
    antialias: bool,
    /// Whether taps outside the input are left out. Otherwise they read its edge.
    exclude_outside: bool,
}

impl Filter {
    pub fn of(node: &Node<'_>) -> Lowered<Self> {
        let roundings = [
            (
                "round_prefer_floor",
                if is_legacy(node) { Rounding::Legacy } else { Rounding::HalfDown },
            ),
            ("round_prefer_ceil", Rounding::HalfUp),
            ("floor", Rounding::Down),
            ("ceil", Rounding::Up),
        ];
        let (antialias, exclude_outside) =
            (node.flag("antialias", false)?, node.flag("exclude_outside", false)?);
        let weighted = |slope| Self::Weighted(Kernel { slope, antialias, exclude_outside });
        let modes = [
            ("nearest", Self::Nearest(node.choice("nearest_mode", &roundings)?)),
            ("linear", weighted(None)),
            ("cubic", weighted(Some(node.float("cubic_coeff_a")?.unwrap_or(-0.75)))),
        ];
        let filter = node.choice("mode", &modes)?;
        ensure!(filter.mixes() || !antialias, "`antialias` needs the linear or cubic mode");
        Ok(filter)
    }

    /// Whether it makes values that are not in the input.
    pub fn mixes(self) -> bool {
        matches!(self, Self::Weighted(_))
    }

    /// How far from a coordinate pixels count, and whether that grows as an axis shrinks.
    pub fn radius(self) -> (usize, bool) {
        match self {
            Self::Nearest(_) => (1, false),
            Self::Weighted(kernel) => (1 + usize::from(kernel.slope.is_some()), kernel.antialias),
        }
    }

    /// Reads `x` at the coordinates `sources` along `axis`.
    pub fn resample(
        self,
        b: &mut Builder,
        x: ValueId,
        axis: usize,
        stretch: &Stretch,
        sources: ValueId,
    ) -> Lowered {
        match self {
            Self::Nearest(rounding) => {
                let pixels = rounding.apply(b, sources, stretch.scale)?;
                let indices = to_indices(b, pixels, stretch.from)?;
                b.add(Gather { axis }, &[x, indices])
            }
            Self::Weighted(kernel) => {
                let (pixels, weights) = kernel.taps(b, stretch, sources)?;
                let weights = b.cast(weights, b.ty(x).element)?;
                b.add(Resample { axis, is_even: stretch.region.is_none() }, &[x, pixels, weights])
            }
        }
    }
}

impl Rounding {
    fn apply(self, b: &mut Builder, x: ValueId, scale: ValueId) -> Lowered {
        let below = b.unary(Unary::Floor, x)?;
        let goes_up = match self {
            Self::Down => return Ok(below),
            Self::Up => return b.unary(Unary::Ceil, x),
            Self::Legacy => b.binary_scalar(Binary::Less, scale, 1.0)?,
            Self::HalfDown | Self::HalfUp => {
                let fraction = b.binary(Binary::Sub, x, below)?;
                let past_half = b.binary_scalar(Binary::Sub, fraction, 0.5)?;
                let limit = if let Self::HalfDown = self { TIE_MARGIN } else { -TIE_MARGIN };
                let limit = b.scalar(ElementType::F32, limit)?;
                b.binary(Binary::Less, limit, past_half)?
            }
        };
        let above = b.unary(Unary::Ceil, x)?;
        b.add(Select, &[goes_up, above, below])
    }
}

impl Kernel {
    /// The pixels and their weights, each `[taps, coordinates]`.
    fn taps(self, b: &mut Builder, stretch: &Stretch, at: ValueId) -> Lowered<(ValueId, ValueId)> {
        let reach = self.reach(b, stretch);
        let (count, before) = (b.sizes().add(reach, reach), b.sizes().sub(reach, Size::ONE));
        let steps = float_iota(b, count, ElementType::F32)?;
        let steps = append_axes(b, steps, 1)?;
        let offsets = binary_size(b, Binary::Sub, steps, before)?;
        let below = b.unary(Unary::Floor, at)?;
        let pixels = b.binary(Binary::Add, below, offsets)?;

        let mut distances = b.binary(Binary::Sub, pixels, at)?;
        if self.antialias {
            let shrinking = b.binary_scalar(Binary::Min, stretch.scale, 1.0)?;
            distances = b.binary(Binary::Mul, distances, shrinking)?;
        }
        let mut weights = self.weights(b, distances)?;
        if self.exclude_outside {
            let (is_outside, zero) =
                (is_outside(b, pixels, stretch.from)?, b.scalar(ElementType::F64, 0)?);
            weights = b.add(Select, &[is_outside, zero, weights])?;
        }
        if self.antialias || self.exclude_outside {
            let totals = reduce(b, Reduction::Sum, weights, [0])?;
            let is_zero = b.binary_scalar(Binary::Equal, totals, 0)?;
            let normal = b.binary(Binary::Div, weights, totals)?;
            weights = b.add(Select, &[is_zero, weights, normal])?;
        }
        idle_taps_to_nearest(b, at, pixels, weights)
    }

    /// At most how many pixels on each side of a coordinate have a weight.
    fn reach(self, b: &mut Builder, stretch: &Stretch) -> Size {
        let (sizes, radius) = (b.sizes(), Filter::Weighted(self).radius().0.into());
        if !self.antialias {
            return radius;
        }
        // A length is rounded up by at most a half, so the scale is at least `(to - 1/2) / from`.
        let (twice_from, twice_to) =
            (sizes.add(stretch.from, stretch.from), sizes.add(stretch.to, stretch.to));
        let (above, below) = (sizes.mul(radius, twice_from), sizes.sub(twice_to, Size::ONE));
        let below = sizes.max(below, Size::ONE);
        let widened = sizes.ceil_div(above, below);
        sizes.max(widened, radius)
    }

    fn weights(self, b: &mut Builder, distances: ValueId) -> Lowered {
        use Binary::{Add, Min, Mul, Sub};

        let distances = b.cast(distances, ElementType::F64)?;
        let d = b.unary(Unary::Abs, distances)?;
        let Some(slope) = self.slope else {
            return chain(b, d, &[(Min, 1.0), (Mul, -1.0), (Add, 1.0)]);
        };
        // Keys's cubic is `(d - 1) ((a + 2) d² - d - 1)` up to 1, then `(d - 1) a (d - 2)²` to 2.
        let inner = chain(b, d, &[(Mul, slope + 2.0), (Sub, 1.0)])?;
        let inner = b.binary(Mul, inner, d)?;
        let near = b.binary_scalar(Sub, inner, 1.0)?;
        let far = chain(b, d, &[(Min, 2.0), (Sub, 2.0), (Binary::Pow, 2.0), (Mul, slope)])?;
        let is_near = b.binary_scalar(Binary::Less, d, 1.0)?;
        let (piece, root) = (b.add(Select, &[is_near, near, far])?, b.binary_scalar(Sub, d, 1.0)?);
        b.binary(Mul, piece, root)
    }
}

/// Zero times NaN is NaN, so a tap of weight zero must not read its own pixel. It reads the nearest
/// one, which counts anyway, with a weight that is lost in the sum yet keeps an infinity infinite.
fn idle_taps_to_nearest(
    b: &mut Builder,
    at: ValueId,
    pixels: ValueId,
    weights: ValueId,
) -> Lowered<(ValueId, ValueId)> {
    let is_idle = b.binary_scalar(Binary::Equal, weights, 0)?;
    let (nearest, negligible) =
        (b.unary(Unary::Round, at)?, b.scalar(ElementType::F64, NEGLIGIBLE)?);
    Ok((
        b.add(Select, &[is_idle, nearest, pixels])?,
        b.add(Select, &[is_idle, negligible, weights])?,
    ))
}

fn to_indices(b: &mut Builder, pixels: ValueId, len: Size) -> Lowered {
    let indices = b.cast(pixels, ElementType::I64)?;
    clamp(b, indices, len)
}

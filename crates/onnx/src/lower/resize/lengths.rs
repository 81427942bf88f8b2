//! Which axes are resized, and to what lengths.
//!
//! Scales are `f32` as in ONNX Runtime, so that lengths and ties round as they do there.

use bayplan_graph::ops::{Binary, Reduction};
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Tensor};

use super::Stretch;
use crate::lower::Lowered;
use crate::lower::arrays::{binary_size, number, pick, reduce};
use crate::lower::operands::with_shape;
use crate::node::{Node, required, resolve_axes};

/// The greatest denominator of a scale by which a free length is multiplied symbolically.
const MAX_DENOMINATOR: i64 = 64;

/// An axis's new length and its scale.
type Target = (Size, ValueId);

/// The axes that change, in increasing order.
pub(super) fn stretches(b: &mut Builder, node: &Node<'_>, crops: bool) -> Lowered<Vec<Stretch>> {
    let shape = b.ty(node.input(0)?).shape.clone();
    let axes = match node.ints("axes")? {
        Some(axes) => resolve_axes(axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    let old: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
    let targets = match (scales(b, node)?, given(b, node, 3)) {
        (Some(scales), None) => by_scales(b, &old, scales)?,
        (None, Some(_)) => by_sizes(b, node, &old)?,
        _ => return Err(invalid!("exactly one of `scales` and `sizes` must be given")),
    };

    let mut stretches = Vec::new();
    for (index, (to, scale)) in targets.into_iter().enumerate() {
        let region = if crops { region(b, node, index, axes.len())? } else { None };
        let is_kept = to == old[index] && is_constant(b, scale, 1.0) && region.is_none();
        if !is_kept {
            stretches.push(Stretch { axis: axes[index], from: old[index], to, scale, region });
        }
    }
    stretches.sort_by_key(|stretch| stretch.axis);
    Ok(stretches)
}

/// An input, unless it is an empty placeholder.
fn given(b: &Builder, node: &Node<'_>, index: usize) -> Option<ValueId> {
    node.optional(index).filter(|&value| b.ty(value).fixed_len() != Some(0))
}

fn is_constant(b: &Builder, value: ValueId, number: f64) -> bool {
    b.as_scalar(value).is_some_and(|own| own.to_f64() == number)
}

fn scales(b: &mut Builder, node: &Node<'_>) -> Lowered<Option<ValueId>> {
    Ok(match node.floats("scales")? {
        Some(scales) => Some(b.constant(Tensor::new(&[scales.len()], scales)?)),
        None => given(b, node, if super::is_legacy(node) { 1 } else { 2 }),
    })
}

/// The start and end for the axis at `index` of `count`, unless they cover all of it.
fn region(
    b: &mut Builder,
    node: &Node<'_>,
    index: usize,
    count: usize,
) -> Lowered<Option<[ValueId; 2]>> {
    let roi = b.cast(required(given(b, node, 1), "roi")?, ElementType::F32)?;
    with_shape(b, roi, "roi", &[(2 * count).into()])?;
    let (start, end) = (pick(b, roi, 0, index)?, pick(b, roi, 0, count + index)?);
    let is_whole = is_constant(b, start, 0.0) && is_constant(b, end, 1.0);
    Ok((!is_whole).then_some([start, end]))
}

fn by_scales(b: &mut Builder, old: &[Size], scales: ValueId) -> Lowered<Vec<Target>> {
    with_shape(b, scales, "scales", &[old.len().into()])?;
    let scales = b.cast(scales, ElementType::F32)?;
    let mut targets = Vec::new();
    for (index, &len) in old.iter().enumerate() {
        let scale = pick(b, scales, 0, index)?;
        let known = b.as_scalar(scale).map(|scale| scale.to_f64());
        ensure!(known.is_none_or(|scale| scale > 0.0), "the scales must be positive");
        let to = match known.and_then(as_fraction) {
            Some((numerator, denominator)) => {
                let multiple = b.sizes().mul(len, Size::Fixed(numerator));
                b.sizes().floor_div(multiple, Size::Fixed(denominator))
            }
            None => scaled_length(b, len, scale, 0.0)?,
        };
        targets.push((to, scale));
    }
    Ok(targets)
}

/// A small fraction that gives the same lengths as `scale`.
fn as_fraction(scale: f64) -> Option<(i64, i64)> {
    // A product that is this little short of a whole number is always rounded up to it.
    let step = f64::from(f32::EPSILON);
    let allowed = 1.0 - step / 4.0..=1.0 + step / 2.0;
    (1..=MAX_DENOMINATOR).find_map(|denominator| {
        let multiple = scale * denominator as f64;
        let numerator = multiple.round() as i64;
        allowed.contains(&(multiple / numerator as f64)).then_some((numerator, denominator))
    })
}

/// `len * scale + offset`, rounded down.
fn scaled_length(b: &mut Builder, len: Size, scale: ValueId, offset: f64) -> Lowered<Size> {
    let exact = binary_size(b, Binary::Mul, scale, len)?;
    let exact = b.binary_scalar(Binary::Add, exact, offset)?;
    let whole = b.cast(exact, ElementType::I64)?;
    b.read_length(whole)
}

fn by_sizes(b: &mut Builder, node: &Node<'_>, old: &[Size]) -> Lowered<Vec<Target>> {
    let new = required(node.sizes(b, 3, "sizes")?, "sizes")?;
    ensure!(new.len() == old.len(), "{} sizes do not fit {} axes", new.len(), old.len());
    let policies = [
        ("stretch", None),
        ("not_larger", Some(Reduction::Min)),
        ("not_smaller", Some(Reduction::Max)),
    ];
    let Some(choice) = node.choice("keep_aspect_ratio_policy", &policies)? else {
        return old.iter().zip(new).map(|(&from, to)| Ok((to, ratio(b, to, from)?))).collect();
    };
    let (above, below) = (b.size_vector(&new)?, b.size_vector(old)?);
    let (above, below) = (b.cast(above, ElementType::F32)?, b.cast(below, ElementType::F32)?);
    let scales = b.binary(Binary::Div, above, below)?;
    let scale = reduce(b, choice, scales, [0])?;
    let scale = b.reshape(scale, Vec::new())?;
    old.iter().map(|&len| Ok((scaled_length(b, len, scale, 0.5)?, scale))).collect()
}

fn ratio(b: &mut Builder, above: Size, below: Size) -> Lowered {
    if above == below {
        return b.scalar(ElementType::F32, 1.0);
    }
    let above = number(b, above, ElementType::F32)?;
    binary_size(b, Binary::Div, above, below)
}

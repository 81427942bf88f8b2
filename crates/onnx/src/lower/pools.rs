//! Pools, and the inverse of a max pool.

use bayplan_graph::ops::{
    ArgPool, Binary, Gather, Pool, Pooling, Reduce, Reduction, Scatter, Unary,
};
use bayplan_graph::{Builder, Op, Size, ValueId, ensure};

use super::arrays::{binary_size, filled, flatten, iota, power};
use super::indexing::checked_indices;
use super::windows::{
    AutoPad, auto_pad, channels_last, declared_window, padded, reach, spatial_lengths, window,
};
use super::{Lowered, Operator, operator, with_outputs};
use crate::node::{Node, required};

macro_rules! window_and {
    ($own:literal) => {
        &["auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides", $own]
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("AveragePool", 1, window_and!("count_include_pad"), average_pool)
        .note("As in ONNX Runtime, taps that `ceil_mode` puts beyond the padding never count."),
    operator("GlobalAveragePool", 1, &[], |b, node| {
        global_pool(b, node.input(0)?, Reduction::Mean)
    }),
    operator("GlobalLpPool", 1, &["p"], |b, node| {
        norm(b, node, |b, powers| global_pool(b, powers, Reduction::Sum))
    }),
    operator("GlobalMaxPool", 1, &[], |b, node| global_pool(b, node.input(0)?, Reduction::Max)),
    operator("LpPool", 1, window_and!("p"), lp_pool),
    with_outputs("MaxPool", 1, window_and!("storage_order"), max_pool),
    operator("MaxUnpool", 3, &["kernel_shape", "pads", "strides"], max_unpool),
];

fn pool(b: &mut Builder, node: &Node<'_>, function: Pooling) -> Lowered<Pool> {
    let kernel = required(node.counts("kernel_shape")?, "kernel_shape")?;
    let window = window(b, node, &kernel)?;
    // With `auto_pad`, the specification gives the same lengths in both modes.
    let round_up = node.flag("ceil_mode", false)? && auto_pad(node)? == AutoPad::NotSet;
    Ok(Pool { function, kernel, window, round_up })
}

fn apply(b: &mut Builder, pool: impl Into<Op>, x: ValueId) -> Lowered {
    channels_last(b, x, |b, x| b.add(pool, &[x]))
}

/// How far the last window along each axis sticks out past the padding. `y` is the pool of `x`.
fn overhangs(b: &mut Builder, pool: &Pool, x: ValueId, y: ValueId) -> Vec<Size> {
    let (lengths, counts) = (b.ty(x).shape[2..].to_vec(), b.ty(y).shape[2..].to_vec());
    let sizes = b.sizes();
    let overhang = |axis: usize| {
        let reach = reach(sizes, &pool.window, axis, pool.kernel[axis].into(), counts[axis]);
        let padded = padded(sizes, &pool.window, axis, lengths[axis]);
        let excess = sizes.sub(reach, padded);
        sizes.max(excess, Size::ZERO)
    };
    (0..lengths.len()).map(overhang).collect()
}

fn average_pool(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let (x, counts_padding) = (node.input(0)?, node.flag("count_include_pad", false)?);
    let pool =
        pool(b, node, if counts_padding { Pooling::MeanWithPadding } else { Pooling::Mean })?;
    apply(b, pool, x)
}

fn lp_pool(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let mut pool = pool(b, node, Pooling::MeanWithPadding)?;
    norm(b, node, |b, powers| {
        if pool.round_up {
            // With padding under every tap, each mean has the same divisor.
            let y = apply(b, pool.clone(), powers)?;
            for (axis, overhang) in overhangs(b, &pool, powers, y).into_iter().enumerate() {
                pool.window.after[axis] = b.sizes().add(pool.window.after[axis], overhang);
            }
        }
        let taps: usize = pool.kernel.iter().product();
        let means = apply(b, pool, powers)?;
        b.binary_scalar(Binary::Mul, means, taps as f64)
    })
}

/// The `p`th root of what `sum` makes of the `p`th powers of the input's magnitudes.
fn norm(
    b: &mut Builder,
    node: &Node<'_>,
    sum: impl FnOnce(&mut Builder, ValueId) -> Lowered,
) -> Lowered {
    let p = node.int("p")?.unwrap_or(2);
    ensure!(p > 0, "`p` is {p}, but must be positive");
    let magnitudes = b.unary(Unary::Abs, node.input(0)?)?;
    let powers = power(b, magnitudes, p as f64)?;
    let sums = sum(b, powers)?;
    power(b, sums, 1.0 / p as f64)
}

fn global_pool(b: &mut Builder, x: ValueId, function: Reduction) -> Lowered {
    b.add(Reduce { function, axes: (2..b.ty(x).rank()).collect() }, &[x])
}

fn max_pool(b: &mut Builder, node: &Node<'_>) -> Lowered<Vec<ValueId>> {
    let (x, pool) = (node.input(0)?, pool(b, node, Pooling::Max)?);
    let mut outputs = vec![apply(b, pool.clone(), x)?];
    if node.has_output(1) {
        let pixels = apply(b, ArgPool(pool), x)?;
        outputs.push(positions(b, node, pixels)?);
    }
    Ok(outputs)
}

/// Turns positions within each of the input's planes into positions in all of it.
fn positions(b: &mut Builder, node: &Node<'_>, mut pixels: ValueId) -> Lowered {
    let shape = b.ty(node.input(0)?).shape.clone();
    let (outer, spatial) = shape.split_at(2);
    let (plane_count, area) = (b.sizes().product(outer), b.sizes().product(spatial));
    if node.flag("storage_order", false)? {
        let column_major = iota(b, area, 0)?;
        let column_major = b.reshape(column_major, spatial.iter().rev().copied().collect())?;
        let table = b.transpose(column_major, &(0..spatial.len()).rev().collect::<Vec<_>>())?;
        let table = flatten(b, table)?;
        pixels = b.add(Gather { axis: 0 }, &[table, pixels])?;
    }
    let planes = iota(b, plane_count, 0)?;
    let planes = b.reshape(planes, [outer, &vec![Size::ONE; spatial.len()]].concat())?;
    let starts = binary_size(b, Binary::Mul, planes, area)?;
    b.binary(Binary::Add, pixels, starts)
}

fn max_unpool(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let x = node.input(0)?;
    let kernel = required(node.counts("kernel_shape")?, "kernel_shape")?;
    let (counts, window) =
        (spatial_lengths(b, node, kernel.len())?, declared_window(node, &kernel)?);
    let ty = b.ty(x).clone();
    let shape = node.sizes(b, 2, "output_shape")?.unwrap_or_else(|| {
        let sizes = b.sizes();
        let lengths = counts.into_iter().enumerate().map(|(axis, count)| {
            let reach = reach(sizes, &window, axis, kernel[axis].into(), count);
            let padding = padded(sizes, &window, axis, Size::ZERO);
            sizes.sub(reach, padding)
        });
        ty.shape[..2].iter().copied().chain(lengths).collect()
    });
    ensure!(shape.len() == ty.rank(), "`output_shape` does not fit {ty}");

    let len = b.sizes().product(&shape);
    let (zeros, positions) =
        (filled(b, ty.element, &[len], 0)?, checked_indices(b, node.input(1)?, len)?);
    let spread = b.add(Scatter::default(), &[zeros, positions, x])?;
    b.reshape(spread, shape)
}

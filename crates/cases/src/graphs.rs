//! Graphs in which every pass finds work.

use bayplan_graph::ops::*;
use bayplan_graph::{Invalid, Size, ValueId, invalid};
use bayplan_tensor::ElementType;

use crate::Case;

type Grown = Result<ValueId, Invalid>;

/// Mostly a chain, so that rewrites find their patterns, with second readers and inner outputs.
pub fn random_graph(seed: u64) -> (Case, Vec<ValueId>) {
    let mut case = Case::new(seed);
    let shape: Vec<usize> =
        (0..case.rng.usize(2..=4)).map(|_| case.pick(&[1, 3, 3, 4, 6])).collect();
    let free = case.rng.usize(..shape.len());
    let mut values = vec![case.input(&shape, free)];
    for _ in 0..case.rng.usize(2..20) {
        let x = if case.rng.u8(..5) > 0 { values[values.len() - 1] } else { case.pick(&values) };
        let other = case.pick(&values);
        let first_new = case.builder.nodes().len();
        if let Ok(value) = grow(&mut case, x, other) {
            // A value from inside a pattern may get another reader too.
            let inner = case.builder.nodes().skip(first_new).map(|(value, _)| value);
            let inner: Vec<_> = inner
                .filter(|&value| {
                    case.builder.producer(value).is_some()
                        && case.builder.ty(value).element == ElementType::F32
                })
                .collect();
            values.extend(case.rng.choice(inner).filter(|_| case.rng.u8(..4) == 0));
            values.push(value);
        }
    }
    let mut outputs = vec![values[values.len() - 1]];
    outputs.extend((0..case.rng.usize(..3)).map(|_| case.pick(&values)));
    (case, outputs)
}

fn grow(case: &mut Case, x: ValueId, other: ValueId) -> Grown {
    let (dims, shape) = (case.dims(x), case.builder.ty(x).shape.clone());
    if dims.iter().product::<usize>() > 2000 || !(2..=6).contains(&dims.len()) {
        return Err(invalid!("large enough"));
    }
    let axis = case.rng.usize(..dims.len());
    match case.rng.u8(..26) {
        0 | 1 => product(case, x),
        2 | 3 => convolution(case, x),
        4..=6 => arithmetic(case, x, other),
        7 => {
            let function = case.pick(&[
                Unary::Relu,
                Unary::Tanh,
                Unary::Neg,
                Unary::Sin,
                Unary::Clip { low: -0.5, high: 0.5 },
            ]);
            case.builder.unary(function, x)
        }
        8 | 9 => {
            let axes = case.permutation(dims.len());
            case.builder.add(Transpose { axes }, &[x])
        }
        10 => {
            let function = case.pick(&[Reduction::Mean, Reduction::Max]);
            case.builder.add(Reduce { function, axes: vec![axis] }, &[x])
        }
        11 => norm(case, x),
        12 => gated(case, x, other),
        13 => {
            let mut swapped = shape;
            swapped.swap(0, axis);
            case.builder.add(Reshape { shape: swapped }, &[x])
        }
        14 => softmax(case, x, axis),
        15 | 16 => identity(case, x, axis),
        17 => padded_pool(case, x),
        18 => branch(case, x, other),
        19 => large_constant(case, x),
        20 => rotary(case, x),
        21 => repeated(case, x, other),
        22 => masked(case, x, other),
        23 => instance_norm(case, x),
        24 => attention(case, x),
        _ => resize_axis(case, x, axis),
    }
}

/// The length of an axis, if it is fixed.
fn fixed(case: &Case, x: ValueId, axis: usize) -> Result<usize, Invalid> {
    case.builder.ty(x).shape[axis].fixed().ok_or_else(|| invalid!("the axis is free"))
}

fn product(case: &mut Case, x: ValueId) -> Grown {
    let depth = fixed(case, x, case.builder.ty(x).rank() - 1)?;
    let columns = case.pick(&[depth, 3]);
    let weights = if case.rng.bool() {
        case.input_or_constant(&[depth, columns])
    } else {
        let stored = case.input_or_constant(&[columns, depth]);
        case.builder.transpose(stored, &[1, 0])?
    };
    case.builder.add(MatMul::default(), &[x, weights])
}

/// Channels first, wrapped in transposes as the importer does it.
fn convolution(case: &mut Case, x: ValueId) -> Grown {
    let (rank, channels) = (case.builder.ty(x).rank(), fixed(case, x, 1)?);
    let (groups, kernel) = (case.pick(&[1, channels]), case.pick(&[1, 3]));
    let weights =
        case.constant(&[&[channels, channels / groups][..], &vec![kernel; rank - 2]].concat());
    let pads = vec![Size::from(kernel / 2); rank - 2];
    let window = Window {
        before: pads.clone(),
        after: pads,
        dilations: vec![1; rank - 2],
        ..case.window(rank - 2)
    };
    let to_last: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
    let x = case.builder.transpose(x, &to_last)?;
    let y = case.builder.add(Conv { window, groups, ..Conv::default() }, &[x, weights])?;
    case.builder.transpose(y, &Transpose::inverse(&to_last))
}

/// With an earlier value, a scalar, or a vector along one axis, which may widen `x`.
fn arithmetic(case: &mut Case, x: ValueId, other: ValueId) -> Grown {
    let dims = case.dims(x);
    let axis = case.pick(&[0, 1, 1, dims.len() - 1, dims.len() - 1]);
    let mut along = vec![1; dims.len() - axis];
    along[0] = if dims[axis] == 1 { case.pick(&[1, 2]) } else { dims[axis] };
    let operand = match case.rng.u8(..6) {
        0 | 1 if case.dims(other) == dims => other,
        0 => case.input(&dims, 1),
        1 => case.constant(&[]),
        2 => case.constant(&[1, 1, 1]),
        3 => case.input(&along, 0),
        _ => case.constant(&along),
    };
    let function =
        case.pick(&[Binary::Add, Binary::Add, Binary::Mul, Binary::Mul, Binary::Sub, Binary::Max]);
    if case.rng.bool() {
        case.builder.binary(function, x, operand)
    } else {
        case.builder.binary(function, operand, x)
    }
}

/// A layer or RMS norm, or a near miss on another axis.
fn norm(case: &mut Case, x: ValueId) -> Grown {
    let last = case.builder.ty(x).rank() - 1;
    let [first, second] = [0; 2].map(|_| Reduce {
        function: Reduction::Mean,
        axes: vec![case.pick(&[0, last, last, last])],
    });
    let (b, rng) = (&mut case.builder, &mut case.rng);
    let mean = b.add(first, &[x])?;
    let centered = b.binary(Binary::Sub, x, mean)?;
    let [measured, scaled] = [0; 2].map(|_| if rng.u8(..3) == 0 { x } else { centered });
    let squares = b.binary_scalar(Binary::Pow, measured, 2.0)?;
    let variance = b.add(second, &[squares])?;
    let padded = b.binary_scalar(Binary::Add, variance, 0.5)?;
    let deviation = b.unary(Unary::Sqrt, padded)?;
    if rng.bool() {
        return b.binary(Binary::Div, scaled, deviation);
    }
    let one = b.scalar(ElementType::F32, 1.0)?;
    let gain = b.binary(Binary::Div, one, deviation)?;
    b.binary(Binary::Mul, gain, scaled)
}

/// The primitive, or either softmax spelled out, or a near miss with another axis or reduction.
fn softmax(case: &mut Case, x: ValueId, axis: usize) -> Grown {
    let [max, sum] = [Reduction::Max, Reduction::Sum].map(|function| Reduce {
        function: case.pick(&[function, function, function, Reduction::Max]),
        axes: vec![case.pick(&[axis, axis, axis, 0])],
    });
    let (b, rng) = (&mut case.builder, &mut case.rng);
    let max = b.add(max, &[x])?;
    let shifted = b.binary(Binary::Sub, x, max)?;
    let powers = b.unary(Unary::Exp, shifted)?;
    let sum = b.add(sum, &[powers])?;
    let log = b.unary(Unary::Log, sum)?;
    match rng.u8(..4) {
        0 => b.add(Softmax { log: false }, &[x]),
        1 => b.binary(Binary::Div, powers, sum),
        _ => b.binary(Binary::Sub, if rng.u8(..3) == 0 { x } else { shifted }, log),
    }
}

/// SiLU or either GELU, or a near miss with another operand or constant.
fn gated(case: &mut Case, x: ValueId, other: ValueId) -> Grown {
    let gated = if case.dims(other) == case.dims(x) && case.rng.u8(..3) == 0 { other } else { x };
    let [root, cubic, one, half] = [std::f64::consts::SQRT_2, 0.044715, 1.0, 0.5]
        .map(|value| value * case.pick(&[1.0, 1.0, 1.0, 1.0, 1.5]));
    let b = &mut case.builder;
    let curve = match case.rng.u8(..3) {
        0 => {
            let gate = b.unary(Unary::Sigmoid, x)?;
            return b.binary(Binary::Mul, gate, gated);
        }
        1 => {
            let argument = b.binary_scalar(Binary::Div, x, root)?;
            b.unary(Unary::Erf, argument)?
        }
        _ => {
            let cube = b.binary_scalar(Binary::Pow, x, 3.0)?;
            let term = b.binary_scalar(Binary::Mul, cube, cubic)?;
            let sum = b.binary(Binary::Add, x, term)?;
            let argument = b.binary_scalar(Binary::Mul, sum, root / std::f64::consts::PI.sqrt())?;
            b.unary(Unary::Tanh, argument)?
        }
    };
    let mut factors =
        [gated, b.binary_scalar(Binary::Add, curve, one)?, b.scalar(ElementType::F32, half)?];
    case.rng.shuffle(&mut factors);
    let pair = b.binary(Binary::Mul, factors[0], factors[1])?;
    b.binary(Binary::Mul, pair, factors[2])
}

fn resize_axis(case: &mut Case, x: ValueId, axis: usize) -> Grown {
    let shape = case.builder.ty(x).shape.clone();
    match case.rng.u8(..3) {
        0 => {
            let negated = case.builder.unary(Unary::Neg, x)?;
            case.builder.add(Concat { axis }, &[x, negated])
        }
        1 => {
            let mut slice = Slice::whole(&shape);
            slice.steps[axis] = 2;
            slice.shape[axis] = case.builder.sizes().ceil_div(shape[axis], Size::Fixed(2));
            case.builder.add(slice, &[x])
        }
        _ => {
            let mode = case.pick(&[PadMode::Constant, PadMode::Edge, PadMode::Wrap]);
            let mut pad = Pad {
                mode,
                before: vec![Size::ZERO; shape.len()],
                after: vec![Size::ZERO; shape.len()],
            };
            pad.before[axis] = case.rng.usize(..3).into();
            let value = case.constant(&[]);
            case.builder.add(pad, &[x, value])
        }
    }
}

/// A node that does nothing, or one of the same type that does something, or one that widens.
fn identity(case: &mut Case, x: ValueId, axis: usize) -> Grown {
    let (shape, is_miss) = (case.builder.ty(x).shape.clone(), case.rng.bool());
    let number = case.pick(&[1.0, 1.0, -1.0, 2.0]);
    let number = case.builder.scalar(ElementType::F32, number)?;
    let axes = vec![Size::ONE; case.pick(&[0, 1, shape.len() + 1])];
    let (b, rng) = (&mut case.builder, &mut case.rng);
    let number = b.reshape(number, axes)?;
    match rng.u8(..6) {
        0 => b.binary(if is_miss { Binary::Div } else { Binary::Mul }, x, number),
        1 => {
            let positive = b.unary(Unary::Sigmoid, x)?;
            let positive = b.binary_scalar(Binary::Add, positive, 1.0)?;
            let [left, right] = if is_miss { [positive, number] } else { [number, positive] };
            b.binary(if rng.bool() { Binary::Div } else { Binary::Pow }, left, right)
                .and_then(|y| b.binary(Binary::Mul, y, y))
        }
        2 => {
            let mut slice = Slice::whole(&shape);
            if is_miss {
                (slice.starts[axis], slice.steps[axis]) =
                    (b.sizes().sub(shape[axis], Size::ONE), -1);
            }
            b.add(slice, &[x])
        }
        3 => {
            let (mut before, mut after) =
                (vec![Size::ZERO; shape.len()], vec![Size::ZERO; shape.len()]);
            (before[axis], after[axis]) =
                (Size::Fixed(is_miss.into()), Size::Fixed(-i64::from(is_miss)));
            b.add(Pad { mode: PadMode::Constant, before, after }, &[x, number])
        }
        4 => {
            let wider =
                shape.iter().map(|&len| if is_miss && len == Size::ONE { 2.into() } else { len });
            b.add(Expand { shape: wider.collect() }, &[x])
        }
        _ => b.add(Concat { axis }, &vec![x; 1 + usize::from(is_miss)]),
    }
}

/// Zeros that are padded on are not the pool's own padding, which never wins a maximum.
fn padded_pool(case: &mut Case, x: ValueId) -> Grown {
    let axes = case.builder.ty(x).rank() - 2;
    let amounts = [vec![Size::ZERO], vec![Size::ONE; axes], vec![Size::ZERO]].concat();
    let zero = case.builder.scalar(ElementType::F32, 0.0)?;
    let pad = Pad { mode: PadMode::Constant, before: amounts.clone(), after: amounts };
    let padded = case.builder.add(pad, &[x, zero])?;
    let none = vec![Size::ZERO; axes];
    let window =
        Window { before: none.clone(), after: none, dilations: vec![1; axes], ..case.window(axes) };
    let function = case.pick(&[Pooling::Max, Pooling::Mean]);
    case.builder.add(Pool { function, kernel: vec![2; axes], window, round_up: false }, &[padded])
}

/// A body is a second reader that no rule can see into.
fn branch(case: &mut Case, x: ValueId, other: ValueId) -> Grown {
    let draw = case.input(&[], 0);
    let stored = case.constant(&[5000]);
    let b = &mut case.builder;
    let (folded, is_read) = (b.unary(Unary::Abs, stored)?, [case.rng.bool(), case.rng.bool()]);
    let condition = b.binary_scalar(Binary::Less, draw, 0.0)?;
    let other = if b.ty(other) == b.ty(x) { other } else { x };
    let results = b.branch(condition, |b, truth| {
        let folded = b.capture(folded, 1);
        let mut value = b.capture(if truth { x } else { other }, 1);
        if is_read[usize::from(truth)] {
            let first = b.narrow(folded, 0, Size::ZERO, Size::ONE)?;
            value = b.binary(Binary::Add, value, first)?;
        }
        let gate = b.unary(if truth { Unary::Sigmoid } else { Unary::Tanh }, value)?;
        Ok(vec![b.binary(Binary::Mul, value, gate)?])
    })?;
    Ok(results[0])
}

/// Too large to fold as it is built, and read both by a node that folds and by one that does not.
fn large_constant(case: &mut Case, x: ValueId) -> Grown {
    let (stored, scale) = (case.constant(&[5000]), case.input_or_constant(&[]));
    let b = &mut case.builder;
    let shared = b.unary(Unary::Abs, stored)?;
    let (folded, kept) = (b.unary(Unary::Sqrt, shared)?, b.binary(Binary::Mul, shared, scale)?);
    let sum = b.binary(Binary::Add, folded, kept)?;
    let function = if case.rng.bool() { Reduction::Mean } else { Reduction::Max };
    let reduced = b.add(Reduce { function, axes: vec![0] }, &[sum])?;
    b.binary(Binary::Add, x, reduced)
}

/// The parts of each row change places, or a near miss with another order, source or axis.
fn rotary(case: &mut Case, x: ValueId) -> Grown {
    let last = case.builder.ty(x).rank() - 1;
    let axis = case.pick(&[last, last, last, 1]);
    let width = fixed(case, x, axis)?;
    let (by, table) = (case.rng.usize(..=width), case.dims(x).split_off(axis));
    let [cos, sin] = [0; 2].map(|_| case.input_or_constant(&table));
    let (b, rng) = (&mut case.builder, &mut case.rng);
    let straight = b.binary(Binary::Mul, x, cos)?;
    let head =
        b.narrow(if rng.u8(..6) == 0 { straight } else { x }, axis, Size::ZERO, by.into())?;
    let mut parts = [b.narrow(x, axis, by.into(), (width - by).into())?, head];
    for part in parts.iter_mut() {
        *part = if rng.bool() { b.unary(Unary::Neg, *part)? } else { *part };
    }
    parts.rotate_left(usize::from(rng.u8(..6) == 0));
    let joined = b.add(Concat { axis }, &parts)?;
    let turned = b.binary(Binary::Mul, joined, sin)?;
    b.binary(Binary::Add, straight, turned)
}

/// The same nodes twice, or with other attributes or constants the second time.
fn repeated(case: &mut Case, x: ValueId, other: ValueId) -> Grown {
    let (first, second) = (case.rng.u64(..), case.rng.u64(..));
    let seeds = [first, case.pick(&[first, first, second])];
    let [a, b] = seeds.map(|seed| {
        case.rng.seed(seed);
        let grown = grow(case, x, other)?;
        let high = case.pick(&[0.25, 0.5]);
        case.builder.unary(Unary::Clip { low: -0.5, high }, grown)
    });
    case.rng.seed(second);
    let (a, b) = (a?, b?);
    if case.dims(a) == case.dims(b) { case.builder.binary(Binary::Add, a, b) } else { Ok(b) }
}

/// The condition compares an input, so that no rounding can change it.
fn masked(case: &mut Case, x: ValueId, other: ValueId) -> Grown {
    let dims = case.dims(x);
    let shape: Vec<_> = dims.iter().map(|&len| case.pick(&[1, len, len, len])).collect();
    let (noise, fill) = (case.input(&shape, 0), case.constant(&[]));
    let mut sides = [x, if case.dims(other) == dims { other } else { fill }];
    case.rng.shuffle(&mut sides);
    let condition = case.builder.binary_scalar(Binary::Less, noise, 0.0)?;
    case.builder.add(Select, &[condition, sides[0], sides[1]])
}

/// As the importer spells it, after a product that stands for a convolution.
fn instance_norm(case: &mut Case, x: ValueId) -> Grown {
    let rank = case.builder.ty(x).rank();
    let weights = [fixed(case, x, rank - 1)?, case.pick(&[3, 16, 17])];
    let (weights, center) = (case.constant(&weights), case.rng.u8(..5) > 0);
    let b = &mut case.builder;
    let wide = b.add(MatMul::default(), &[x, weights])?;
    let axes: Vec<_> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    let first = b.transpose(wide, &axes)?;
    let shape = b.ty(first).shape.clone();
    let pixels = b.sizes().product(&shape[2..]);
    let rows = b.reshape(first, vec![shape[0], shape[1], pixels])?;
    let normal = b.add(Normalize { center, epsilon: 0.5, ..Normalize::default() }, &[rows])?;
    b.reshape(normal, shape)
}

fn attention(case: &mut Case, x: ValueId) -> Grown {
    let b = &mut case.builder;
    let mut axes: Vec<_> = (0..b.ty(x).rank()).collect();
    axes[b.ty(x).rank() - 2..].reverse();
    let bounded = b.unary(Unary::Tanh, x)?;
    let keys = b.transpose(bounded, &axes)?;
    let scores = b.add(MatMul::default(), &[bounded, keys])?;
    let weights = b.add(Softmax { log: false }, &[scores])?;
    b.add(MatMul::default(), &[weights, x])
}

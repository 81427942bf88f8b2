//! The kernels that take any element type or any axes, against their references.

mod support;

use std::convert::identity;

use bayplan_cases::nodes::*;
use bayplan_graph::ops::*;
use bayplan_graph::{Size, ValueId};
use bayplan_tensor::ElementType::{self, *};
use bayplan_tensor::Tensor;
use support::{Case, Check};

const COMMON: [ElementType; 6] = [F32, F64, I32, I64, U8, I8];
const INTEGERS: [ElementType; 8] = [U8, I8, U16, I16, U32, I32, U64, I64];

fn for_seeds(count: u64, node: impl Fn(&mut Case) -> Option<ValueId>) {
    let mut checked = 0;
    for seed in 0..count {
        let mut case = Case::new(seed);
        let Some(result) = node(&mut case) else { continue };
        // The tolerance would let the last digits of a large integer pass.
        let is_integer = case.builder.ty(result).element.is_integer();
        case.builder.set_origin("the low byte".into());
        let low_byte = if is_integer { case.builder.cast(result, U8).unwrap() } else { result };
        case.check_tuned(&[result, low_byte], identity);
        checked += 1;
    }
    assert!(checked > count / 2, "only {checked} of {count} seeds made a node");
}

/// Values with many ties, and for floats sometimes NaN.
fn numbers(case: &mut Case, element: ElementType, shape: &[usize]) -> ValueId {
    let limit = case.pick(&[3.0, 100.0, 2e9]);
    if !element.is_float() {
        return values(case, element, shape, limit);
    }
    let x = sometimes_nan(case, shape);
    let x = case.builder.binary_scalar(Binary::Mul, x, limit.min(100.0)).unwrap();
    let x = case.builder.unary(Unary::Round, x).unwrap();
    let x = case.builder.binary_scalar(Binary::Mul, x, 0.25).unwrap();
    case.builder.cast(x, element).unwrap()
}

/// Indices that may count from the end.
fn indices(case: &mut Case, element: ElementType, shape: &[usize], len: usize) -> ValueId {
    values(case, element, shape, len as f64 - 0.01)
}

#[test]
fn functions_of_two() {
    use Binary::*;
    for_seeds(900, |case| {
        let rank = case.rng.usize(..4);
        let full = if case.seed % 9 == 0 { vec![2, 9000] } else { shape(case, rank) };
        let element =
            if case.seed % 4 == 0 { case.pick(&[F32, F64]) } else { case.pick(&INTEGERS) };
        let function = match element {
            F32 => case.pick(&[Mod, Rem]),
            F64 => {
                case.pick(&[Add, Div, Equal, Less, LessEqual, Max, Min, Mod, Mul, Pow, Rem, Sub])
            }
            _ if case.rng.bool() => {
                case.pick(&[Add, Div, Equal, Less, LessEqual, Max, Min, Mod, Mul])
            }
            _ => case.pick(&[BitAnd, BitOr, BitXor, Rem, ShiftLeft, ShiftRight, Sub]),
        };
        let [a, mut b] = [0; 2].map(|_| {
            let shape = broadcastable_to(case, &full);
            numbers(case, element, &shape)
        });
        if element.is_integer() && matches!(function, Div | Mod | Rem) {
            b = case.builder.binary_scalar(BitOr, b, 1_i64).unwrap();
        }
        case.builder.binary(function, a, b).ok()
    });
}

#[test]
fn functions_of_one() {
    use Unary::*;
    for_seeds(200, |case| {
        let element = if case.rng.bool() { F64 } else { case.pick(&INTEGERS) };
        let function = match element {
            F64 => case.pick(&[
                Abs,
                Ceil,
                Clip { low: -2.0, high: 0.5 },
                Floor,
                Neg,
                Reciprocal,
                Relu,
                Round,
                Sqrt,
                Tanh,
            ]),
            _ => case.pick(&[Abs, Neg, Relu, Sign]),
        };
        let shape = shape(case, 2);
        let x = numbers(case, element, &shape);
        case.builder.unary(function, x).ok()
    });
}

/// Lengths on both sides of each threshold of the reductions and the sorts.
fn ragged_shape(case: &mut Case) -> Vec<usize> {
    let mut shape: Vec<_> = (0..case.rng.usize(..4)).map(|_| case.pick(&[1, 2, 3, 7])).collect();
    shape.insert(case.rng.usize(..=shape.len()), case.pick(&[1, 9, 17, 70, 300, 1100]));
    shape
}

#[test]
fn reductions() {
    use Reduction::*;
    for_seeds(500, |case| {
        let (shape, element) =
            (ragged_shape(case), case.pick(&[Bool, F32, F32, F64, I32, I64, U8, I8]));
        let function = match element {
            Bool => case.pick(&[Max, Min]),
            I64 => case.pick(&[Max, Min, Product, Sum]),
            _ => case.pick(&[Max, Mean, Min, Product, Sum]),
        };
        let axes = (0..shape.len()).filter(|_| case.rng.bool()).collect();
        let x = match function {
            Product => values(case, element, &shape, 2.5),
            _ => numbers(case, element, &shape),
        };
        case.builder.add(Reduce { function, axes }, &[x]).ok()
    });
}

#[test]
fn running_totals() {
    for_seeds(200, |case| {
        let (shape, element) = (ragged_shape(case), case.pick(&COMMON));
        let (function, axis) =
            (case.pick(&[Accumulation::Sum, Accumulation::Product]), case.rng.usize(..shape.len()));
        let scan = CumSum { function, axis, exclusive: case.rng.bool(), reverse: case.rng.bool() };
        let x = values(case, element, &shape, 2.5);
        case.builder.add(scan, &[x]).ok()
    });
}

#[test]
fn sorts_and_extremes() {
    for_seeds(400, |case| {
        let (element, len) = (case.pick(&COMMON), case.pick(&[1, 5, 33, 200, 3000]));
        let shape = [case.pick(&[1, 4]), len, 1];
        let (x, [up, last]) = (numbers(case, element, &shape), [0; 2].map(|_| case.rng.bool()));
        match case.pick(&[0, 1, 3, 32, 33, 100, len]).min(len) {
            0 => case
                .builder
                .add(ArgExtreme { axis: case.rng.usize(..2), least: up, last }, &[x])
                .ok(),
            wanted => case.builder.add(ArgSort { len: wanted.into(), descending: !up }, &[x]).ok(),
        }
    });
}

#[test]
fn pads() {
    use PadMode::*;
    for_seeds(400, |case| {
        let shape: Vec<_> = (0..case.rng.usize(1..=4)).map(|_| case.pick(&[5, 6, 13])).collect();
        let [before, after] = [0; 2].map(|_| {
            shape.iter().map(|_| Size::Fixed(case.pick(&[-2, 0, 0, 0, 1, 3, 14]))).collect()
        });
        let (mode, element) =
            (case.pick(&[Constant, Edge, Reflect, Wrap]), case.pick(&[U8, I16, F32, I64]));
        let operands = [numbers(case, element, &shape), numbers(case, element, &[])];
        case.builder.add(Pad { mode, before, after }, &operands).ok()
    });
}

#[test]
fn scatters_and_positions() {
    use Update::*;
    for_seeds(400, |case| {
        let shape: Vec<_> = (0..case.rng.usize(1..=3)).map(|_| case.pick(&[1, 4, 19])).collect();
        let (axis, element, index) =
            (case.rng.usize(..shape.len()), case.pick(&COMMON), case.pick(&[I32, I64]));
        let (lengths, mut picked) =
            (Vec::from_iter(shape.iter().map(|&len| len.into())), shape.clone());
        picked[axis] = case.pick(&[0, 1, 30]);
        match case.rng.u8(..5) {
            0 => {
                let x = numbers(case, element, &shape);
                case.builder.add(NonZero, &[x]).ok()
            }
            1 => {
                let x = indices(case, index, &picked, shape[axis]);
                case.builder.add(RavelAlong { axis, shape: lengths }, &[x]).ok()
            }
            2 => {
                let x = indices(case, index, &[3, 5, shape.len()], *shape.iter().min()?);
                case.builder
                    .add(Ravel { batch_axes: case.rng.usize(..2), lengths, from_end: true }, &[x])
                    .ok()
            }
            _ => {
                let [data, updates] = [&shape, &picked].map(|it| values(case, element, it, 3.0));
                let (at, update) = (
                    indices(case, I64, &[picked[axis]], shape[axis]),
                    case.pick(&[Replace, Add, Mul, Max, Min]),
                );
                case.builder.add(Scatter { axis, update }, &[data, at, updates]).ok()
            }
        }
    });
}

#[test]
fn long_scatters_with_runs_of_neighbours() {
    for_seeds(12, |case| {
        let (shape, count) = (case.pick(&[[14, 5000, 1], [2, 5000, 7]]), 3000);
        let mut next = 0;
        let at = Vec::from_iter((0..count).map(|_| {
            next = if case.rng.u8(..60) == 0 {
                case.rng.i64(-5000..4000)
            } else {
                (next + 1).min(4999)
            };
            next
        }));
        let at = case.builder.constant(Tensor::new(&[count], &at).unwrap());
        let (element, update) =
            (case.pick(&[F32, I64]), case.pick(&[Update::Replace, Update::Add, Update::Max]));
        let [data, updates] =
            [shape, [shape[0], count, shape[2]]].map(|it| values(case, element, &it, 3.0));
        case.builder.add(Scatter { axis: 1, update }, &[data, at, updates]).ok()
    });
}

#[test]
fn short_runs_of_every_length() {
    for_seeds(400, |case| {
        let (element, len) = (case.pick(&[U8, U8, I16, F32, I64]), 2 + case.seed as usize % 135);
        let shape = [case.pick(&[1, 3, 40]), case.pick(&[1, 2, 90]), case.pick(&[1, 2]), len];
        let (x, mut lengths) =
            (values(case, element, &shape, 100.0), shape.map(Size::from).to_vec());
        if case.rng.bool() {
            lengths[2] = (if shape[2] == 1 { case.pick(&[2, 19]) } else { 2 }).into();
            return case.builder.add(Expand { shape: lengths }, &[x]).ok();
        }
        let mut slice = Slice::whole(&lengths);
        (slice.starts[1], slice.steps[1]) = ((shape[1] - 1).into(), -1);
        (slice.starts[3], slice.shape[3]) = (1.into(), (len - 1).into());
        case.builder.add(slice, &[x]).ok()
    });
}

#[test]
fn samples() {
    use Border::*;
    use Interpolation::*;
    for_seeds(200, |case| {
        let axes = case.rng.usize(1..=3);
        let mut shape: Vec<_> = (0..=axes).map(|_| case.pick(&[1, 2, 6])).collect();
        shape.push(case.pick(&[1, 3, 19]));
        let images = sometimes_nan(case, &shape);
        let points = numbers(case, F32, &[shape[0], 40, axes]);
        let (interpolation, border) =
            (case.pick(&[Nearest, Linear, Cubic]), case.pick(&[Zeros, Edge, Reflect, Mirror]));
        case.builder.add(Sample { interpolation, border }, &[images, points]).ok()
    });
}

#[test]
fn transposes_with_squares_of_every_width() {
    for_seeds(200, |case| {
        let shape = [0; 3].map(|_| case.pick(&[1, 2, 3, 4, 7, 16, 37, 70]));
        let element = case.pick(&[U8, I16, F32, I64]);
        let (x, axes) = (numbers(case, element, &shape), case.permutation(3));
        case.builder.add(Transpose { axes }, &[x]).ok()
    });
}

#[test]
fn windows_over_few_channels() {
    for_seeds(400, |case| {
        let (axes, channels) = (case.rng.usize(1..=2), case.pick(&[1, 2, 3, 4, 7]));
        let mut image = vec![case.pick(&[1, 2]), 5, case.pick(&[30, 150]), channels];
        image.drain(1..3 - axes);
        let (kernel, window): (Vec<_>, _) =
            ((0..axes).map(|_| case.pick(&[1, 3, 5])).collect(), case.window(axes));
        if case.rng.bool() {
            let (function, element) = case.pick(&[
                (Pooling::Max, F32),
                (Pooling::Max, U8),
                (Pooling::Max, I8),
                (Pooling::Mean, F32),
            ]);
            let x = numbers(case, element, &image);
            return case
                .builder
                .add(Pool { function, kernel, window, round_up: case.rng.bool() }, &[x])
                .ok();
        }
        let filters = [&[channels * case.pick(&[1, 1, 2, 3]), 1], &kernel[..]].concat();
        let factors = [sometimes_nan(case, &image), case.input_or_constant(&filters)];
        with_epilogue(case, factors, |epilogue| {
            Conv { window: window.clone(), groups: channels, epilogue }.into()
        })
    });
}

#[test]
fn pools_of_planes() {
    for_seeds(300, |case| {
        let axes = case.rng.usize(1..=3);
        let image = [&[3], &[4, 7, case.rng.usize(4..70)][3 - axes..], &[1]].concat();
        let (kernel, window) =
            ((0..axes).map(|_| case.rng.usize(1..=4)).collect(), case.window(axes));
        let function = case.pick(&[Pooling::Max, Pooling::Mean, Pooling::MeanWithPadding]);
        let (x, round_up) = (sometimes_nan(case, &image), case.rng.bool());
        case.builder.add(Pool { function, kernel, window, round_up }, &[x]).ok()
    });
}

#[test]
fn positions_of_maxima() {
    for_seeds(150, |case| {
        let axes = case.rng.usize(1..=3);
        let image = [&[2], &[4, 6, 9][3 - axes..], &[case.pick(&[1, 70])]].concat();
        let (kernel, window) =
            ((0..axes).map(|_| case.pick(&[1, 2, 3])).collect(), case.window(axes));
        let (x, round_up) = (numbers(case, F32, &image), case.rng.bool());
        case.builder
            .add(ArgPool(Pool { function: Pooling::Max, kernel, window, round_up }), &[x])
            .ok()
    });
}

#[test]
fn softmax_and_norms_of_doubles() {
    for_seeds(60, |case| {
        let (width, [center, scale, bias]) =
            (case.pick(&[1, 5, 300]), [0; 3].map(|_| case.rng.bool()));
        let mut operands = vec![numbers(case, F64, &[40, width])];
        if case.rng.bool() {
            return case.builder.add(Softmax { log: center }, &operands).ok();
        }
        operands.extend(
            [scale, bias].into_iter().filter(|&it| it).map(|_| numbers(case, F64, &[width])),
        );
        case.builder.add(Normalize { center, epsilon: 1e-3, scale, bias }, &operands).ok()
    });
}

#[test]
fn batches_of_tiny_products() {
    for_seeds(80, |case| {
        let [rows, depth, columns] = [0; 3].map(|_| case.rng.usize(1..=5));
        let (count, is_turned) = (case.pick(&[2, 7, 900]), case.rng.bool());
        let (rhs, rhs_axes) = match is_turned {
            true => ([count, columns, depth], vec![0, 2, 1]),
            false => ([count, depth, columns], Vec::new()),
        };
        let lhs = [case.pick(&[1, count]), rows, depth];
        let factors = [sometimes_nan(case, &lhs), case.input(&rhs, 0)];
        with_epilogue(case, factors, |epilogue| {
            MatMul { epilogue, rhs_axes: rhs_axes.clone(), ..MatMul::default() }.into()
        })
    });
}

#[test]
fn products_of_integers() {
    for_seeds(60, |case| {
        let (element, [rows, depth, columns]) =
            (case.pick(&[I32, U32, I64]), [0; 3].map(|_| case.pick(&[1, 7, 70])));
        let factors = [[2, rows, depth], [1, depth, columns]].map(|it| numbers(case, element, &it));
        case.builder.add(MatMul::default(), &factors).ok()
    });
}

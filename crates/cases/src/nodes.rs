//! Single nodes at ragged sizes. Each gives `None` where the drawn sizes make no valid node.

use bayplan_graph::ops::*;
use bayplan_graph::{Op, Size, ValueId};
use bayplan_tensor::shape::permute;
use bayplan_tensor::{ElementType, Tensor};

use crate::Case;

pub const UNARY: [Unary; 24] = [
    Unary::Clip { low: -0.5, high: 0.25 },
    Unary::Gelu,
    Unary::GeluTanh,
    Unary::HardSwish,
    Unary::LeakyRelu { slope: 0.1 },
    Unary::Relu,
    Unary::Sigmoid,
    Unary::Silu,
    Unary::Tanh,
    Unary::Abs,
    Unary::Erf,
    Unary::Exp,
    Unary::Neg,
    Unary::Reciprocal,
    Unary::Sqrt,
    Unary::Ceil,
    Unary::Cos,
    Unary::Expm1,
    Unary::Floor,
    Unary::Log,
    Unary::Log1p,
    Unary::Sign,
    Unary::Sin,
    Unary::Softplus,
];

pub fn in_arena(case: &mut Case, value: ValueId) -> ValueId {
    case.builder.add(Expand::default(), &[value]).unwrap()
}

pub fn operand(case: &mut Case, shape: &[usize]) -> ValueId {
    let input = case.input(shape, 0);
    if case.rng.bool() { input } else { in_arena(case, input) }
}

/// One axis in some is long enough to be shared among threads.
pub fn shape(case: &mut Case, rank: usize) -> Vec<usize> {
    let mut shape: Vec<_> = (0..rank).map(|_| case.pick(&[1, 2, 3, 5, 8])).collect();
    if let Some(len) = case.rng.choice(&mut shape) {
        *len = case.pick(&[0, 1, 4, 15, 16, 17, 33, 70, 1030, 2500]);
    }
    shape
}

pub fn broadcastable_to(case: &mut Case, shape: &[usize]) -> Vec<usize> {
    let dropped = if case.rng.bool() { 0 } else { case.rng.usize(..=shape.len()) };
    shape[dropped..].iter().map(|&len| if case.rng.u8(..4) == 0 { 1 } else { len }).collect()
}

/// In a third of the cases, about one element in twenty is NaN.
pub fn sometimes_nan(case: &mut Case, shape: &[usize]) -> ValueId {
    let x = operand(case, shape);
    if case.rng.u8(..3) > 0 {
        return x;
    }
    let shifted = case.builder.binary_scalar(Binary::Add, x, 0.9).unwrap();
    case.builder.unary(Unary::Sqrt, shifted).unwrap()
}

/// Values from `-limit` to `limit` that are only known at run time. A `bool` is as often false as
/// true.
pub fn values(case: &mut Case, element: ElementType, shape: &[usize], limit: f64) -> ValueId {
    let x = case.input(shape, 0);
    let x = match element {
        ElementType::Bool => case.builder.binary_scalar(Binary::Less, x, 0.0),
        _ => case.builder.binary_scalar(Binary::Mul, x, limit),
    };
    case.builder.cast(x.unwrap(), element).unwrap()
}

/// Adds the product that `make` gives for a random epilogue.
pub fn with_epilogue(
    case: &mut Case,
    factors: [ValueId; 2],
    make: impl Fn(Epilogue) -> Op,
) -> Option<ValueId> {
    let plain = case.builder.add(make(Epilogue::default()), &factors).ok()?;
    let (shape, element) = (case.dims(plain), case.builder.ty(plain).element);
    let epilogue = Epilogue {
        scale: case.pick(&[1.0, 0.5]),
        bias: case.rng.bool(),
        residual: case.rng.bool(),
        then: case.rng.bool().then(|| case.pick(&UNARY[..9])),
    };
    let mut operands = factors.to_vec();
    if epilogue.bias {
        operands.push(case.input_or_constant(&shape[shape.len() - 1..]));
    }
    if epilogue.residual {
        let shape = if case.rng.u8(..4) == 0 { broadcastable_to(case, &shape) } else { shape };
        operands.push(operand(case, &shape));
    }
    for operand in &mut operands {
        *operand = case.builder.cast(*operand, element).unwrap();
    }
    Some(case.builder.add(make(epilogue), &operands).unwrap())
}

pub fn matrix_product(case: &mut Case, element: ElementType) -> Option<ValueId> {
    let rows = case.pick(&[1, 2, 3, 4, 5, 6, 7, 11, 13, 16, 150]);
    let depth = case.pick(&[0, 1, 3, 4, 9, 32, 385, 800]);
    let columns = case.pick(&[1, 3, 4, 8, 9, 16, 17, 24, 50, 64, 150]);
    let batch = case.pick(&[&[][..], &[1], &[3], &[2, 2]]);
    let [lhs, rhs] = [[rows, depth], [depth, columns]]
        .map(|matrix| [&broadcastable_to(case, batch), &matrix[..]].concat());

    let mut op = MatMul::default();
    if element == ElementType::F64 && case.rng.bool() {
        op.lhs_axes = case.permutation(lhs.len());
    } else if case.rng.bool() {
        op.lhs_axes = [case.permutation(lhs.len() - 1), vec![lhs.len() - 1]].concat();
    }
    if case.rng.bool() {
        op.rhs_axes = case.permutation(rhs.len());
    }
    let stored = |shape: Vec<usize>, axes: &[usize]| {
        if axes.is_empty() { shape } else { permute(&shape, &Transpose::inverse(axes)).to_vec() }
    };
    let factors = [
        operand(case, &stored(lhs, &op.lhs_axes)),
        case.input_or_constant(&stored(rhs, &op.rhs_axes)),
    ]
    .map(|factor| case.builder.cast(factor, element).unwrap());
    with_epilogue(case, factors, |epilogue| MatMul { epilogue, ..op.clone() }.into())
}

fn convolution_of(
    case: &mut Case,
    groups: usize,
    inputs: usize,
    outputs: usize,
) -> Option<ValueId> {
    let axes = case.pick(&[1, 2, 2]);
    convolution_over(case, axes, [groups, inputs, outputs])
}

fn convolution_over(case: &mut Case, axes: usize, channels: [usize; 3]) -> Option<ValueId> {
    let [groups, inputs, outputs] = channels;
    let mut image = vec![case.pick(&[1, 2])];
    image.extend((0..axes).map(|_| case.pick(&[1, 4, 7, 13])));
    image.push(groups * inputs);
    let mut filters = vec![groups * outputs, inputs];
    filters.extend((0..axes).map(|_| case.pick(&[1, 2, 3, 3, 5])));
    if inputs == 1 {
        image[axes] = case.pick(&[2, 8, 13, 37]);
        filters[axes + 1] = case.pick(&[1, 2, 3, 3, 5, 7]);
    }
    let mut window = case.window(axes);
    if case.rng.u8(..8) == 0 {
        filters[2..].fill(1);
        window = Window {
            strides: vec![1; axes],
            before: vec![Size::ZERO; axes],
            after: vec![Size::ZERO; axes],
            ..window
        };
    }
    let factors = [operand(case, &image), case.input_or_constant(&filters)];
    with_epilogue(case, factors, |epilogue| {
        Conv { window: window.clone(), groups, epilogue }.into()
    })
}

pub fn convolution(case: &mut Case) -> Option<ValueId> {
    let groups = case.pick(&[1, 1, 1, 2, 3]);
    let (inputs, outputs) =
        case.pick(&[(1, 2), (3, 8), (3, 17), (16, 5), (17, 24), (50, 3), (390, 2)]);
    convolution_of(case, groups, inputs, outputs)
}

pub fn depthwise_convolution(case: &mut Case) -> Option<ValueId> {
    let channels = case.pick(&[1, 3, 8, 13, 16, 16, 27, 32, 32, 75]);
    convolution_of(case, channels, 1, 1)
}

pub fn convolution_over_three_axes(case: &mut Case) -> Option<ValueId> {
    let channels = case.pick(&[
        [1, 1, 2],
        [1, 3, 9],
        [1, 16, 2],
        [2, 2, 3],
        [5, 1, 1],
        [16, 1, 1],
        [19, 1, 1],
    ]);
    convolution_over(case, 3, channels)
}

/// A 3x3 convolution of a size that gains by Winograd's method. A fifth of its weights are zero.
pub fn winograd_convolution(case: &mut Case) -> ValueId {
    let sizes = [[1, 21, 38], [2, 9, 30], [5, 8, 11], [3, 6, 6], [1, 6, 6], [2, 5, 10]];
    let [images, height, width] = case.pick(&sizes);
    // Small images gain only with many channels, and then by the smaller tile.
    let channels = if height < 8 { [64, 64, 80] } else { [16, 16, 32] };
    let [inputs, outputs] = [0; 2].map(|_| case.pick(&channels));
    let [before, after] =
        [0; 2].map(|_| [0; 2].map(|_| Size::from(case.pick(&[0, 1, 1, 1, 2]))).to_vec());
    let window = Window { strides: vec![1; 2], dilations: vec![1; 2], before, after };

    let free = case.pick(&[1, 1, 3]);
    let x = case.input(&[images, height, width, inputs], free);
    let weights = (0..outputs * inputs * 9)
        .map(|_| if case.rng.u8(..5) == 0 { 0.0 } else { case.rng.f32() * 2.0 - 1.0 });
    let weights = Tensor::new(&[outputs, inputs, 3, 3], &Vec::from_iter(weights)).unwrap();
    let factors = [x, case.builder.constant(weights)];
    let make = |epilogue| Conv { window: window.clone(), groups: 1, epilogue }.into();
    with_epilogue(case, factors, make).unwrap()
}

pub fn pool(case: &mut Case) -> Option<ValueId> {
    let axes = case.pick(&[1, 2, 3]);
    let mut image = vec![case.pick(&[1, 3])];
    image.extend((0..axes).map(|_| case.pick(&[1, 4, 7, 20])));
    image.push(case.pick(&[1, 5, 35]));
    let pool = Pool {
        function: case.pick(&[Pooling::Max, Pooling::Mean, Pooling::MeanWithPadding]),
        kernel: (0..axes).map(|_| case.pick(&[1, 2, 3])).collect(),
        window: case.window(axes),
        round_up: case.rng.bool(),
    };
    let x = sometimes_nan(case, &image);
    case.builder.add(pool, &[x]).ok()
}

pub fn element_wise_function(case: &mut Case) -> Option<ValueId> {
    let rank = case.rng.usize(..4);
    let full = shape(case, rank);
    let [a, b, c] = [0; 3].map(|_| {
        let shape = broadcastable_to(case, &full);
        sometimes_nan(case, &shape)
    });
    let unary = case.pick(&UNARY);
    let binary = case.pick(&[
        Binary::Add,
        Binary::Div,
        Binary::Max,
        Binary::Min,
        Binary::Mul,
        Binary::Pow,
        Binary::Sub,
    ]);
    match case.rng.u8(..4) {
        0 => case.builder.unary(unary, a).ok(),
        1 => {
            let condition = case.builder.binary_scalar(Binary::Less, c, 0.5).ok()?;
            case.builder.add(Select, &[condition, a, b]).ok()
        }
        _ => case.builder.binary(binary, a, b).ok(),
    }
}

pub fn softmax_or_norm(case: &mut Case) -> Option<ValueId> {
    let shape = shape(case, 3);
    let x = sometimes_nan(case, &shape);
    if case.rng.bool() {
        let steep = case.builder.binary_scalar(Binary::Mul, x, case.rng.f64() * 200.0).ok()?;
        return case.builder.add(Softmax { log: case.rng.bool() }, &[steep]).ok();
    }
    let [center, scale, bias] = [0; 3].map(|_| case.rng.bool());
    let mut operands = vec![x];
    operands
        .extend((0..usize::from(scale) + usize::from(bias)).map(|_| operand(case, &shape[2..])));
    case.builder.add(Normalize { center, epsilon: 1e-3, scale, bias }, &operands).ok()
}

pub fn reduction(case: &mut Case) -> Option<ValueId> {
    let shape = shape(case, 4);
    let function = case.pick(&[Reduction::Max, Reduction::Mean, Reduction::Min, Reduction::Sum]);
    let axes = (0..4).filter(|_| case.rng.bool()).collect();
    let x = sometimes_nan(case, &shape);
    case.builder.add(Reduce { function, axes }, &[x]).ok()
}

pub fn strided_copy(case: &mut Case, elements: &[ElementType]) -> Option<ValueId> {
    let rank = case.rng.usize(1..=4);
    let full = shape(case, rank);
    let lengths: Vec<Size> = full.iter().map(|&len| len.into()).collect();
    let (op, from): (Op, _) = match case.rng.u8(..4) {
        0 => (Expand { shape: lengths }.into(), broadcastable_to(case, &full)),
        1 => {
            let mut slice = Slice::whole(&lengths);
            for (axis, &len) in full.iter().enumerate().filter(|(_, len)| **len > 0) {
                let (start, step) = (case.rng.usize(..len), case.pick(&[1, 1, 2, -1, -3_i64]));
                let room = if step > 0 { len - start } else { start + 1 };
                (slice.starts[axis], slice.steps[axis]) = (start.into(), step);
                slice.shape[axis] = room.div_ceil(step.unsigned_abs() as usize).into();
            }
            (slice.into(), full)
        }
        _ => (Transpose { axes: case.permutation(rank) }.into(), full),
    };
    let element = case.pick(elements);
    let x = case.input(&from, 0);
    let x = case.builder.binary_scalar(Binary::Mul, x, 100.0).ok()?;
    let x = case.builder.cast(x, element).ok()?;
    case.builder.add(op, &[x]).ok()
}

pub fn gather(case: &mut Case, elements: &[ElementType]) -> Option<ValueId> {
    let (outer, len) = (case.pick(&[1, 2, 7]), case.pick(&[1, 2, 9, 40]));
    let inner = case.pick(&[0, 1, 1, 2, 3, 4, 8, 13]);
    let picks = case.pick(&[&[][..], &[0], &[1], &[5], &[3, 7], &[2500]]);
    let element = case.pick(elements);
    let data = values(case, element, &[outer, len, inner], 100.0);
    let index_type = case.pick(&[ElementType::I32, ElementType::I64]);
    // Rounding towards zero gives every index from `-len` to `len - 1`.
    let indices = values(case, ElementType::F32, picks, len as f64 + 0.4);
    let indices = case.builder.binary_scalar(Binary::Sub, indices, 0.5).ok()?;
    let indices = case.builder.cast(indices, index_type).ok()?;
    case.builder.add(Gather { axis: 1 }, &[data, indices]).ok()
}

//! Random image networks, run in bands and whole, against the reference.

mod support;

use bayplan_graph::ops::{
    Binary, Concat, Conv, Expand, Gather, MatMul, Normalize, Pad, PadMode, Pool, Pooling, Resample,
    Slice, Unary, Window,
};
use bayplan_graph::passes::optimize;
use bayplan_graph::{Size, ValueId};
use bayplan_tensor::{ElementType, scalar};
use support::{Case, Check};

fn sizes(lengths: &[usize]) -> Vec<Size> {
    lengths.iter().map(|&len| len.into()).collect()
}

fn same_size_conv(case: &mut Case, x: ValueId, outputs: usize, groups: usize) -> Option<ValueId> {
    let (dims, taps) = (case.dims(x), case.pick(&[1, 3, 3, 5]));
    let (axes, inputs) = (dims.len() - 2, dims[dims.len() - 1] / groups);
    let (ones, pads) = (vec![1; axes], sizes(&vec![taps / 2; axes]));
    let window =
        Window { strides: ones.clone(), dilations: ones, before: pads.clone(), after: pads };
    let weights = case.constant(&[vec![outputs, inputs], vec![taps; axes]].concat());
    let y = case.builder.add(Conv { window, groups, ..Conv::default() }, &[x, weights]).ok()?;
    case.builder.binary_scalar(Binary::Mul, y, 0.125).ok()
}

fn layer(case: &mut Case, x: ValueId, earlier: &[ValueId]) -> Option<ValueId> {
    let mut dims = case.dims(x);
    let (axes, channels) = (dims.len() - 2, dims[dims.len() - 1]);
    let twin = earlier.iter().copied().find(|&other| case.dims(other) == dims)?;
    match case.rng.usize(..15) {
        0 | 1 => {
            let outputs = case.pick(&[3, 16, 16]);
            same_size_conv(case, x, outputs, 1)
        }
        2 => same_size_conv(case, x, channels, channels),
        3 => {
            let (window, taps) = (case.window(axes), vec![case.pick(&[1, 2, 3]); axes]);
            let weights = case.constant(&[vec![4, channels], taps].concat());
            case.builder.add(Conv { window, ..Conv::default() }, &[x, weights]).ok()
        }
        4 => {
            let function = case.pick(&[Pooling::Max, Pooling::Mean, Pooling::MeanWithPadding]);
            let (window, round_up) = (case.window(axes), case.rng.bool());
            let window =
                Window { before: sizes(&vec![1; axes]), after: sizes(&vec![1; axes]), ..window };
            case.builder.add(Pool { function, kernel: vec![3; axes], window, round_up }, &[x]).ok()
        }
        5 => case.builder.binary(Binary::Add, x, twin).ok(),
        6 => case.builder.add(Concat { axis: axes + 1 }, &[twin, x]).ok(),
        7 => {
            let shape: Vec<_> = dims.iter().map(|&len| case.pick(&[1, len])).collect();
            let skipped = case.rng.usize(..3);
            let gate = case.input(&shape[skipped..], 0);
            let gated = case.builder.binary(Binary::Mul, x, gate).ok()?;
            case.builder.unary(Unary::Tanh, gated).ok()
        }
        8 => {
            dims.insert(2, 1);
            let single = case.builder.reshape(x, sizes(&dims)).ok()?;
            dims[2] = 2;
            let doubled = case.builder.add(Expand { shape: sizes(&dims) }, &[single]).ok()?;
            dims[1] *= dims.remove(2);
            case.builder.reshape(doubled, sizes(&dims)).ok()
        }
        9 => {
            let (mut slice, axis) = (Slice::whole(&sizes(&dims)), case.rng.usize(..=2));
            let (start, step) = (case.rng.usize(..dims[axis].min(3)), case.rng.usize(1..=2));
            (slice.starts[axis], slice.steps[axis]) = (start.into(), step as i64);
            slice.shape[axis] = (dims[axis] - start).div_ceil(step).into();
            case.builder.add(slice, &[x]).ok()
        }
        10 => {
            let axis = case.rng.usize(1..=axes);
            let picks = (0..dims[axis]).map(|_| (case.rng.i64(0..dims[axis] as i64)).into());
            let indices = scalar::collect(ElementType::I64, &[dims[axis]], picks).ok()?;
            let indices = case.builder.constant(indices);
            case.builder.add(Gather { axis }, &[x, indices]).ok()
        }
        11 => {
            let weights = case.constant(&[channels, 5]);
            case.builder.add(MatMul::default(), &[x, weights]).ok()
        }
        12 => {
            let mode = case.pick(&[PadMode::Edge, PadMode::Reflect, PadMode::Wrap]);
            let [before, after] = [(); 2].map(|()| {
                let inner = dims[1..=axes].iter().map(|&len| case.rng.usize(..len.min(4)));
                sizes(&[vec![0], inner.collect(), vec![0]].concat())
            });
            case.builder.add(Pad { mode, before, after }, &[x]).ok()
        }
        13 => {
            let (axis, to) = (case.rng.usize(1..=axes), case.rng.usize(3..40));
            let position = |at: usize| ((at % to * dims[axis] / to + at / to) as i64).into();
            let positions = scalar::collect(ElementType::F32, &[2, to], (0..2 * to).map(position));
            let (positions, weights) =
                (case.builder.constant(positions.ok()?), case.constant(&[2, to]));
            case.builder.add(Resample { axis, is_even: true }, &[x, positions, weights]).ok()
        }
        _ => case.builder.add(Normalize { epsilon: 0.5, ..Normalize::default() }, &[x]).ok(),
    }
}

#[test]
fn bands_give_the_same_bits_as_whole_images() {
    let mut grouped = 0;
    for seed in 0..200 {
        let mut case = Case::new(seed);
        let mut shape = vec![case.pick(&[1, 1, 2]), case.pick(&[2, 16]), case.rng.usize(9..30)];
        shape.extend((0..case.pick(&[0, 1, 1])).map(|_| case.rng.usize(3..9)));
        let last: Vec<_> = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
        let planes = case.input(&shape, 0);
        let mut values = vec![case.builder.transpose(planes, &last).unwrap()];
        for _ in 0..case.rng.usize(2..9) {
            let next = layer(&mut case, values[values.len() - 1], &values);
            values.extend(
                next.filter(|&y| (1..9000).contains(&case.dims(y).iter().product::<usize>())),
            );
        }

        let first: Vec<_> = [0, shape.len() - 1].into_iter().chain(1..shape.len() - 1).collect();
        let mut outputs = vec![case.builder.transpose(values[values.len() - 1], &first).unwrap()];
        outputs.extend(case.rng.bool().then(|| case.pick(&values)));
        grouped +=
            case.check(&outputs, optimize).iter().filter(|step| step.group.is_some()).count();
    }
    assert!(grouped > 600, "only {grouped} steps ran in groups");
}

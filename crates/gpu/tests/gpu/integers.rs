//! The kernels that give integers and truths, which must equal the reference's exactly.

use bayplan_cases::Case;
use bayplan_cases::nodes::{broadcastable_to, in_arena, values};
use bayplan_graph::ops::*;
use bayplan_graph::{Op, Size, ValueId};
use bayplan_plan::report::Site;
use bayplan_tensor::ElementType::{self, *};
use bayplan_tensor::Tensor;

use crate::support::*;

fn check_exactly(mut case: Case, outputs: &[ValueId]) {
    let graph = case.finish(outputs);
    let (found, steps) = run_on_gpu(graph.clone(), &case.inputs, &settings());
    assert!(steps.iter().all(|step| step.site != Site::Host), "{graph}");
    for (position, expected) in run_on_reference(&graph, &case.inputs).iter().enumerate() {
        let [found, expected] = [&found[position], expected].map(|it| it.view().as_bytes());
        assert!(found == expected, "output {position} with seed {}:\n{graph}", case.seed);
    }
}

fn truths(case: &mut Case, shape: &[usize]) -> ValueId {
    let x = values(case, F32, shape, 1.0);
    case.builder.binary_scalar(Binary::Less, x, 0.0).unwrap()
}

/// With all bits in use, and also small ones, so that some are equal.
fn integers(case: &mut Case, element: ElementType, shape: &[usize]) -> ValueId {
    let limit = if element == I64 { 2_f64.powi(62) } else { 2_f64.powi(30) };
    if element == Bool {
        return truths(case, shape);
    }
    let [large, small] = [limit, 3.0].map(|limit| values(case, element, shape, limit));
    let (large, is_large) = (case.builder.binary(Binary::Add, large, small), truths(case, shape));
    case.builder.add(Select, &[is_large, large.unwrap(), small]).unwrap()
}

#[test]
#[ignore = "needs a GPU adapter"]
fn element_wise_functions() {
    use Binary::*;
    let all: [(ElementType, &[Binary], &[Unary]); 5] = [
        (
            I64,
            &[Add, Sub, Mul, Div, Mod, Rem, Max, Min, Less, LessEqual, Equal, BitXor],
            &[Unary::Abs, Unary::Neg, Unary::Relu, Unary::Sign],
        ),
        (I32, &[Mul, Mod, Less, BitAnd], &[]),
        (I8, &[Sub, Div], &[]),
        (U8, &[Max], &[]),
        (Bool, &[And, Or], &[Unary::Not]),
    ];
    for (seed, (element, binary, unary)) in (0..).zip(all) {
        let (mut case, shape) = (Case::new(seed), [3, 7, 67]);
        let other = broadcastable_to(&mut case, &shape);
        let [a, b] = [&shape[..], &other].map(|shape| integers(&mut case, element, shape));
        let divisors = Tensor::new(&[7, 1], &[1_i64, -1, 3, -7, 80, (1 << 31) - 1, -100_003]);
        let divisors = case.builder.constant(divisors.unwrap());
        let (builder, mut outputs) = (&mut case.builder, Vec::new());
        let divisors = builder.cast(divisors, element).unwrap();
        for &function in binary {
            let other = if matches!(function, Div | Mod | Rem) { divisors } else { b };
            outputs.push(builder.binary(function, a, other).unwrap());
        }
        outputs.extend(unary.iter().map(|&function| builder.unary(function, a).unwrap()));
        outputs.push(builder.cast(a, [I32, Bool, I64, I8, I32][seed as usize]).unwrap());
        check_exactly(case, &outputs);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn floats_become_integers_and_truths() {
    let mut all = vec![0.0, 0.5, 1.0, 1.5, 255.9, 3e9, 1e15, 1e19, 1e30, 1.7e38, f32::MAX];
    all.extend([f32::INFINITY, f32::NAN]);
    all.extend(all.clone().iter().map(|x| -x));
    let mut case = Case::new(0);
    let [x, y] = [[26, 1], [1, 26]].map(|shape| {
        let x = case.input(&shape, 0);
        *case.inputs.last_mut().unwrap() = floats(&shape, &all);
        in_arena(&mut case, x)
    });
    let casts = [I64, I32, Bool].map(|to| case.builder.cast(x, to).unwrap());
    let tests = [Binary::Less, Binary::Equal].map(|it| case.builder.binary(it, x, y).unwrap());
    check_exactly(case, &[&casts[..], &tests].concat());
}

/// With many ties, and in some cases NaN, infinities and both zeros.
fn scores(case: &mut Case, shape: &[usize]) -> ValueId {
    let (x, is_wild, spread) = (case.input(shape, 0), case.rng.bool(), case.pick(&[2, 3000]));
    let wild = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0];
    let mut score = |_| match case.rng.u8(..8) {
        0 if is_wild => case.pick(&wild),
        _ => case.rng.i16(-spread..spread).into(),
    };
    let all = Vec::from_iter((0..shape.iter().product::<usize>()).map(&mut score));
    *case.inputs.last_mut().unwrap() = floats(shape, &all);
    in_arena(case, x)
}

#[test]
#[ignore = "needs a GPU adapter"]
fn extremes() {
    for seed in seeds(60) {
        let mut case = Case::new(seed);
        let shape = [case.pick(&[1, 3]), case.pick(&[1, 2, 17, 300, 5001]), case.pick(&[1, 1, 5])];
        let search =
            ArgExtreme { axis: case.pick(&[0, 1, 1, 1]), least: seed % 2 == 0, last: seed % 4 < 2 };
        let x = scores(&mut case, &shape);
        let best = case.builder.add(search, &[x]).unwrap();
        check_exactly(case, &[best]);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_first_in_sorted_order_and_their_values() {
    let sizes = [(1, 1), (5, 5), (100, 7), (2048, 900), (2049, 1), (9001, 512), (70_001, 64)];
    for (seed, (count, len)) in (0..).zip(sizes.into_iter().flat_map(|it| [it; 2])) {
        let mut case = Case::new(seed);
        let lines = if count > 10_000 { 1 } else { 3 };
        let x = scores(&mut case, &[lines, count, 1]);
        let (b, sort) = (&mut case.builder, ArgSort { len: len.into(), descending: seed % 2 == 0 });
        let indices = b.add(sort, &[x]).unwrap();
        let ravel: Op = RavelAlong { axis: 1, shape: vec![lines.into(), count.into()] }.into();
        let operands = [b.reshape(x, vec![Size::from(lines * count)]), b.add(ravel, &[indices])];
        let best = b.add(Gather { axis: 0 }, &operands.map(Result::unwrap)).unwrap();
        check_exactly(case, &[indices, best]);
    }
}

/// The host runs these, but only a GPU's graphs have them.
#[test]
fn an_integer_formula_wraps_as_its_nodes_do() {
    let text = "graph(%a: i64[n, 1], %b: i32[5]) {
        %narrow = cast %a {to = i32}
        %product = mul %narrow, %b
        %count = sizes {element = i32, values = [n]}
        %is_less = less %count, %b
        %size = abs %product
        %picked = select %is_less, %size, %count
        %y = cast %picked {to = i64}
        return %y as y
    }";
    let graph = bayplan_graph::text::parse(text).unwrap();
    let fused = bayplan_graph::passes::fuse_integers(graph.clone());
    assert!(fused.nodes().len() <= graph.nodes().len() - 5, "{fused}");
    let a = Tensor::new(&[4, 1], &[3_i64, 1 << 31, -(1 << 40) - 7, 70_000]);
    let inputs = [a, Tensor::new(&[5], &[0_i32, 1, -1, 40_000, i32::MAX])].map(Result::unwrap);
    assert_eq!(run_on_reference(&fused, &inputs), run_on_reference(&graph, &inputs));
}

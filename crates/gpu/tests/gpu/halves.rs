//! Values that are stored as `f16` between steps, against a reference that rounds after each node.

use bayplan_cases::{Case, evaluate};
use bayplan_gpu::Settings;
use bayplan_graph::ops::{Binary, Reduce, Unary};
use bayplan_graph::text::parse;
use bayplan_graph::{Graph, passes};
use bayplan_plan::Signature;
use bayplan_plan::backend::Backend;
use bayplan_plan::report::{Site, StepReport};
use bayplan_tensor::{ElementType, Tensor, scalar};

use crate::support::*;

fn inputs_of(shapes: &[&[usize]]) -> Vec<Tensor> {
    let narrow = |it: &Tensor| {
        let values = it.view().to_f64_vec().into_iter().map(Into::into);
        scalar::collect(ElementType::F16, it.shape(), values).unwrap()
    };
    case_with(shapes).inputs.iter().map(narrow).collect()
}

/// Allows four units in the last place of the largest result, and returns the steps.
fn check_halves(graph: Graph, inputs: &[Tensor], settings: &Settings) -> Vec<StepReport> {
    let expected = run_on_reference(&graph, inputs);
    let (found, steps) = run_on_gpu(passes::optimize(graph), inputs, settings);
    for (found, expected) in found.iter().zip(&expected) {
        let [found, expected] = [found, expected].map(|it| it.view().to_f64_vec());
        let allowed = expected.iter().fold(0.0, |peak, it| it.abs().max(peak)) / 256.0;
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= allowed;
        assert!(allowed.is_finite() && found.iter().zip(&expected).all(is_close), "{steps:#?}");
    }
    steps
}

/// The kernels of the GPU's steps that store `f32`.
fn wide_steps(steps: &[StepReport]) -> Vec<&str> {
    let wide = steps.iter().filter(|it| it.site == Site::Target && it.result.starts_with("f32"));
    wide.map(|it| it.kernel.split([' ', ',']).next().unwrap()).collect()
}

fn one_tile() -> Settings {
    let mut settings = settings();
    settings.tiles.drain(..settings.tiles.len() - 1);
    settings
}

const LAYER: &str = "graph(%x: f16[n, t, 12], %w: f16[12, 12], %odd: f16[12, 7]) {
    %a = normalize %x {center = true, epsilon = 0.001}
    %b = matmul %a, %w
    %k = transpose %a {axes = [0, 2, 1]}
    %c = attention %b, %k, %x {scale = 0.25}
    %d = concat %c, %x {axis = 2}
    %e = softmax %d
    %f = slice %e {starts = [0, 0, 5], steps = [1, 1, 1], shape = [n, t, 12]}
    %g = matmul %f, %odd
    %h = tanh %c
    %y = reduce %g {axes = [2]}
    return %y, %h
}";

#[test]
#[ignore = "needs a GPU adapter"]
fn rows_products_and_attention() {
    let (graph, mut in_parts) = (parse(LAYER).unwrap(), one_tile());
    in_parts.abilities.binding_bytes = 8 << 10;
    let cut = Settings { depth_parts: vec![2], ..one_tile() };
    for (batch, tokens, settings) in [(3, 67, &cut), (1, 3, &cut), (41, 9, &in_parts)] {
        let inputs = inputs_of(&[&[batch, tokens, 12], &[12, 12], &[12, 7]]);
        let steps = check_halves(graph.clone(), &inputs, settings);
        // The small weights, and what has no whole words for each thread.
        assert_eq!(wide_steps(&steps), ["cast", "cast", "matmul", "reduce"], "{steps:#?}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn images_take_half_the_arena() {
    let window = "strides = [1, 1], dilations = [1, 1], before = [1, 0], after = [1, 1]";
    let text = format!(
        "graph(%x: f16[n, h, w, 3], %filters: f16[8, 3, 2, 2]) {{
            %zero = const f16[] [0]
            %a = exp %x
            %b = pad %a, %zero {{before = [0, 1, 0, 0], after = [0, 1, 2, 0]}}
            %c = conv %b, %filters {{groups = 1, {window}}}
            %d = pool %c {{kernel = [2, 3], {window}}}
            %y = mul %d, %d
            return %y
        }}"
    );
    let (graph, inputs) = (parse(&text).unwrap(), inputs_of(&[&[1, 31, 27, 3], &[8, 3, 2, 2]]));
    let mut of_a_card = one_tile();
    of_a_card.abilities.is_software = false;
    assert_eq!(wide_steps(&check_halves(graph.clone(), &inputs, &of_a_card)), ["cast"]);

    let graph = passes::optimize(graph);
    let [narrow, wide] = [true, false].map(|half_values| {
        let backend = compile(graph.clone(), &Settings { half_values, ..one_tile() });
        backend.plan(&evaluate(&Signature::of(&graph), &inputs)).unwrap().unwrap().arena_bytes
    });
    assert!(narrow * 100 <= wide * 55, "{narrow} and {wide}");
}

/// The squares are beyond `f16`. They are inside one operator, or the model has them in `f32`.
#[test]
#[ignore = "needs a GPU adapter"]
fn what_the_model_does_not_hold_as_halves_keeps_its_range() {
    for is_one_operator in [true, false] {
        let mut case = Case::new(0);
        let x = case.input(&[5, 1000], 1);
        let builder = &mut case.builder;
        let x = builder.binary_scalar(Binary::Mul, x, 1000.0).unwrap();
        let mut x = builder.cast(x, ElementType::F16).unwrap();
        builder.set_origin("squares".into());
        if !is_one_operator {
            x = builder.cast(x, ElementType::F32).unwrap();
        }
        let squares = builder.binary(Binary::Mul, x, x).unwrap();
        if !is_one_operator {
            builder.set_origin("length".into());
        }
        let sums = builder.add(Reduce { axes: vec![1], ..Reduce::default() }, &[squares]).unwrap();
        let lengths = builder.unary(Unary::Sqrt, sums).unwrap();
        let graph = passes::leave_unoptimized(case.finish(&[lengths]));
        check_halves(graph, &case.inputs, &settings());
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_host_reads_its_operands_wide() {
    let text = "graph(%x: f16[n, 6]) { %a = softmax %x %y = atan %a return %y }";
    let steps = check_halves(parse(text).unwrap(), &inputs_of(&[&[5, 6]]), &settings());
    assert_eq!(wide_steps(&steps), ["softmax"]);
}

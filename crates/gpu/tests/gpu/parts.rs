//! Tensors that are larger than a binding, against the reference. The limit is lowered, and bindings
//! end there, so a shader that went past its part would read zeros or lose what it writes.

use std::convert::identity;

use bayplan_cases::Case;
use bayplan_cases::encoded::{FORMATS, matrix_in_blocks};
use bayplan_cases::nodes::values;
use bayplan_gpu::Settings;
use bayplan_graph::ops::{Conv, Epilogue, Gather, MatMul, Resample};
use bayplan_graph::text::parse;
use bayplan_graph::{Constant, Encoded, passes};
use bayplan_plan::backend::Backend;
use bayplan_plan::report::Site;
use bayplan_tensor::{ElementType, scalar};

use crate::support::*;

fn with_limit(binding_bytes: usize) -> Settings {
    let mut settings = settings();
    settings.abilities.binding_bytes = binding_bytes;
    settings.tiles.drain(..settings.tiles.len() - 1);
    settings
}

/// The GPU must have `count` steps, and take each in parts.
fn check_in_parts(text: &str, shapes: &[&[usize]], settings: &Settings, count: u64) {
    let steps = check(&case_with(shapes), parse(text).unwrap(), passes::fuse_formulas, settings);
    let counts = ["", "bound in"].map(|name| count_on_gpu(&steps, name));
    assert_eq!(counts, [count; 2], "{text}\n{steps:#?}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn rows_and_elements() {
    let text = "graph(%x: f32[n, 7, 38], %scale: f32[38]) {
        %swapped = transpose %x {axes = [0, 2, 1]}
        %backwards = slice %swapped {starts = [0, 37, 0], steps = [1, -1, 1], shape = [n, 38, 7]}
        %a = tanh %backwards
        %turned = rotate %x {by = 19}
        %scaled = mul %turned, %scale
        %sum = add %scaled, %x
        %normal = normalize %sum {center = true, epsilon = 0.001}
        %weights = softmax %normal
        %joined = concat %weights, %x {axis = 1}
        %narrow = cast %x {to = f16}
        %is_less = less %sum, %scale
        %best = arg_extreme %sum {axis = 1}
        return %a, %joined, %narrow, %is_less, %best
    }";
    let mut settings = with_limit(10 << 10);
    for (batch, is_software) in [(45, true), (43, false)] {
        settings.abilities.is_software = is_software;
        check_in_parts(text, &[&[batch, 7, 38], &[38]], &settings, 8);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn reductions_pads_and_gathers() {
    for (node, more) in [
        ("reduce %x {function = mean, axes = [1]}", ""),
        ("reduce %x {axes = [2]}", ""),
        ("reduce %x {function = max, axes = [1, 2]}", ""),
        ("pad %x, %zero {before = [2, 1, 0], after = [1, -2, 3]}", "%zero = const f32[] [0.5]"),
        (
            "pad %x, %zero {mode = reflect, before = [3, 0, 1], after = [4, 2, 0]}",
            "%zero = const f32[] [0]",
        ),
        (
            "pad %x, %zero {mode = wrap, before = [0, 5, 1], after = [0, 2, 0]}",
            "%zero = const f32[] [0]",
        ),
        ("gather %x, %picks {axis = 1}", "%picks = const i64[3] [69, 0, -2]"),
        (
            "resample %x, %places, %shares {axis = 1}",
            "%places = const f32[2, 2] [0, 68, 1, 69] %shares = const f32[2, 2] [1, 2, 3, 4]",
        ),
    ] {
        let text = format!("graph(%x: f32[n, 70, 3]) {{ {more} %y = {node} return %y }}");
        check_in_parts(&text, &[&[211, 70, 3]], &with_limit(64 << 10), 1);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn products() {
    let text =
        "graph(%x: f32[n, 131, 9], %w: f32[9, 11], %r: f32[m, 131, 11], %k: f32[p, 9, 150]) {
        %y = matmul %x, %w, %r {residual = true}
        %narrow = slice %x {starts = [0, 1, 0], steps = [1, 1, 1], shape = [n, 5, 9]}
        %z = matmul %narrow, %k
        return %y, %z
    }";
    let shapes: [&[_]; 4] = [&[13, 131, 9], &[9, 11], &[13, 131, 11], &[13, 9, 150]];
    check_in_parts(text, &shapes, &with_limit(16 << 10), 2);

    // The depth is cut too, and the second dispatch reads a residual that is spread out.
    let text = "graph(%x: f32[n, 70], %w: f32[70, 3], %wide: f32[m, 90]) {
        %r = slice %wide {starts = [0, 2], steps = [1, 1], shape = [m, 3]}
        %y = matmul %x, %w, %r {residual = true}
        return %y
    }";
    let settings = Settings { depth_parts: vec![2], ..with_limit(64 << 10) };
    check_in_parts(text, &[&[701, 70], &[70, 3], &[701, 90]], &settings, 1);
}

/// One large image is taken in bands, and a batch in runs of images.
#[test]
#[ignore = "needs a GPU adapter"]
fn windows() {
    for (seed, image) in (0..).zip([[1, 301, 9], [43, 7, 9], [3, 101, 8]].repeat(2)) {
        let mut case = Case::new(seed);
        let x = case.input(&[&image[..], &[6]].concat(), 3);
        let results =
            [(1, [5, 6, 3, 2]), (2, [6, 3, 2, 3]), (6, [6, 1, 3, 3])].map(|(groups, shape)| {
                let (window, weights) = (case.window(2), case.constant(&shape));
                case.builder.add(Conv { window, groups, ..Conv::default() }, &[x, weights]).unwrap()
            });
        let graph = case.finish(&results);
        let steps = check(&case, graph, identity, &with_limit(48 << 10));
        assert_eq!(count_on_gpu(&steps, "bound in"), 3);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn one_image_is_resized_in_bands() {
    let (mut case, (from, to)) = (Case::new(0), (301, 640));
    let place = |at: usize| (at % to * from / to + at / to).min(from - 1) as f32;
    let places = floats(&[2, to], &Vec::from_iter((0..2 * to).map(place)));
    let operands =
        [case.input(&[1, from, 13], 1), case.builder.constant(places), case.constant(&[2, to])];
    let result = case.builder.add(Resample { axis: 1, is_even: true }, &operands).unwrap();
    let graph = case.finish(&[result]);
    assert_eq!(count_on_gpu(&check(&case, graph, identity, &with_limit(8 << 10)), "bound in"), 1);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn attention() {
    let text = "graph(%q: f32[n, 2, t, 6], %kv: f32[m, 35, 2, 6], %mask: f32[p, 1, s, 35]) {
        %k = transpose %kv {axes = [0, 2, 3, 1]}
        %v = transpose %kv {axes = [0, 2, 1, 3]}
        %y = attention %q, %k, %v, %mask {steps = [[add, [[], []]]], tokens_first = true}
        return %y
    }";
    for [batch, tokens] in [[11, 70], [37, 2]] {
        let shapes: [&[_]; 3] =
            [&[batch, 2, tokens, 6], &[batch, 35, 2, 6], &[batch, 1, tokens, 35]];
        let limit = if tokens > 2 { 16 << 10 } else { 48 << 10 };
        check_in_parts(text, &shapes, &with_limit(limit), 1);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn fixed_lengths_stay_on_the_gpu_where_parts_are_possible() {
    let text = "graph(%x: f32[3, 40, 50]) {
        %a = relu %x
        %b = softmax %a
        %far = transpose %b {axes = [2, 1, 0]}
        return %far
    }";
    let (case, settings) = (case_with(&[&[3, 40, 50]]), with_limit(4 << 10));
    let steps = check(&case, parse(text).unwrap(), identity, &settings);
    let on_host = steps.iter().filter(|step| step.site == Site::Host);
    assert_eq!(Vec::from_iter(on_host.map(|step| &*step.origin)), ["%far"]);
    assert_eq!(count_on_gpu(&steps, "bound in"), 2);
}

/// A table that is a product's weights too, as a decoder's embeddings are.
#[test]
#[ignore = "needs a GPU adapter"]
fn the_host_takes_over_where_waiting_values_would_fill_the_arena() {
    let text = "graph(%x: f32[40, 100]) {
        %a = softmax %x
        %b = softmax %a
        %c = softmax %b
        %d = softmax %c
        %e = softmax %d
        %f = softmax %e
        %g = add %f, %e
        %h = add %g, %d
        %i = add %h, %c
        %j = add %i, %b
        %k = add %j, %a
        return %k
    }";
    let mut settings = with_limit(10 << 10);
    for (buffer_bytes, fits) in [(1_000_000, true), (100_000, false)] {
        settings.abilities.buffer_bytes = buffer_bytes;
        let steps = check(&case_with(&[&[40, 100]]), parse(text).unwrap(), identity, &settings);
        assert_eq!(count_on_gpu(&steps, "") == 11, fits, "{steps:#?}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn weights_are_cut_into_panels_and_stored_once() {
    let (depth, words) = (37, 1003);
    let epilogue = Epilogue { bias: true, ..Epilogue::default() };
    let product = MatMul { rhs_axes: vec![1, 0], epilogue, ..MatMul::default() };
    let four_bits = FORMATS.iter().position(|it| it.bits() == 4).unwrap() as u64;
    for (element, rows) in [(ElementType::F32, 1), (ElementType::F16, 13), (ElementType::U8, 3)] {
        let mut case = Case::new(four_bits);
        let [table, weights] = match element {
            ElementType::U8 => [matrix_in_blocks(&mut case, [depth, words], 0, 16); 2],
            ElementType::F32 => [case.constant(&[words, depth]); 2],
            _ => {
                let values = (0..words * depth).map(|at| (at as f64).sin().into());
                let table = scalar::collect(element, &[words, depth], values);
                let table = Constant::from(table.unwrap());
                let weights = Encoded::of(table.clone()).unwrap();
                [case.builder.constant(table), case.builder.constant(weights)]
            }
        };
        let ids = values(&mut case, ElementType::I64, &[rows], words as f64);
        let picked = case.builder.add(Gather { axis: 0 }, &[table, ids]).unwrap();
        let operands = [
            case.builder.cast(picked, ElementType::F32).unwrap(),
            weights,
            case.constant(&[words]),
        ];
        let scores = case.builder.add(product.clone(), &operands).unwrap();
        let (graph, settings) = (case.finish(&[picked, scores]), with_limit(16 << 10));
        let steps = check(&case, graph.clone(), identity, &settings);
        assert_eq!(count_on_gpu(&steps, "panels"), 2, "{steps:#?}");
        assert!(
            compile(graph, &settings).constants_bytes() < words * depth * element.bits() / 5 + 8192
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_convolutions_filters_are_cut_into_panels() {
    let mut case = Case::new(0);
    let operands = [case.input(&[1, 5, 4, 9], 0), case.constant(&[70, 9, 3, 3])];
    let conv = Conv { window: case.window(2), groups: 1, ..Conv::default() };
    let result = case.builder.add(conv, &operands).unwrap();
    let (graph, settings) =
        (case.finish(&[result]), Settings { depth_parts: vec![2], ..with_limit(8 << 10) });
    assert_eq!(count_on_gpu(&check(&case, graph, identity, &settings), "conv in 3 panels"), 1);
}

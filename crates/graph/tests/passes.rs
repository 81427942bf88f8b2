//! Each pass as text in, text out. That rewrites keep the meaning is tested by running them, in the
//! `cpu` crate.

use bayplan_graph::ops::{MatMul, Unary};
use bayplan_graph::passes::{self, Pass};
use bayplan_graph::text::parse;
use bayplan_graph::{Builder, Encoded, InputAxis, Op, verify};
use bayplan_tensor::{ElementType, Tensor};
use expect_test::{Expect, expect};

fn check(pass: Pass, text: &str, expected: Expect) {
    let graph = pass(parse(text).unwrap());
    assert_eq!(verify(&graph), Ok(()));
    expected.assert_eq(&graph.to_string());
}

/// The operators that are left after all passes.
fn operators(text: &str) -> Vec<&'static str> {
    let graph = passes::optimize(parse(text).unwrap());
    graph.nodes().filter_map(|(value, _)| Some(graph.producer(value)?.0.name())).collect()
}

#[test]
fn arithmetic_on_shapes_becomes_sizes() {
    check(
        passes::remove_dead_code,
        "graph(%x: f32[b, s]) {
          %shape = sizes {shape = [2], values = [b, s]}
          %order = const i64[2] [1, 0]
          %swapped = gather %shape, %order
          %product = mul %shape, %swapped
          %minus_one = const i64[] [-1]
          %is_inferred = equal %product, %minus_one
          %y = select %is_inferred, %order, %product
          return %y
        }",
        expect![[r#"
            graph(%x: f32[b, s]) {
              %0: i64[2] = sizes {shape = [2], values = [b * s, b * s]}
              return %0 as y
            }"#]],
    );
}

#[test]
fn large_constants_fold_unless_they_would_grow() {
    let with_rows = |rows: usize| {
        operators(&format!(
            "graph() {{ %one = const f32[] [1]  %y = expand %one {{shape = [{rows}, 100]}}  return %y }}"
        ))
    };
    assert_eq!(with_rows(100), [""; 0]);
    assert_eq!(with_rows(100_000), ["expand"]);
}

#[test]
fn a_heavy_product_of_constants_is_left_to_the_kernels() {
    let with_side = |side: usize| {
        operators(&format!(
            "graph() {{
              %one = const f32[] [1]
              %m = expand %one {{shape = [{side}, {side}]}}
              %y = matmul %m, %m
              return %y
            }}"
        ))
    };
    assert_eq!(with_side(100), [""; 0]);
    assert_eq!(with_side(500), ["matmul"]);
}

#[test]
fn a_matrix_is_not_transposed_to_meet_one_column() {
    let with_columns = |columns: usize| {
        operators(&format!(
            "graph(%x: f32[30, n], %v: f32[30, {columns}]) {{
              %turned = transpose %x {{axes = [1, 0]}}
              %y = matmul %turned, %v
              return %y
            }}"
        ))
    };
    assert_eq!(with_columns(1), ["reshape", "matmul", "reshape"]);
    assert_eq!(with_columns(2), ["transpose", "matmul"]);
}

#[test]
fn bias_residual_and_activation_join_the_product() {
    check(
        passes::fuse_epilogues,
        "graph(%x: f32[n, 8], %w: f32[8, 8], %b: f32[8]) {
          %p = matmul %x, %w
          %q = add %b, %p
          %r = add %q, %x
          %y = relu %r
          return %y
        }",
        expect![[r#"
            graph(%x: f32[n, 8], %w: f32[8, 8], %b: f32[8]) {
              %0: f32[n, 8] = matmul %x, %w, %b, %x {bias = true, residual = true, then = relu}
              return %0 as y
            }"#]],
    );
}

#[test]
fn a_product_is_left_alone_if_it_is_read_again_widened_or_finished() {
    let after_product = |rest: &str| {
        operators(&format!(
            "graph(%x: f32[1, 8], %w: f32[8, 8], %wide: f32[n, 8]) {{ %p = matmul %x, %w {rest} }}"
        ))
    };
    assert_eq!(after_product("%y = relu %p  return %y"), ["matmul"]);
    assert_eq!(after_product("%y = relu %p  return %y, %p"), ["matmul", "relu"]);
    assert_eq!(after_product("%y = add %p, %p  return %y"), ["matmul", "add"]);
    assert_eq!(after_product("%y = add %p, %wide  return %y"), ["matmul", "add"]);
    assert_eq!(after_product("%q = relu %p  %y = add %q, %x  return %y"), ["matmul", "add"]);
}

#[test]
fn a_batch_norm_folds_into_the_weights_and_transposes_cancel() {
    check(
        passes::optimize,
        "graph(%x: f32[n, 1, 5]) {
          %w = const f32[2, 1, 2] [1, 2, 3, 4]
          %scale = const f32[2, 1] [10, 100]
          %shift = const f32[2, 1] [0.5, 0.25]
          %a = transpose %x {axes = [0, 2, 1]}
          %b = conv %a, %w {strides = [1], dilations = [1], before = [0], after = [0]}
          %c = transpose %b {axes = [0, 2, 1]}
          %d = mul %c, %scale
          %e = add %d, %shift
          %f = relu %e
          %y = transpose %f {axes = [0, 2, 1]}
          return %y
        }",
        expect![[r#"
            graph(%x: f32[n, 1, 5]) {
              %0: f32[n, 5, 1] = reshape %x {shape = [n, 5, 1]}
              %1 = const f32[2, 1, 2] [10.0, 20.0, 300.0, 400.0]
              %2 = const f32[2] [0.5, 0.25]
              %3: f32[n, 4, 2] = conv %0, %1, %2 {strides = [1], dilations = [1], before = [0], after = [0], bias = true, then = relu}
              return %3 as y
            }"#]],
    );
}

#[test]
fn attention_scores_are_one_product() {
    check(
        passes::optimize,
        "graph(%q: f32[s, 2, 4], %k: f32[t, 2, 4]) {
          %two = const f32[] [2]
          %a = transpose %q {axes = [1, 0, 2]}
          %b = transpose %k {axes = [1, 2, 0]}
          %c = div %a, %two
          %d = matmul %c, %b
          %y = mul %two, %d
          %z = div %y, %two
          return %z
        }",
        expect![[r#"
            graph(%q: f32[s, 2, 4], %k: f32[t, 2, 4]) {
              %0: f32[2, s, t] = matmul %q, %k {lhs_axes = [1, 0, 2], rhs_axes = [1, 2, 0], scale = 0.5}
              return %0 as z
            }"#]],
    );
}

#[test]
fn a_spelled_out_layer_norm_is_found_only_on_the_last_axis() {
    let over = |axis: usize| {
        operators(&format!(
            "graph(%x: f32[4, 4], %gain: f32[4], %bias: f32[1, 4]) {{
              %two = const f32[] [2]
              %epsilon = const f32[] [1e-5]
              %mean = reduce %x {{function = mean, axes = [{axis}]}}
              %centered = sub %x, %mean
              %squares = pow %centered, %two
              %variance = reduce %squares {{function = mean, axes = [1]}}
              %padded = add %variance, %epsilon
              %deviation = sqrt %padded
              %normal = div %centered, %deviation
              %scaled = mul %gain, %normal
              %y = add %scaled, %bias
              return %y
            }}"
        ))
    };
    assert_eq!(over(1), ["reshape", "normalize"]);
    assert_eq!(over(0), ["reduce", "sub", "reshape", "normalize"]);
}

#[test]
fn gelu_is_found_in_every_grouping_but_not_with_other_constants() {
    let spelled = |root: &str, products: &str| {
        operators(&format!(
            "graph(%x: f32[n, 4], %w: f32[4, 4]) {{
              %root = const f32[] [{root}]  %one = const f32[] [1]  %half = const f32[] [0.5]
              %a = div %x, %root  %b = erf %a  %gate = add %one, %b
              {products}
              %z = matmul %y, %w
              return %z
            }}"
        ))
    };
    for products in [
        "%p = mul %x, %gate  %y = mul %p, %half",
        "%p = mul %half, %x  %y = mul %gate, %p",
        "%p = mul %gate, %half  %y = mul %x, %p",
    ] {
        assert_eq!(spelled("1.4142135", products), ["gelu", "matmul"]);
        assert!(!spelled("1.41", products).contains(&"gelu"));
    }
}

#[test]
fn adding_zero_is_kept_because_it_changes_negative_zero() {
    let with = |node: &str| operators(&format!("graph(%x: f32[n]) {{ {node} return %y }}"));
    assert_eq!(with("%c = const f32[] [0]  %y = add %x, %c"), ["add"]);
    assert_eq!(with("%c = const f32[] [1]  %y = mul %x, %c"), [""; 0]);
    assert_eq!(with("%c = const f32[1, 1] [1]  %y = mul %x, %c"), ["mul"]);
}

#[test]
fn half_floats_are_rounded_only_at_outputs_casts_and_decisions() {
    check(
        passes::widen_half_floats,
        "graph(%x: f16[n]) {
          %a = exp %x
          %b = reshape %a {shape = [n, 1]}
          %c = cast %b {to = bf16}
          %d = log %c
          %e = floor %d
          %y = add %d, %e
          return %y
        }",
        expect![[r#"
            graph(%x: f16[n]) {
              %0: f32[n] = cast %x
              %1: f32[n] = exp %0
              %2: f32[n, 1] = reshape %1 {shape = [n, 1]}
              %3: f16[n, 1] = cast %2 {to = f16}
              %4: bf16[n, 1] = cast %3 {to = bf16}
              %5: f32[n, 1] = cast %4
              %6: f32[n, 1] = log %5
              %7: bf16[n, 1] = cast %6 {to = bf16}
              %8: f32[n, 1] = cast %7
              %9: f32[n, 1] = floor %8
              %10: f32[n, 1] = add %6, %9
              %11: bf16[n, 1] = cast %10 {to = bf16}
              return %11 as y
            }"#]],
    );
}

#[test]
fn rounding_that_a_model_can_depend_on_is_not_folded_away() {
    let around_product = |nodes: &str| {
        operators(&format!(
            "graph(%x: f32[n, 1]) {{ %w = const f32[1, 2] [1, 1]  {nodes}  return %y }}"
        ))
    };
    let divided_by = |divisor: &str| {
        around_product(&format!("%c = const {divisor}  %p = matmul %x, %w  %y = div %p, %c"))
    };
    assert_eq!(divided_by("f32[] [8]"), ["matmul"]);
    assert_eq!(divided_by("f32[] [41]"), ["matmul", "div"]);
    assert_eq!(divided_by("f32[2] [41, 41]"), ["matmul", "div"]);
    assert_eq!(
        around_product("%c = const f32[] [41]  %q = div %x, %c  %y = matmul %q, %w"),
        ["div", "matmul"]
    );
    assert_eq!(
        around_product(
            "%c = const f32[2] [12582912, 12582912]  %p = matmul %x, %w  %q = add %p, %c  %y = sub %q, %c"
        ),
        ["matmul", "sub"]
    );
}

#[test]
fn a_rotary_embedding_is_one_pass_and_layers_share_their_table() {
    let layer = |x: &str| {
        format!(
            "%{x}c = mul %{x}, %cos
            %{x}1 = slice %{x} {{starts = [0, 0, 0], steps = [1, 1, 1], shape = [5, 3, 2]}}
            %{x}2 = slice %{x} {{starts = [0, 0, 2], steps = [1, 1, 1], shape = [5, 3, 2]}}
            %{x}n = neg %{x}2
            %{x}r = concat %{x}n, %{x}1 {{axis = 2}}
            %{x}s = mul %{x}r, %sin
            %{x}t = add %{x}c, %{x}s
            %{x}y = transpose %{x}t {{axes = [1, 0, 2]}}"
        )
    };
    let inputs = "%q: f32[5, 3, 4], %k: f32[5, 3, 4], %cos: f32[5, 1, 4], %sin: f32[5, 1, 4]";
    check(
        passes::optimize,
        &format!("graph({inputs}) {{ {} {} return %qy, %ky }}", layer("q"), layer("k")),
        expect![[r#"
            graph(%q: f32[5, 3, 4], %k: f32[5, 3, 4], %cos: f32[5, 1, 4], %sin: f32[5, 1, 4]) {
              %0 = const f32[4] [-1.0, -1.0, 1.0, 1.0]
              %1: f32[5, 1, 4] = mul %sin, %0
              %2: f32[3, 5, 4] = formula %q, %cos, %1 {terms = [[mul, 0, 1], [rotate, 0, 2], [mul, 4, 2], [add, 3, 5]], axes = [1, 0, 2]}
              %3: f32[3, 5, 4] = formula %k, %cos, %1 {terms = [[mul, 0, 1], [rotate, 0, 2], [mul, 4, 2], [add, 3, 5]], axes = [1, 0, 2]}
              return %2 as qy, %3 as ky
            }"#]],
    );
}

#[test]
fn element_wise_nodes_join_unless_they_are_broadcast_or_needed_outside() {
    check(
        passes::fuse_formulas,
        "graph(%x: f32[n, 8], %gate: f32[1, 8]) {
          %zero = const f32[] [0]
          %g = sigmoid %gate
          %a = mul %x, %g
          %b = clip %a {low = 0, high = 6}
          %is_low = less %a, %zero
          %c = select %is_low, %x, %b
          %d = exp %c
          return %c, %d
        }",
        expect![[r#"
            graph(%x: f32[n, 8], %gate: f32[1, 8]) {
              %0 = const f32[] [0.0]
              %1: f32[1, 8] = sigmoid %gate
              %2: f32[n, 8] = formula %x, %1, %0 {terms = [[mul, 0, 1], [clip, 3, 0.0, 6.0], [less, 3, 2], [select, 5, 0, 4]]}
              %3: f32[n, 8] = exp %2
              return %2 as c, %3 as d
            }"#]],
    );
}

#[test]
fn a_formula_does_not_keep_two_values_alive_for_one() {
    let with_first = |first: &str| {
        operators(&format!(
            "graph(%x: f32[4, 8], %y: f32[4, 8]) {{
              %a = softmax %x  %b = softmax %y  %c = {first}  %d = normalize %x  %e = mul %c, %d
              return %e
            }}"
        ))
    };
    assert_eq!(with_first("sub %a, %b"), ["softmax", "softmax", "sub", "normalize", "mul"]);
    assert_eq!(with_first("sub %a, %y"), ["softmax", "normalize", "formula"]);
}

#[test]
fn repeats_are_shared_unless_they_are_random_or_large_and_cheap() {
    let count = |name: &str, repeated: &str| {
        let between: String = (0..20).map(|at| format!(" %v{} = softmax %v{at}", at + 1)).collect();
        let text = format!(
            "graph(%x: f64[n, 8], %row: f64[8]) {{
              %a = {repeated}  %v0 = add %x, %a {between}  %b = {repeated}  %y = add %v20, %b
              return %y
            }}"
        );
        passes::share_repeats(parse(&text).unwrap()).to_string().matches(name).count()
    };
    assert_eq!(count("exp", "exp %x"), 1);
    assert_eq!(count("const", "const f64[] [2]"), 1);
    assert_eq!(count("neg", "neg %x"), 2);
    assert_eq!(count("expand", "expand %row {shape = [n, 8]}"), 2);
    assert_eq!(count("random", "random {shape = [8]}"), 2);
}

#[test]
fn sharing_leaves_each_product_its_activation() {
    let text = "graph(%x: f32[n, 8], %w: f32[8, 8]) {
      %a = matmul %x, %w  %b = relu %a  %c = matmul %x, %w  %d = tanh %c  return %b, %d
    }";
    assert_eq!(operators(text), ["matmul", "matmul"]);
}

#[test]
fn an_instance_norm_between_convolutions_needs_no_transpose() {
    let text = "graph(%x: f32[n, h, w, 16]) {
      %a = transpose %x {axes = [0, 3, 1, 2]}
      %b = reshape %a {shape = [n, 16, h * w]}
      %c = normalize %b {center = true}
      %d = reshape %c {shape = [n, 16, h, w]}
      %y = transpose %d {axes = [0, 2, 3, 1]}
      return %y
    }";
    assert!(!operators(text).contains(&"transpose"));
}

#[test]
fn a_decoders_products_of_one_input_become_one() {
    check(
        passes::join_products,
        "graph(%x: f32[t, 2], %past: f32[p, 1]) {
          %a = const f32[2, 1] [1, 2]
          %b = const f32[2, 2] [3, 4, 5, 6]
          %key = matmul %x, %a
          %gate = matmul %x, %b {then = relu}
          %scaled = matmul %x, %b {scale = 2}
          %cache = update_cache %past, %key {len = p + t, is_carried = true}
          return %cache, %gate, %scaled
        }",
        expect![[r#"
            graph(%x: f32[t, 2], %past: f32[p, 1]) {
              %0 = const f32[2, 2] [3.0, 4.0, 5.0, 6.0]
              %1 = const f32[2, 3] [1.0, 3.0, 4.0, 2.0, 5.0, 6.0]
              %2: f32[t, 3] = matmul %x, %1
              %3: f32[t, 1] = slice %2 {starts = [0, 0], steps = [1, 1], shape = [t, 1]}
              %4: f32[t, 2] = slice %2 {starts = [0, 1], steps = [1, 1], shape = [t, 2]}
              %5: f32[t, 2] = relu %4
              %6: f32[t, 2] = matmul %x, %0 {scale = 2.0}
              %7: f32[p + t, 1] = update_cache %past, %3 {len = p + t, is_carried = true}
              return %7 as cache, %5 as gate, %6 as scaled
            }"#]],
    );
}

#[test]
fn the_cut_to_the_last_token_moves_up_to_what_mixes_tokens() {
    check(
        |graph| passes::keep_last_token(graph, 0, 1).unwrap(),
        "graph(%x: f32[b, t, 2], %w: f32[2, 9], %shift: f32[1, 1, 2]) {
          %mixed = reduce %x {function = sum, axes = [1]}
          %shared = add %x, %mixed
          %moved = add %shared, %shift
          %normal = softmax %moved
          %scores = matmul %normal, %w
          return %scores, %shared
        }",
        expect![[r#"
            graph(%x: f32[b, t, 2], %w: f32[2, 9], %shift: f32[1, 1, 2]) {
              %0: f32[b, 1, 2] = reduce %x {axes = [1]}
              %1: f32[b, t, 2] = add %x, %0
              %2: f32[b, 1, 2] = slice %1 {starts = [0, t + -1, 0], steps = [1, 1, 1], shape = [b, 1, 2]}
              %3: f32[b, 1, 2] = add %2, %shift
              %4: f32[b, 1, 2] = softmax %3
              %5: f32[b, 1, 9] = matmul %4, %w
              return %5 as scores, %1 as shared
            }"#]],
    );
}

#[test]
fn indices_are_checked_once_and_the_arithmetic_before_them_is_one_node() {
    check(
        |graph| passes::fuse_integers(passes::join_checks(graph)),
        "graph(%lasts: i32[b, 1], %a: f32[p], %c: f32[q]) {
          %wide = cast %lasts {to = i64}
          %tokens = sizes {values = [p]}
          %starts = sub %wide, %tokens
          %first = ravel %starts {lengths = [p]}
          %second = ravel %starts {lengths = [q]}
          %third = ravel %starts {lengths = [q], from_end = true}
          return %first, %second, %third
        }",
        expect![[r#"
            graph(%lasts: i32[b, 1], %a: f32[p], %c: f32[q]) {
              size $0 = min(p, q)
              %0: i64[b, 1] = integer_formula %lasts {terms = [[cast, 0, i64], [sizes, i64, [], [p]], [sub, 1, 2]]}
              %1: i64[b] = ravel %0 {lengths = [$0]}
              %2: i64[b] = ravel %0 {lengths = [q], from_end = true}
              return %1 as first, %1 as second, %2 as third
            }"#]],
    );
}

#[test]
fn layers_that_cut_one_mask_to_their_own_keys_share_its_limit_and_its_row() {
    let layer = |name: &str, keys: &str| {
        format!(
            "%{name}_open = slice %mask {{starts = [0, 0], steps = [1, 1], shape = [t, {keys}]}}
             %{name}_mask = select %{name}_open, %zero, %closed
             %{name}_keys = transpose %{name} {{axes = [1, 0]}}
             %{name}_mixed = attention %x, %{name}_keys, %{name}, %{name}_mask {{steps = [[add, [[], []]]]}}"
        )
    };
    let text = format!(
        "graph(%x: f32[t, 4], %padding: f32[1, all], %a: f32[p, 4], %b: f32[q, 4]) {{
          size $0 = min(all, p)
          size $1 = min(all, q)
          %rows = iota {{len = t}}
          %column = reshape %rows {{shape = [t, 1]}}
          %keys = iota {{len = all}}
          %is_seen = less_equal %keys, %column
          %zero = const f32[1] [0]
          %closed = const f32[1] [-1e30]
          %is_token = less %zero, %padding
          %mask = and %is_seen, %is_token
          {}
          {}
          return %a_mixed, %b_mixed
        }}",
        layer("a", "$0"),
        layer("b", "$1")
    );
    let graph = passes::optimize(parse(&text).unwrap());
    let limits = graph.outputs().iter().map(|(_, value)| {
        let Some((Op::Attention(attention), operands)) = graph.producer(*value) else {
            panic!("{graph}")
        };
        &operands[attention.limit_positions()]
    });
    let [first, second] = Vec::from_iter(limits)[..] else { panic!("{graph}") };
    assert!(first.len() == 1 && first == second, "{graph}");
    let slices = graph.nodes().filter_map(|(value, _)| match graph.producer(value)? {
        (Op::Slice(_), &[row]) if graph.ty(row).element.is_float() => Some(row),
        _ => None,
    });
    assert!(matches!(Vec::from_iter(slices)[..], [a, b] if a == b), "{graph}");
}

#[test]
fn a_half_models_own_cast_rounds_and_a_quantised_products_does_not() {
    for is_one_operator in [true, false] {
        let mut builder = Builder::default();
        let x = builder.input("x", ElementType::F32, &[1, 4].map(InputAxis::Fixed)).unwrap();
        let codes = Encoded::of(Tensor::zeros(ElementType::I8, &[4, 4]).unwrap().into());
        let weights = builder.constant(codes.unwrap());
        let product = builder.add(MatMul::default(), &[x, weights]).unwrap();
        if !is_one_operator {
            builder.set_origin("a cast".into());
        }
        let narrow = builder.cast(product, ElementType::F16).unwrap();
        let y = builder.unary(Unary::Relu, narrow).unwrap();
        let graph = passes::optimize(builder.finish(vec![("y".into(), y)]));
        let names = graph.nodes().filter_map(|(value, _)| Some(graph.producer(value)?.0.name()));
        let apart = ["matmul", "cast", "cast", "relu", "cast"];
        assert_eq!(Vec::from_iter(names), if is_one_operator { &apart[..2] } else { &apart });
    }
}

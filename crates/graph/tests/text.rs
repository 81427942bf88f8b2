//! The text form, and the drawing.

use bayplan_graph::text::{parse, to_dot};
use bayplan_graph::{Builder, Graph, InputAxis};
use bayplan_tensor::ElementType;

const AWKWARD_NAME: &str = "a \"b\"\\N\n&lt;";

fn awkward_graph() -> Graph {
    let mut builder = Builder::default();
    let axes = ["7 up", "7 up", "inf"].map(|name| InputAxis::Free(Some(name.to_owned())));
    let x = builder.input(AWKWARD_NAME, ElementType::F32, &axes).unwrap();
    let number = builder.input("0", ElementType::F32, &[]).unwrap();
    let sum = builder.binary(bayplan_graph::ops::Binary::Add, x, number).unwrap();
    builder.finish(vec![("1".to_owned(), sum), (AWKWARD_NAME.to_owned(), number)])
}

#[test]
fn printed_text_parses_back_to_itself() {
    let text = "\
graph(%x: f32[batch, 4]) {
  size $0 = floor_div(batch + 1, 2)
  %0 = const f32[4, 1] [0.5, -1.0, inf, NaN]
  %1: f32[batch, 1] = matmul %x, %0 {then = clip, low = -inf, high = 6.0}
  %2: f32[$0, 1] = slice %1 {starts = [0, 0], steps = [2, 1], shape = [$0, 1]}
  %3: i64[2] = sizes {shape = [2], values = [-1 * $0 + 3 * batch * batch + -2, 5]}
  return %2 as y, %3 as z
}";
    assert_eq!(parse(text).unwrap().to_string(), text);
}

#[test]
fn bodies_and_sizes_from_data_parse_back() {
    let text = "\
graph(%count: i64[], %go: bool[], %x: f32[batch]) {
  %0: i64[3] = control %count, %go, %x {carried = 1}
    body[batch = batch] graph(%in0: i64[], %in1: bool[], %in2: f32[len]) {
      %0: f32[2 * len] = concat %in2, %in2
      %1: f64[batch] = random {shape = [batch]}
      return %in1 as out0, %0 as out1, %1 as out2
    }
  %1: i64[0] = read_sizes %0 {low = 0, symbols = [a, b, c]}
  size $0 = min(batch, a)
  %2: f32[a] = result_of %0 {shape = [a]}
  %3: i64[$0] = iota {len = $0}
  return %2 as y, %3 as z
}";
    assert_eq!(parse(text).unwrap().to_string(), text);
}

#[test]
fn any_name_survives_the_round_trip() {
    let graph = awkward_graph();
    let parsed = parse(&graph.to_string()).unwrap();
    assert_eq!((parsed.inputs(), parsed.outputs()), (graph.inputs(), graph.outputs()));
}

#[test]
fn names_stay_text_in_a_drawing() {
    assert!(to_dot(&awkward_graph()).contains(r#"label="a \"b\"\\N &amp;lt;""#));
}

#[test]
fn a_fault_is_located() {
    for (body, expected) in [
        ("%y = frob %x", "line 2: unknown operator `frob`"),
        ("%y = relu %z", "line 2: `%z` is not defined"),
        ("%y = softmax %x {axis = 0}", "line 2: `softmax` has no attribute `axis` of that kind"),
        ("%y: f32[3] = relu %x", "line 2: `%y` has type f32[2]"),
        (
            "%r = reshape %x {shape = [1, 2, 1, 1]}  %y = pool %r {kernel = [65536, 65536], \
             strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0]}",
            "line 2: the kernel [65536, 65536] is over the limit of 16777216 taps",
        ),
        (
            "%y = slice %x {starts = [1], steps = [-2], shape = [2]}",
            "line 2: elements 1 to -1 of axis 0 are not all in f32[2]",
        ),
        ("%y = not %x", "line 2: not is not defined for f32[2]"),
    ] {
        let text = format!("graph(%x: f32[2]) {{\n{body}\nreturn %y }}");
        assert_eq!(parse(&text).unwrap_err().0, expected);
    }
}

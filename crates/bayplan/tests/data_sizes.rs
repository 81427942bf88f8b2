//! Outputs whose shapes depend on data, indices out of range, and random numbers, as callers see
//! them.

mod support;

use bayplan::{ErrorKind, Options, Target, Tensor, TensorViewMut};
use support::*;

fn targets() -> [Options; 2] {
    [Target::Cpu, Target::Reference].map(|target| Options::new().target(target))
}

#[test]
fn a_late_output_is_returned_or_must_fit_the_memory_that_is_lent() {
    let model = Onnx::new().input("x", F32, "n").node("at NonZero x").node("y Neg x");
    for options in targets() {
        let function = model.clone().output("at").output("y").compile(&options).unwrap();
        let late: Vec<_> = function.outputs().iter().map(|info| info.depends_on_data()).collect();
        assert_eq!(late, [true, false]);
        assert_eq!(function.output_shape("y", [("x", [3])]).unwrap(), [3]);
        let error = function.output_shape("at", [("x", [3])]).unwrap_err();
        assert!(error.to_string().contains("depends on data"), "{error}");

        let mut context = function.context();
        for (values, expected) in
            [([0_f32, 2.0, 3.0], &[1_i64, 2][..]), ([0.0; 3], &[]), ([1.0; 3], &[0, 1, 2])]
        {
            let x = Tensor::new(&[3], &values).unwrap();
            let outputs = function.run(&mut context, [("x", x.view())]).unwrap();
            assert_eq!(outputs["at"], Tensor::new(&[1, expected.len()], expected).unwrap());

            let mut pair = [9_i64; 2];
            let lent = [("at", TensorViewMut::new(&[1, 2], &mut pair).unwrap())];
            match function.run_into(&mut context, [("x", x.view())], lent) {
                Ok(_) => assert_eq!(pair, expected),
                Err(error) => assert!(expected.len() != 2 && error.to_string().contains("[1, 2]")),
            }
        }
    }
}

#[test]
fn a_plan_says_when_shapes_cannot_tell_it_all() {
    let model = Onnx::new().input("x", F32, "n").node("at NonZero x").output("at");
    let plan = model.compile(&Options::new()).unwrap().plan([("x", [5])]).unwrap();
    assert!(!plan.is_complete);
    let whole = attention_model().compile(&Options::new()).unwrap();
    assert!(whole.plan([("ids", &[1, 2][..]), ("mask", &[1, 1, 2])]).unwrap().is_complete);
}

#[test]
fn an_index_or_size_out_of_range_fails_the_run_and_not_the_context() {
    for (node, index_shape, good, bad) in [
        ("y Gather x i", &[1][..], 2, &[3, -4, i64::MAX, i64::MIN][..]),
        ("y GatherElements x i", &[1], -3, &[3, -4, i64::MIN]),
        ("y GatherND x i", &[1, 1], 0, &[3, -4, i64::MAX]),
        ("y ScatterElements x i one", &[1], 1, &[3, -4, i64::MIN]),
        ("y ScatterND x i one", &[1, 1], 1, &[3, -4, i64::MAX]),
        ("y TopK x i", &[1], 3, &[4, -1, i64::MAX]),
        ("y Reshape x i", &[1], -1, &[2, -2, i64::MAX, i64::MIN]),
        ("y Expand x i", &[1], 1, &[2, -1, i64::MAX]),
        ("y ReduceSum x i", &[1], -1, &[1, -2, i64::MAX, i64::MIN]),
        ("y Unsqueeze x i", &[1], 1, &[2, -3]),
        ("y Tile x i", &[1], 2, &[-1, i64::MAX, 1 << 50]),
    ] {
        let declared = if index_shape.len() == 1 { "1" } else { "1 1" };
        let model = Onnx::new().input("x", F32, "3").input("i", I64, declared).weight("one", &[1]);
        for options in targets() {
            let function = model.clone().node(node).output("y").compile(&options).unwrap();
            let mut context = function.context();
            let mut run = |index| {
                let inputs = [random_tensor(0, &[3]), Tensor::new(index_shape, &[index]).unwrap()];
                function.run(&mut context, named(&function, &inputs))
            };
            for &index in bad {
                let error = run(index).expect_err(node);
                assert!(error.to_string().contains("`y`"), "{node} of {index}: {error}");
                assert_eq!(error.kind(), ErrorKind::Argument, "{node} of {index}");
                run(good).expect(node);
            }
        }
    }
}

#[test]
fn each_run_and_iteration_draws_anew_and_a_seed_starts_over() {
    let body = Onnx::new().input("i", I64, "").input("on", BOOL, "");
    let body = body.node("r RandomUniform").ints("shape", &[1]).output("on").output("r");
    let model = Onnx::new().input("count", I64, "").node("y Loop count _").subgraph("body", body);
    let function = model.output("y").compile(&Options::new()).unwrap();
    let (mut context, count) = (function.context(), number(2));
    let mut draws = |seed: Option<u64>| {
        seed.into_iter().for_each(|seed| context.seed(seed));
        let outputs = function.run(&mut context, [("count", count.view())]).unwrap();
        outputs["y"].as_slice::<f32>().unwrap().to_vec()
    };
    let (first, second, again) = (draws(Some(7)), draws(None), draws(Some(7)));
    assert_eq!(first, again);
    assert!(first[0] != first[1] && !second.iter().any(|draw| first.contains(draw)));
}

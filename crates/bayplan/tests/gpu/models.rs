//! Models on a GPU, as callers see them.

use std::sync::LazyLock;

use bayplan::gpu::{Adapter, Gpu, Input};
use bayplan::{ErrorKind, Function, Options, Outputs, Site, Strategy, Target, Tensor, Trace};

use crate::support::*;

static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::new().unwrap());

pub fn on_gpu() -> Options {
    Options::new().target(Target::Gpu(GPU.clone()))
}

fn run(function: &Function, inputs: &[Tensor]) -> Outputs {
    function.run(&mut function.context(), named(function, inputs)).unwrap()
}

pub fn on_reference(model: &Onnx, inputs: &[Tensor]) -> Outputs {
    run(&model.compile(&Options::new().target(Target::Reference)).unwrap(), inputs)
}

pub fn assert_all_close(found: &Outputs, expected: &Outputs) {
    assert_eq!(found.len(), expected.len());
    expected.iter().for_each(|(name, expected)| assert_close(&found[name], expected));
}

/// `y` is `x` times a matrix, so it can be the next `x`.
fn product() -> Onnx {
    Onnx::new().input("x", F32, "n 8").weight("w", &[8, 8]).node("y MatMul x w").output("y")
}

#[test]
#[ignore = "needs a GPU adapter"]
fn threads_share_a_function_and_change_shapes() {
    let function = attention_model().compile(&on_gpu()).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let function = &function;
            scope.spawn(move || {
                let mut context = function.context();
                // Each shape comes often enough in a row to be encoded ahead, and later comes back.
                for (seed, tokens) in (100 * thread..).zip([3, 3, 3, 3, 9, 3, 3, 0, 9, 9, 1]) {
                    let inputs = attention_inputs(seed, 2, tokens);
                    let found = function.run(&mut context, named(function, &inputs)).unwrap();
                    assert_all_close(&found, &on_reference(&attention_model(), &inputs));
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn outputs_stay_on_the_device_and_feed_the_next_run() {
    let (function, mut expected) =
        (product().compile(&on_gpu()).unwrap(), vec![random_tensor(0, &[3, 8])]);
    let (mut context, mut found) =
        (function.context(), vec![GPU.upload(expected[0].view()).unwrap()]);
    for step in 0..4 {
        found
            .push(function.run_resident(&mut context, [("x", &found[step])]).unwrap()["y"].clone());
        expected.push(on_reference(&product(), &expected[step..])["y"].clone());
    }
    found
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_close(&found.download().unwrap(), expected));
    assert_close(
        &function.run(&mut context, [("x", expected[0].view())]).unwrap()["y"],
        &expected[1],
    );
}

#[test]
#[ignore = "needs a GPU adapter"]
fn inputs_on_either_side_reach_the_steps_on_either_side() {
    let model =
        (Onnx::new().input("ids", I64, "n").input("x", F32, "n 8").weight("table", &[50, 8]))
            .node("rows Gather table ids")
            .node("angles Atan x")
            .node("sum Add rows angles")
            .node("at NonZero sum")
            .node("turned Tan sum");
    let model = model.output("sum").output("at").output("turned").output("ids").output("table");
    let inputs = [Tensor::new(&[3], &[4_i64, -1, 0]).unwrap(), random_tensor(1, &[3, 8])];
    let (function, expected) = (model.compile(&on_gpu()).unwrap(), on_reference(&model, &inputs));
    let (mut context, uploaded) =
        (function.context(), inputs.each_ref().map(|it| GPU.upload(it.view()).unwrap()));
    for sides in [[true, true], [false, true], [true, false], [false, false]] {
        let input = |at: usize| {
            if sides[at] { Input::Device(&uploaded[at]) } else { inputs[at].view().into() }
        };
        let outputs =
            function.run_resident(&mut context, [("ids", input(0)), ("x", input(1))]).unwrap();
        assert_eq!(outputs.len(), 5);
        outputs
            .iter()
            .for_each(|(name, found)| assert_close(&found.download().unwrap(), &expected[name]));
        assert_all_close(
            &function.run(&mut context, named(&function, &inputs)).unwrap(),
            &expected,
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_loop_and_carried_state_work_from_the_host() {
    let (function, inputs) =
        (doubling_model().compile(&on_gpu()).unwrap(), [number(3), random_tensor(0, &[2])]);
    assert_all_close(&run(&function, &inputs), &on_reference(&doubling_model(), &inputs));

    let model = Onnx::new()
        .input("x", F32, "2")
        .input("old", F32, "2")
        .node("new Add x old")
        .node("y Neg new");
    let function = model.output("y").output("new").compile(&on_gpu().carry("new", "old")).unwrap();
    let (mut context, x) = (function.context(), Tensor::new(&[2], &[1_f32, 2.0]).unwrap());
    for step in [1_f32, 2.0, 3.0] {
        let outputs = function.run(&mut context, [("x", x.view())]).unwrap();
        assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [-step, -2.0 * step]);
    }
    let error = function.run_resident(&mut context, [("x", x.view())]).unwrap_err();
    assert!(error.to_string().contains("carries its state"), "{error}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_plan_and_the_profile_show_the_gpus_steps() {
    let function = image_model().compile(&on_gpu()).unwrap();
    let (plan, inputs) =
        (function.plan([("x", [2, 3, 10, 10])]).unwrap(), [random_tensor(0, &[2, 3, 10, 10])]);
    assert!(plan.steps.iter().all(|step| step.site != Site::Host));
    let crossing = [Site::Upload, Site::Download].map(|site| plan.copied_bytes(site));
    assert_eq!(crossing, [4 * 2 * 3 * 10 * 10, 4 * 2 * 16 * 4 * 4]);

    let (mut context, trace) = (function.context(), Trace::new());
    let outputs = trace.record(|| function.run(&mut context, named(&function, &inputs))).unwrap();
    assert_all_close(&outputs, &on_reference(&image_model(), &inputs));
    assert_eq!(context.memory_bytes(), plan.arena_bytes + plan.host_bytes);
    assert_eq!(trace.profile().steps.len(), plan.steps.len() - 2);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn bad_calls_are_refused_and_leave_the_context_usable() {
    let function = attention_model().compile(&on_gpu()).unwrap();
    let (mut context, [ids, mask]) = (function.context(), attention_inputs(0, 1, 2));
    let (far, elsewhere) = (
        Tensor::new(&[1, 2], &[0_i64, 1 << 32]).unwrap(),
        Gpu::new().unwrap().upload(ids.view()).unwrap(),
    );
    let floats = GPU.upload(random_tensor(0, &[1, 2]).view()).unwrap();
    for (input, cause) in [
        (Input::Host(far.view()), "index 4294967296 is out of range"),
        (Input::Device(&GPU.upload(far.view()).unwrap()), "index 4294967296 is out of range"),
        (Input::Device(&elsewhere), "input `ids` is on another device"),
        (Input::Device(&floats), "input `ids` has element type f32"),
    ] {
        let error = function
            .run_resident(&mut context, [("ids", input), ("mask", mask.view().into())])
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Argument && error.to_string().contains(cause),
            "{error}"
        );
    }
    let inputs = [ids, mask];
    let found = function.run(&mut context, named(&function, &inputs)).unwrap();
    assert_all_close(&found, &on_reference(&attention_model(), &inputs));

    let on_cpu = product().compile(&Options::new()).unwrap();
    let error = on_cpu.run_resident(&mut on_cpu.context(), [("x", &floats)]).unwrap_err();
    assert!(error.to_string().contains("not compiled for a GPU"), "{error}");
    let error = product().compile(&on_gpu().strategy(Strategy::LocalVars)).unwrap_err();
    assert!(error.to_string().contains("local-vars is not for a GPU"), "{error}");
    let error = Adapter::find("no such card").unwrap_err();
    assert!(
        error.kind() == ErrorKind::Device && error.to_string().contains(GPU.adapter().name()),
        "{error}"
    );
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_memory_limit_counts_the_device() {
    let function = product().compile(&on_gpu().memory_limit(64 << 10)).unwrap();
    let mut context = function.context();
    for (rows, fits) in [(400, true), (600, false), (300, true)] {
        let outcome = function.run(&mut context, [("x", random_tensor(0, &[rows, 8]).view())]);
        assert_eq!(
            outcome.err().map(|error| error.kind()),
            (!fits).then_some(ErrorKind::Resources)
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_tensor_past_the_binding_limit_is_bound_in_parts_goes_to_the_cpu_or_is_refused_by_name() {
    let limit = GPU.adapter().binding_limit();
    let model = |op: &str| Onnx::new().input("x", F32, "n").node(&format!("y {op} x")).output("y");
    let shapes = [("x", [limit / 4 + 1])];
    let plan = |op, options: Options| model(op).compile(&options).unwrap().plan(shapes);
    if GPU.adapter().buffer_limit() > 3 * limit {
        let steps = plan("Relu", on_gpu()).unwrap().steps;
        assert!(steps.iter().any(|step| step.kernel == "relu, bound in 2 parts"), "{steps:?}");
    }

    let message = plan("Softmax", on_gpu()).unwrap_err().to_string();
    assert!(
        message.contains("binding limit") && message.contains(&format!("({limit} bytes)")),
        "{message}"
    );
    let steps = plan("Softmax", on_gpu().input_length("x", 0, limit / 4 + 1)).unwrap().steps;
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step.site)), [Site::Host]);
}

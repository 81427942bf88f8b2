//! Runs that need another variant of their model, take values of other kinds, or are stopped.

mod support;

use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan::{ErrorKind, Model, Options, Strings, Tensor, Value};
use support::{F32, Onnx, doubling_model, named, number, random_tensor};

const STRING: i32 = 8;

fn squeezed_product() -> Onnx {
    let model = Onnx::new().input("x", F32, "n 64").weight("w", &[64, 64]);
    model.node("p MatMul x w").node("y Squeeze p").output("y")
}

#[test]
fn one_context_goes_back_and_forth_between_ranks() {
    let model = Model::from_bytes(squeezed_product().to_bytes()).unwrap();
    let function = model.compile(&Options::new()).unwrap();
    let mut context = function.context();
    for (rows, shape) in [(3, &[3, 64][..]), (1, &[64]), (2, &[2, 64]), (1, &[64])] {
        let x = random_tensor(0, &[rows, 64]);
        assert_eq!(function.run(&mut context, [("x", x.view())]).unwrap()["y"].shape(), shape);
    }
}

#[test]
fn a_variant_is_never_made_of_a_file_that_was_rewritten() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut bytes) = (folder.path().join("model.onnx"), squeezed_product().to_bytes());
    std::fs::write(&path, &bytes).unwrap();
    let function = Model::load(&path).unwrap().compile(&Options::new()).unwrap();
    bytes[1000..2000].fill(0);
    std::fs::write(&path, &bytes).unwrap();

    let run =
        |rows| function.run(&mut function.context(), [("x", random_tensor(0, &[rows, 64]).view())]);
    let error = run(1).unwrap_err().to_string();
    assert!(error.contains("model.onnx"), "{error}");
    assert_eq!(run(2).unwrap()["y"].shape(), [2, 64]);
}

#[test]
fn strings_go_in_and_out() {
    let model = Onnx::new().input("x", STRING, "n").node("y Concat x x").int("axis", 0);
    let function = model.output("y").compile(&Options::new()).unwrap();
    let words = Value::Strings(Strings::new(&[2], ["één", ""]).unwrap());
    let outputs = function.run_values(&mut function.context(), [("x", words)]).unwrap();
    let Value::Strings(found) = &outputs["y"] else { panic!("{:?}", outputs["y"]) };
    assert!(found.iter().eq(["één", "", "één", ""]));
}

#[test]
fn a_run_can_be_stopped_at_every_step_and_the_next_is_right() {
    let function = doubling_model().compile(&Options::new()).unwrap();
    let inputs = [number(3), Tensor::new(&[1], &[7_f32]).unwrap()];
    let stops = (0..).take_while(|&step| {
        let (mut context, asked) = (function.context(), AtomicUsize::new(0));
        context.stop_when(move || asked.fetch_add(1, Ordering::Relaxed) == step);
        let Err(error) = function.run(&mut context, named(&function, &inputs)) else {
            return false;
        };
        assert_eq!(error.kind(), ErrorKind::Interrupted);
        let outputs = function.run(&mut context, named(&function, &inputs)).unwrap();
        assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [7.0; 8]);
        true
    });
    assert!(stops.count() >= 3);
}

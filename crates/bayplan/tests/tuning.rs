//! Which models take tensor cores, and tuning, as callers see them. Most need a GPU adapter.

#![cfg(feature = "gpu")]

mod support;

use bayplan::gpu::{Gpu, Tuner};
use bayplan::{ErrorKind, Function, Options, Precision, Target};
use support::*;

const F16: i32 = 10;

/// The kernel of a function's last product, for 200 rows.
fn last_product(function: &Function) -> String {
    let steps = function.plan([("x", [200, 64])]).unwrap().steps;
    steps.into_iter().rfind(|step| step.flops > 0.0).unwrap().kernel
}

/// Its input and its weights are `f16`, and its product is of the type `element`.
fn product(element: i32) -> Onnx {
    let model = Onnx::new().input("x", F16, "n 64").weight("w", &[64, 200]);
    let model = model.node("narrow Cast w").int("to", F16.into());
    let model = model.node("a Cast x").int("to", element.into());
    model.node("b Cast narrow").int("to", element.into()).node("y MatMul a b").output("y")
}

#[test]
#[ignore = "needs a GPU adapter"]
fn only_half_models_and_half_precision_take_tensor_cores() {
    let gpu = Gpu::new().unwrap();
    let (options, has_cores) =
        (Options::new().target(Target::Gpu(gpu.clone())), gpu.adapter().has_tensor_cores());
    assert_eq!(gpu.check_tensor_cores().is_ok(), has_cores);
    for (element, options, may_round) in [
        (F16, options.clone(), true),
        (F32, options.clone(), false),
        (F32, options.clone().half_weights(true), false),
        (F32, options.precision(Precision::Half), true),
    ] {
        let kernel = last_product(&product(element).compile(&options).unwrap());
        assert_eq!(kernel.contains("tensor cores"), has_cores && may_round, "{kernel}");
    }

    // The importer widens this operator's operands itself.
    let model = Onnx { opset: 23, ..Onnx::new() }.input("x", F16, "n 64");
    let model =
        model.node("axes Constant").ints("value_ints", &[0, 1]).node("heads Unsqueeze x axes");
    let model = model.node("y Attention heads heads heads").output("y");
    let kernel = last_product(&model.compile(&Options::new().target(Target::Gpu(gpu))).unwrap());
    assert_eq!(kernel.contains("tensor cores"), has_cores, "{kernel}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn tuning_needs_a_gpu_and_a_cache_that_it_can_write() {
    let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let on_gpu = Options::new().target(Target::Gpu(Gpu::new().unwrap()));
    for (options, kind, words) in [
        (Options::new().cache(folder.path()), ErrorKind::Argument, "only the GPU"),
        (on_gpu.clone().cache(""), ErrorKind::Argument, "needs a cache"),
        (on_gpu.clone().cache(file.path()), ErrorKind::Io, "cannot be written"),
    ] {
        let error = Tuner::new(&options).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_tuned_model_takes_its_winners_from_the_cache() {
    let (folder, model) = (tempfile::tempdir().unwrap(), product(F16));
    let options = Options::new().target(Target::Gpu(Gpu::new().unwrap())).cache(folder.path());
    let kernel = |options: &Options| last_product(&model.compile(options).unwrap());
    let tuner = Tuner::new(&options).unwrap();
    kernel(tuner.options());
    assert!(!kernel(&options).contains("tuned"));

    let layers = tuner.tune().unwrap();
    assert!(matches!(&layers[..], [it] if it.extent == [1, 200, 64, 200] && it.wrong.is_empty()));
    assert!(kernel(&options).contains("tuned") && !kernel(&options.cache("")).contains("tuned"));
    assert!(tuner.tune().unwrap().is_empty());
}

//! Files that are no model, and models that cannot be compiled.

mod support;

use std::fs;

use bayplan::{ErrorKind, Model, Options, Tensor};
use bayplan_onnx::proto::StringStringEntryProto;
use support::*;

fn refusal(model: &Onnx) -> String {
    let error = model.compile(&Options::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    error.to_string()
}

#[test]
fn a_model_cut_at_any_byte_is_called_truncated() {
    let bytes = fs::read(digits_file("digits.onnx")).unwrap();
    for len in (1..bytes.len()).filter(|len| len % 97 == 0 || *len < 40 || len + 40 > bytes.len()) {
        let error = Model::from_bytes(&bytes[..len]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Format);
        assert!(error.to_string().contains("truncated"), "at {len}: {error}");
    }
    let message = Model::from_bytes(&bytes[..1000]).unwrap_err().to_string();
    assert!(message.starts_with("the model is truncated: expected at least 25"), "{message}");
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (bytes, kind) in [
        (&b""[..], "the file is empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
            "a Git LFS pointer",
        ),
        (b"<!DOCTYPE html><title>404</title>", "a web page"),
        (&fs::read(digits_file("3.png")).unwrap(), "a PNG image"),
        (b"some notes\n", "do not decode"),
    ] {
        let message = Model::from_bytes(bytes).unwrap_err().to_string();
        assert!(
            message.starts_with("not an ONNX model: expected") && message.contains(kind),
            "{message}"
        );
    }
    let error = Model::load("no/such.onnx").unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().starts_with("`no/such.onnx`: "));
}

#[test]
fn every_obstacle_is_listed_at_once() {
    let model = (Onnx::new().input("x", F32, "1 1 4").input("z", 14, "1"))
        .node("a Frob x")
        .node("b Frob a")
        .node("c Relu b")
        .ints("leak", &[1])
        .node("d MaxPool x")
        .ints("kernel_shape", &[2])
        .node("e Add x d")
        .node("g,extra Abs x")
        .node("f Neg ghost")
        .node("unused Quux x");
    let model = ["c", "extra", "e", "f"].into_iter().fold(model, Onnx::output);
    assert_eq!(
        refusal(&model),
        "the model cannot be compiled:
  input `z`: tensors of complex numbers are not supported
  Frob `a` and 1 more: the operator Frob is not supported
  Relu `c`: the attribute `leak` of Relu is not supported
  Add `e`: f32[1, 1, 4] and f32[1, 1, 3]: the lengths of a broadcast axis must be equal or 1, but are 4 and 3
  Neg `f`: it needs `ghost`, which nothing defines
  Abs `g`: its optional output `extra` is not supported"
    );
}

#[test]
fn unknown_opsets_and_cycles_are_refused() {
    let model = Onnx::new().input("x", F32, "1").node("a Add x b").node("b Neg a").output("b");
    assert!(refusal(&model).ends_with("the nodes form a cycle"));
    for opset in [0, 30] {
        let message = refusal(&Onnx { opset, ..model.clone() });
        assert!(message.contains(&format!("uses opset {opset}, and opsets 1 to 29 are supported")));
    }
}

#[test]
fn nodes_out_of_order_still_run() {
    let model = Onnx::new().input("x", F32, "1").node("y Add a a").node("a Neg x").output("y");
    let function = model.compile(&Options::new()).unwrap();
    let x = Tensor::new(&[1], &[2_f32]).unwrap();
    let outputs = function.run(&mut function.context(), [("x", x.view())]).unwrap();
    assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [-4.0]);
}

/// A model whose only output is a weight of two floats, one byte into the file at `location`.
fn with_external_weight(location: &str) -> Onnx {
    let mut model = Onnx::new().weight("w", &[2]).output("w");
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    let weight = &mut model.graph.initializer[0];
    weight.raw_data.clear();
    weight.data_location = 1;
    weight.external_data = [("location", location), ("offset", "1")].map(entry).into();
    model
}

#[test]
fn external_data_is_read_only_from_the_models_folder_and_only_while_compiling() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir(&folder).unwrap();
    let data = [&[0][..], &1.5_f32.to_le_bytes(), &2.5_f32.to_le_bytes()].concat();
    for (file, len) in [("model/w.bin", 9), ("model/short.bin", 8), ("outside.bin", 9)] {
        fs::write(root.path().join(file), &data[..len]).unwrap();
    }
    let compile = |location: &str| {
        fs::write(folder.join("m.onnx"), with_external_weight(location).to_bytes()).unwrap();
        Model::load(folder.join("m.onnx")).unwrap().compile(&Options::new())
    };

    for (location, cause) in [
        ("../outside.bin", "must be a file inside the model's folder"),
        (
            root.path().join("outside.bin").to_str().unwrap(),
            "must be a file inside the model's folder",
        ),
        ("missing.bin", "cannot read the external data"),
        ("short.bin", "`short.bin` is truncated"),
    ] {
        let message = compile(location).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(refusal(&with_external_weight("w.bin")).contains("must be loaded from a path"));

    let function = compile("w.bin").unwrap();
    fs::write(folder.join("w.bin"), "").unwrap();
    let outputs = function.run(&mut function.context(), named(&function, &[])).unwrap();
    assert_eq!(outputs["w"].as_slice::<f32>().unwrap(), [1.5, 2.5]);
}

#[test]
fn damaged_models_are_refused_or_run_but_never_panic() {
    let models = [fs::read(digits_file("digits.onnx")).unwrap(), attention_model().to_bytes()];
    let (mut rng, mut ran) = (fastrand::Rng::with_seed(0), 0);
    for round in 0..4000 {
        let mut bytes = models[round % 2].clone();
        // The nodes are at the start and the types at the end. In between there are only weights.
        for _ in 0..rng.usize(1..4) {
            let at = if rng.bool() { rng.usize(..1200) } else { bytes.len() - rng.usize(1..150) };
            bytes[at] = if rng.bool() { rng.u8(..8) } else { bytes[at] ^ 1 << rng.u8(..8) };
        }
        let compiled =
            Model::from_bytes(bytes).and_then(|model| model.compile(&Options::new().threads(1)));
        let Ok(function) = compiled else { continue };
        let inputs = function.inputs().iter().map(|info| {
            let shape: Vec<_> = info.shape().iter().map(|dim| dim.fixed().unwrap_or(2)).collect();
            Tensor::zeros(info.element_type(), &shape).unwrap()
        });
        let inputs: Vec<_> = inputs.collect();
        ran +=
            usize::from(function.run(&mut function.context(), named(&function, &inputs)).is_ok());
    }
    assert!((200..3800).contains(&ran), "{ran} ran, so the damage tests too little");
}

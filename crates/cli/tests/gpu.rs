//! The program on a GPU, and without one.

#![cfg(feature = "gpu")]

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::Value;

fn bayplan(arguments: &str) -> Command {
    let mut command = cargo_bin_cmd!("bayplan");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"));
    command.args(arguments.split(' '));
    command
}

/// Checks the status, and returns standard output and standard error.
fn outcome(status: i32, command: &mut Command) -> [String; 2] {
    let run = command.assert().code(status);
    [&run.get_output().stdout, &run.get_output().stderr]
        .map(|it| String::from_utf8(it.clone()).unwrap())
}

fn json(arguments: &str) -> Value {
    serde_json::from_str(&outcome(0, &mut bayplan(arguments))[0]).unwrap()
}

#[test]
fn without_an_adapter_the_error_says_what_to_install() {
    // wgpu then loads only OpenGL's drivers, which this build lacks.
    let without = |status, arguments| outcome(status, bayplan(arguments).env("WGPU_BACKEND", "gl"));
    for arguments in
        ["devices", "run digits.onnx -i 7.png --target gpu", "plan digits.onnx --target GPU:1"]
    {
        let [_, error] = without(1, arguments);
        assert!(
            error.contains("no GPU adapter") && error.contains("mesa-vulkan-drivers"),
            "{error}"
        );
    }
    assert_eq!(without(0, "devices --json")[0], "[]\n");
    let [_, error] = outcome(1, &mut bayplan("bench digits.onnx --on-device"));
    assert!(error.contains("needs `--target gpu`"), "{error}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn an_adapter_is_listed_chosen_and_named_if_it_is_software() {
    let adapter = &json("devices --json")[0];
    let (name, [table, _]) =
        (adapter["name"].as_str().unwrap(), outcome(0, &mut bayplan("devices")));
    assert!(table.contains(name) && table.contains(adapter["kind"].as_str().unwrap()), "{table}");
    for target in ["gpu", "gpu:0", &format!("gpu:{}", name[..4].to_uppercase().trim())] {
        let [summary, notes] =
            outcome(0, &mut bayplan(&format!("run digits.onnx -i 7.png --target {target}")));
        assert!(summary.contains("largest 0.9408 at index 7"), "{summary}");
        assert_eq!(notes.contains("software adapter"), adapter["kind"] == "software");
    }
    let [_, error] = outcome(1, &mut bayplan("plan digits.onnx --target gpu:99"));
    assert!(error.contains("no GPU adapter `99`") && error.contains(name), "{error}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn plan_shows_what_crosses_and_bench_can_leave_it_out() {
    let plan = json("plan digits.onnx --target gpu --dim batch=3 --json");
    assert_eq!([&plan["uploaded_bytes"], &plan["downloaded_bytes"]], [3 * 64 * 4, 3 * 10 * 4]);
    assert!(plan["steps"].as_array().unwrap().iter().all(|step| step["site"] != "host"));
    let [table, _] = outcome(0, &mut bayplan("plan digits.onnx --target gpu --dim batch=3"));
    assert!(table.contains("768 B to the GPU, 120 B back"), "{table}");
    let figures = json("bench digits.onnx --target gpu --on-device --callers 2 --seconds 0 --json");
    assert_eq!(figures["runs"], 2);
}

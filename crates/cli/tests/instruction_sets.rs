//! `BAYPLAN_ISA`, which needs a process of its own.

use assert_cmd::cargo::cargo_bin_cmd;

/// The summary of a run on the digits model, or else the error.
fn classify_with(isa: &str) -> Result<String, String> {
    let output = cargo_bin_cmd!("bayplan")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))
        .env("BAYPLAN_ISA", isa)
        .args(["run", "digits.onnx", "-i", "7.png"])
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn an_unknown_name_is_refused_and_every_listed_one_runs() {
    let error = classify_with("avx3").unwrap_err();
    assert!(error.contains("BAYPLAN_ISA is `avx3`, which is not an instruction set"), "{error}");
    let listed: Vec<_> = error.split_once("available: ").unwrap().1.trim().split(", ").collect();
    assert!(listed.contains(&"portable"), "{error}");
    for name in listed.into_iter().chain(["", "PorTable"]) {
        assert!(classify_with(name).unwrap().contains(" at index 7,"), "{name}");
    }
}

#[test]
fn a_set_of_another_architecture_is_refused() {
    let error = classify_with(if cfg!(target_arch = "aarch64") { "AVX2" } else { "NEON" });
    assert!(error.unwrap_err().contains("which this processor lacks; available: "));
}

//! `bayplan tcu` and `--target FILE.tarch`, as a user of Tensil would run them.

use std::fs;
use std::path::Path;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::{Value, json};
use tempfile::TempDir;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");

/// A folder with the digits example, and the architecture with some keys changed.
fn workshop(changes: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(DIGITS).unwrap().map(Result::unwrap).filter(|it| it.path().is_file())
    {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join("small.tarch");
    let mut architecture: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    architecture.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(path, architecture.to_string()).unwrap();
    folder
}

/// Checks the status, and returns standard output and then standard error.
fn bayplan(folder: &TempDir, status: i32, arguments: &str) -> String {
    let mut command = cargo_bin_cmd!("bayplan");
    let run = command.current_dir(folder).args(arguments.split(' ')).assert().code(status);
    String::from_utf8([&run.get_output().stdout[..], &run.get_output().stderr].concat()).unwrap()
}

#[test]
fn each_digit_is_classified_on_the_emulator() {
    let folder = workshop(json!({}));
    for digit in 0..10 {
        let summary =
            bayplan(&folder, 0, &format!("run digits.onnx -i {digit}.png --target small.tarch"));
        assert!(
            summary.contains(&format!(" at index {digit},")) && summary.contains("mean 0.1000"),
            "{summary}"
        );
    }
    let report =
        bayplan(&folder, 0, "run digits.onnx -i 7.png --target small.tarch --layer-errors");
    assert!(report.contains("saturations") && report.contains("Conv `"), "{report}");
}

#[test]
fn compiled_files_suit_the_drivers_and_run_from_csv() {
    let folder = workshop(json!({}));
    let tables =
        "-s true -v --layers-summary true --strides-summary false --write-program-assembly true";
    let printed = bayplan(
        &folder,
        0,
        &format!(
            "tcu compile -m digits.onnx -a small.tarch -t out --strategy local-consts {tables}"
        ),
    );
    for part in [
        "COMPILER SUMMARY",
        "LAYERS SUMMARY",
        "ARTIFACTS",
        "Execution latency (KCycles):",
        "logits",
    ] {
        assert!(printed.contains(part) && !printed.contains("STRIDES"), "{printed}");
    }
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let manifest: Value = serde_json::from_str(&read("out/digits_onnx_small.tmodel")).unwrap();
    assert_eq!(manifest["inputs"], json!([{"name": "image", "base": 0, "size": 64}]));
    assert_eq!(manifest["arch"], serde_json::from_str::<Value>(&read("small.tarch")).unwrap());
    assert_eq!(manifest["load_consts_to_local"], true);
    assert_eq!(
        bayplan(&folder, 0, "tcu disasm -m out/digits_onnx_small.tmodel"),
        read("out/digits_onnx_small.tasm")
    );

    // A dark upright stroke on white, twice.
    let row = [1, 1, 1, 0, 0, 1, 1, 1].map(|pixel| format!("{pixel},0,0,0,0,0,0,0\n")).concat();
    fs::write(folder.path().join("in.csv"), row.repeat(16)).unwrap();
    let emulate = "tcu emulate -m out/digits_onnx_small.tmodel -i in.csv -r 2";
    assert!(!bayplan(&folder, 0, &format!("{emulate} -o out.csv --noise 1")).contains("warning"));
    let logits: Vec<f32> =
        read("out.csv").split([',', '\n']).filter_map(|it| it.trim().parse().ok()).collect();
    assert!(logits[..16] == logits[16..] && logits[10..16] == [0.0; 6]);
    assert!(logits.iter().all(|&logit| logit <= logits[1]), "{logits:?}");

    assert!(bayplan(&folder, 0, emulate).contains("OUTPUT probabilities, RUN 1"));
    assert!(bayplan(&folder, 0, &format!("{emulate} -c out.csv")).contains("than 0.2: 0"));
    assert!(bayplan(&folder, 0, &format!("{emulate} -c in.csv")).contains("00000000 expected"));
    assert!(
        bayplan(&folder, 0, &format!("{emulate} --local-consts false"))
            .contains("nothing has written")
    );
    assert!(
        bayplan(&folder, 1, &emulate.replace("-r 2", "-r 3")).contains("`in.csv` has 128 vectors")
    );
}

#[test]
fn shapes_and_inner_outputs_can_be_chosen() {
    let folder = workshop(json!({}));
    let compile = "tcu compile -m digits.onnx -a small.tarch";
    bayplan(&folder, 0, &format!("{compile} -i image[3,,8] -o image,probabilities"));
    let manifest = fs::read(folder.path().join("digits_onnx_small.tmodel")).unwrap();
    let outputs = &serde_json::from_slice::<Value>(&manifest).unwrap()["outputs"];
    assert_eq!([&outputs[0]["size"], &outputs[1]["size"]], [3 * 64, 3 * 2]);
    assert!(
        bayplan(&folder, 1, &format!("{compile} -i [1,3]")).contains("length 1 on axis 1, not 3")
    );
    assert!(bayplan(&folder, 1, &format!("{compile} -o nothing")).contains("`nothing`"));
    assert!(bayplan(&folder, 1, "tcu compile -m net.PB -a small.tarch").contains("tf2onnx"));
}

#[test]
fn a_strategy_that_does_not_fit_says_what_would() {
    let folder = workshop(json!({"local_depth": 256}));
    let plan: Value = serde_json::from_str(&bayplan(
        &folder,
        0,
        "plan digits.onnx --target small.tarch --dim batch=1 --json",
    ))
    .unwrap();
    let consts = &plan["strategies"][2];
    assert!(consts["strategy"] == "local-consts" && consts["cycles"].is_null());

    let compile = "tcu compile -m digits.onnx -a small.tarch --strategy local-consts";
    let (refusal, least) = (bayplan(&folder, 1, compile), &consts["least_local_depth"]);
    assert!(
        refusal.contains(&format!("of {least} vectors"))
            && refusal.contains("fits with local-isolated"),
        "{refusal}"
    );
    assert!(!Path::new(&folder.path().join("digits_onnx_small.tprog")).exists());
    bayplan(&workshop(json!({"local_depth": least})), 0, compile);
    assert!(
        bayplan(&folder, 1, "run digits.onnx -i 7.png --strategy local-consts")
            .contains("for the TCU")
    );
}

//! Small models that are built around faults of other runtimes. They are not in the repository.

use std::path::Path;

use assert_cmd::cargo::cargo_bin_cmd;

#[test]
#[ignore = "needs BAYPLAN_TEST_DATA and a GPU adapter"]
fn each_case_is_right() {
    let root = Path::new(&std::env::var("BAYPLAN_TEST_DATA").unwrap()).join("onnx/cases");
    let cases = root.read_dir().unwrap().map(|entry| entry.unwrap());
    let cases: Vec<_> = cases.filter(|it| it.path().is_dir()).map(|it| it.file_name()).collect();
    assert!(!cases.is_empty());
    let gpu = cfg!(feature = "gpu").then_some("gpu");
    for target in ["cpu", "reference"].into_iter().chain(gpu) {
        let mut command = cargo_bin_cmd!("bayplan");
        command.current_dir(&root).args(["test", "--target", target]).args(&cases);
        let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let summary = format!("{} passed, 0 failed", cases.len());
        assert!(report.contains(&summary), "on {target}:\n{report}");
    }
}

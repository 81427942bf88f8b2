//! What a trace records, and what its profile makes of that.

mod support;

use std::time::Duration;

use bayplan::{Model, Options, Trace};
use serde_json::Value;
use support::*;

fn events(trace: &Trace) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    trace.write_json(&path).unwrap();
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    file["traceEvents"].as_array().unwrap().clone()
}

#[test]
fn products_and_convolutions_count_two_flops_for_each_multiply_add() {
    let model = (Onnx::new().input("x", F32, "n 3 8 8").weight("k", &[4, 3, 3, 3]))
        .weight("w", &[6, 5])
        .node("c Conv x k")
        .node("y MatMul c w");
    let function = model.output("y").compile(&Options::new()).unwrap();
    let (trace, x) = (Trace::new(), random_tensor(1, &[2, 3, 8, 8]));
    for _ in 0..3 {
        trace.record(|| function.run(&mut function.context(), [("x", x.view())])).unwrap();
    }
    function.run(&mut function.context(), [("x", x.view())]).unwrap();

    let profile = trace.profile();
    let flops = profile.steps.iter().map(|step| step.cost.flops as usize).filter(|&it| it > 0);
    assert_eq!(flops.collect::<Vec<_>>(), [2 * (2 * 4 * 6 * 6) * 27, 2 * (2 * 4 * 6 * 5) * 6]);
    assert_eq!((profile.runs, profile.total.calls), (3, profile.steps.len()));
    let by_kind: Duration = profile.kernels.iter().map(|kernel| kernel.cost.time).sum();
    assert_eq!(profile.total.time, by_kind);
}

#[test]
fn a_step_in_a_loop_is_summed_over_its_iterations() {
    let function = doubling_model().compile(&Options::new()).unwrap();
    let (trace, count, x) = (Trace::new(), number(5), random_tensor(1, &[2]));
    let inputs = [("count", count.view()), ("x", x.view())];
    trace.record(|| function.run(&mut function.context(), inputs)).unwrap();
    let profile = trace.profile();
    let concat = profile.steps.iter().find(|step| step.kernel.starts_with("concat")).unwrap();
    assert_eq!((profile.runs, concat.cost.calls), (1, 5));
}

#[test]
fn each_caller_has_its_own_line_and_names_stay_text() {
    let name = "a\"}]\\\u{1b}";
    let model = Onnx::new().input("x", F32, "n").node(&format!("{name} Neg x")).output(name);
    let trace = Trace::new();
    let compile = || Model::from_bytes(model.to_bytes())?.compile(&Options::new());
    let (function, x) = (trace.record(compile).unwrap(), random_tensor(1, &[4]));
    let run = || trace.record(|| function.run(&mut function.context(), [("x", x.view())]));
    std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(drop));

    let events = events(&trace);
    for phase in ["load", "compile", "import", "simplify", "lower", "pack", "run"] {
        assert!(events.iter().any(|event| event["name"] == phase), "{phase}");
    }
    let steps: Vec<_> = events.iter().filter(|event| event["cat"] == "step").collect();
    assert!(steps.len() == 2 && steps[0]["tid"] != steps[1]["tid"]);
    assert!(steps[0]["args"]["node"].as_str().unwrap().contains(name));
}

#[test]
fn recording_ends_with_its_call_even_after_a_panic() {
    let trace = Trace::new();
    std::panic::catch_unwind(|| trace.record(|| panic!("the caller's own"))).unwrap_err();
    attention_model().compile(&Options::new()).unwrap();
    assert!(events(&trace).is_empty() && trace.profile().steps.is_empty());
}

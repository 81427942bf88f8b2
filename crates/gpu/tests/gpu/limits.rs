//! What passes an adapter's limits works, or is refused. It is never wrong.

use bayplan_cases::{Case, evaluate};
use bayplan_gpu::{GpuTensor, Settings};
use bayplan_graph::size::SizeValues;
use bayplan_graph::text::parse;
use bayplan_plan::backend::{self, Backend, Call};
use bayplan_plan::{Budget, RunError, Signature};
#[cfg(target_os = "linux")]
use bayplan_tensor::ElementType;

use crate::support::*;

fn refusal(text: &str, case: &Case, settings: &Settings) -> String {
    let graph = parse(text).unwrap();
    let sizes = evaluate(&Signature::of(&graph), &case.inputs);
    compile(graph, settings).plan(&sizes).unwrap_err().to_string()
}

fn small(change: fn(&mut bayplan_gpu::Abilities)) -> Settings {
    let mut abilities = gpu().adapter().abilities;
    change(&mut abilities);
    Settings::new(abilities)
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_host_takes_a_node_that_cannot_be_bound_in_parts() {
    let text = "graph(%x: f32[n, 1025]) {
        %sums = reduce %x {axes = [1]}
        %y = relu %sums
        return %y as y
    }";
    let settings = small(|it| it.binding_bytes = 4096);
    let steps = check(&case_with(&[&[2, 1025]]), parse(text).unwrap(), |graph| graph, &settings);
    assert_eq!([count_on_gpu(&steps, "reduce"), count_on_gpu(&steps, "relu")], [0, 1]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn free_axes_that_pass_a_limit_are_refused_by_its_name() {
    let text = "graph(%x: f32[n]) { %y = softmax %x return %y as y }";
    let case = case_with(&[&[1025]]);
    let message = refusal(text, &case, &small(|it| it.binding_bytes = 4096));
    assert!(
        ["%y", "f32[1025]", "(4100 bytes)", "binding limit", "(4096 bytes)"]
            .iter()
            .all(|it| message.contains(it)),
        "{message}"
    );
    let message = refusal(text, &case, &small(|it| it.buffer_bytes = 8192));
    assert!(
        ["the arena", "buffer limit", "(8192 bytes)"].iter().all(|it| message.contains(it)),
        "{message}"
    );
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_least_that_webgpu_promises_is_enough() {
    let text = "graph(%q: f32[2, 70, 40], %k: f32[2, 40, 70]) {
        %a = attention %q, %k, %q
        %p = matmul %a, %k
        %y = softmax %p
        return %y as y
    }";
    let settings = small(|it| {
        (it.workgroup_bytes, it.storage_bindings, it.has_subgroups) = (16 << 10, 8, false)
    });
    let steps =
        check(&case_with(&[&[2, 70, 40], &[2, 40, 70]]), parse(text).unwrap(), |it| it, &settings);
    assert_eq!(count_on_gpu(&steps, ""), 3);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn more_workgroups_than_one_axis_holds_all_run() {
    let text = "graph(%x: f32[n, 2]) { %y = softmax %x return %y as y }";
    check(&case_with(&[&[66_000, 2]]), parse(text).unwrap(), |graph| graph, &settings());
}

/// Lavapipe leaves a thread's loops after 65,535 iterations in all.
#[test]
#[ignore = "needs a GPU adapter"]
fn the_longest_loops_are_finished_or_refused() {
    let settings = small(|it| it.iterations = 65_535);
    let pool = |taps: usize| {
        format!(
            "graph(%x: f32[1, n, 1]) {{
                %y = pool %x {{kernel = [{taps}], strides = [1], dilations = [1], before = [0], after = [0]}}
                return %y as y
            }}"
        )
    };
    let rising = floats(&[1, 64_000, 1], &Vec::from_iter((0..64_000).map(|at| at as f32)));
    let (found, _) = run_on_gpu(parse(&pool(64_000)).unwrap(), &[rising], &settings);
    assert_eq!(found[0], floats(&[1, 1, 1], &[63_999.0]));
    let message = refusal(&pool(66_000), &case_with(&[&[1, 66_000, 1]]), &settings);
    assert!(message.contains("stops it after 65535"), "{message}");

    let text =
        "graph(%x: f32[1, 600000], %w: f32[600000, 1]) { %y = matmul %x, %w return %y as y }";
    let ones = [[1, 600_000], [600_000, 1]].map(|shape| floats(&shape, &vec![1.0; 600_000]));
    assert_eq!(run_on_gpu(parse(text).unwrap(), &ones, &settings).0[0], floats(&[1, 1], &[6e5]));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_lost_device_is_an_error() {
    let (gpu, x) = (gpu(), floats(&[1], &[2.0]));
    let graph = parse("graph(%x: f32[1]) { %y = relu %x return %y as y }").unwrap();
    let compile = || compile(graph.clone(), &settings());
    let (mut backend, signature, tensor) =
        (compile(), &Signature::of(&graph), GpuTensor::upload(&gpu, x.view()).unwrap());
    backend.setup_runs().unwrap();
    let (mut runner, mut y) = (backend.runner(), x.clone());
    let mut run = || {
        let (sizes, mut budget) = (&mut SizeValues::default(), Budget::UNLIMITED);
        let (inputs, outputs) = (&[x.view()], &mut [y.view_mut()]);
        backend::run(
            &mut *runner,
            &mut Call { signature, sizes, budget: &mut budget, inputs, outputs },
        )
    };
    run().unwrap();
    gpu.lose();
    for outcome in [run(), run(), tensor.download().map(drop), compile().setup_runs()] {
        assert!(
            matches!(&outcome, Err(RunError::Device(it)) if it.contains("was lost")),
            "{outcome:?}"
        );
    }
}

/// It runs again in a process of its own. A software adapter takes the host's memory, so that process
/// gets only so many addresses.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a GPU adapter"]
fn running_out_of_memory_is_an_error_and_leaves_the_runner_usable() {
    const MARK: &str = "BAYPLAN_TEST_FILLS_MEMORY";
    const ELEMENTS: usize = 1 << 24;
    if std::env::var_os(MARK).is_none() {
        let limit = if gpu().adapter().abilities.is_software { "ulimit -v 12000000" } else { ":" };
        let mut child = std::process::Command::new("sh");
        child.args(["-c", &format!(r#"{limit} && exec "$0" --ignored running_out_of_memory"#)]);
        let ran = child.arg(std::env::current_exe().unwrap()).env(MARK, "1").output().unwrap();
        let report = String::from_utf8_lossy(&ran.stdout);
        assert!(ran.status.success() && report.contains("1 passed"), "{ran:?}");
        return;
    }
    let text = "graph(%x: f32[n, 1]) {
        %wide = expand %x {shape = [n, 1024]}
        %y = reduce %wide {axes = [1]}
        return %y as y
    }";
    let graph = parse(text).unwrap();
    let (signature, mut backend) = (&Signature::of(&graph), compile(graph, &settings()));
    backend.setup_runs().unwrap();
    let (mut runner, mut budget) = (backend.runner(), Budget::UNLIMITED);
    let mut run = |rows: usize| {
        let x = floats(&[rows, 1], &vec![0.5; rows]);
        let (mut y, sizes) = (x.clone(), &mut evaluate(signature, std::slice::from_ref(&x)));
        let (inputs, outputs, budget) = (&[x.view()], &mut [y.view_mut()], &mut budget);
        let outcome =
            backend::run(&mut *runner, &mut Call { signature, sizes, budget, inputs, outputs });
        outcome.map(|()| assert_eq!(y, floats(&[rows, 1], &vec![512.0; rows])))
    };
    run(2).unwrap();

    // Nothing touches these, so a software adapter takes only addresses for them.
    let shape = [ELEMENTS].into_iter().collect();
    let fill = |_| GpuTensor::unfilled(&gpu(), ElementType::F32, shape).ok();
    let filling: Vec<_> = (0..1 << 14).map_while(fill).collect();
    let error = run(ELEMENTS / 1024).unwrap_err();
    assert!(matches!(&error, RunError::Resources(it) if it.contains("out of memory")), "{error}");
    drop(filling);
    run(ELEMENTS / 1024).unwrap();
}

//! What is refused when it is submitted.

use super::*;

const NOTHING: &str = "fn kernel(at: u32) {}";

fn nameless() -> Wgsl {
    Wgsl::new(NOTHING, [""; 0])
}

#[test]
fn wgsl_needs_gpus() {
    let mut queue = Queue::new(&defaults()).unwrap();
    assert!(!queue.has_gpus());
    let outcome = queue.kernel("idle", [1]).run_wgsl((), nameless());
    assert_fails(outcome, ErrorKind::Argument, &["`idle`", "CPUs", "`Options::gpus`"]);
    queue.wait().unwrap();
    let none = Queue::new(&defaults().gpus(Vec::<Gpu>::new()));
    assert_fails(none, ErrorKind::Argument, &["the number of GPUs is 0"]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_refusal_says_why_and_leaves_the_queue_as_it_was() {
    let mut queue = Queue::new(&on_gpus(1)).unwrap();
    let line = queue.buffer_from("line", [3], [1, 2, 3]).unwrap();
    let bytes = queue.buffer::<u8, 1>("bytes", [3]).unwrap();
    let long = queue.buffer::<f32, 1>("long", [1 << 32]).unwrap();
    let total = queue.buffer::<i32, 0>("total", []).unwrap();
    let write = || line.discard_write(Mapper::one_to_one());
    let named = |source, name| Wgsl::new(source, [name]);
    let refused = |outcome, words: &[&str]| {
        assert_fails(outcome, ErrorKind::Argument, &[&["task `t`"], words].concat());
    };

    refused(queue.kernel("t", [3]).run(write(), |_, _| ()), &["are GPUs", "`run_wgsl`"]);
    refused(queue.host_task("t", [3]).run_wgsl((), nameless()), &["host task"]);
    refused(queue.kernel("t", [1 << 32]).run_wgsl((), nameless()), &["range", "32 bits"]);
    let sum = total.discard_reduce(0, |a, b| a + b);
    refused(
        queue.kernel("t", [3]).run_wgsl(sum, nameless()),
        &["1 reductions", "`Wgsl::reduction`"],
    );
    let effect = queue.host_object(0).side_effect();
    refused(queue.kernel("t", [3]).run_wgsl(effect, nameless()), &["side effects"]);
    let access = bytes.discard_write(Mapper::one_to_one());
    refused(queue.kernel("t", [3]).run_wgsl(access, named(NOTHING, "a")), &["`bytes` of `u8`"]);
    let access = long.discard_write(Mapper::one_to_one());
    refused(queue.kernel("t", [3]).run_wgsl(access, named(NOTHING, "a")), &["`long`", "32 bits"]);
    let (access, setter) = (line.read(Mapper::all()), "fn kernel(at: u32) { set_a(at, 0); }");
    refused(queue.kernel("t", [3]).run_wgsl(access, named(setter, "a")), &["`set_a`"]);
    for (kernel, words) in [
        (nameless(), &["1 accesses", "names 0"][..]),
        (named(NOTHING, "a b"), &["`a b`"]),
        (named(NOTHING, "a").parameter("bayplan", 1), &["`bayplan`"]),
        (named(NOTHING, "loop"), &["`loop`", "reserved"]),
        (named("fn kernel(at: u32) {\n    set_a(at, missing);\n}", "a"), &["`missing`", ":2:15"]),
        (named("fn kernel(at: u32) { set_a(at, 0.5f); }", "a"), &["does not compile"]),
        (named("fn kernel(y: u32, x: u32) {}", "a"), &["`fn kernel(i0: u32)`"]),
    ] {
        refused(queue.kernel("t", [3]).run_wgsl(write(), kernel), words);
    }

    assert_eq!(queue.counters().tasks, 0);
    assert_eq!(values(&mut queue, &line), [1, 2, 3]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_function_cannot_be_a_task_on_gpus() {
    let model = bayplan::Model::load("../../examples/digits/digits.onnx").unwrap();
    let function = model.compile(&bayplan::Options::new().threads(1)).unwrap();
    let mut queue = Queue::new(&on_gpus(1)).unwrap();
    let images = queue.buffer_from("images", [2, 1, 8, 8], [0.0_f32; 128]).unwrap();
    let scores = queue.buffer::<f32, 2>("scores", [2, 10]).unwrap();
    let task = function.task("classify").input("image", &images).output("probabilities", &scores);
    let refusal = task.submit(&mut queue).unwrap_err().to_string();
    assert!(refusal.contains("`classify`") && refusal.contains("CPU devices"), "{refusal}");
    queue.wait().unwrap();
}

//! What lies past a limit is refused at once, and what lies within it works.

mod support;

use bayplan::{ErrorKind, Model, Options, Target, Tensor};
use support::*;

fn refusal(model: &Onnx) -> String {
    model.compile(&Options::new()).unwrap_err().to_string()
}

#[test]
fn the_memory_limit_names_the_need_and_that_much_is_enough() {
    let model = Onnx::new().input("x", F32, "64 256").weight("w", &[256, 256]);
    let model = model.node("a MatMul x w").node("b Softmax a").node("y MatMul b w").output("y");
    let options = Options::new().threads(1);
    let plan = model.compile(&options).unwrap().plan([("x", [64, 256])]).unwrap();
    let need = plan.constants_bytes + plan.arena_bytes + 64 * 256 * 4;

    let x = random_tensor(0, &[64, 256]);
    let run_within = |limit| {
        let function = model.compile(&options.clone().memory_limit(limit))?;
        let mut context = function.context();
        (0..3).try_for_each(|_| function.run(&mut context, [("x", x.view())]).map(drop))
    };
    run_within(need).unwrap();
    for limit in [0, plan.constants_bytes - 1, plan.constants_bytes + 1, need - 1] {
        let error = run_within(limit).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Resources);
        assert!(error.to_string().contains(&format!("({need} bytes)")), "{error}");
    }
}

/// Room for what packing notes of a matrix, on processors that pair products.
const SURVEY_BYTES: usize = 16 << 10;

#[test]
fn half_weights_count_at_their_own_size() {
    const F16: i32 = 10;
    let mut model = Onnx::new().input("x", F16, "n 1024").weight("w", &[1024, 512]);
    let weight = &mut model.graph.initializer[0];
    (weight.data_type, weight.dims[1]) = (F16, 1024);
    let model = model.node("y MatMul x w").output("y");
    let error = model.compile(&Options::new().memory_limit(1 << 20)).unwrap_err();
    assert!(error.to_string().contains("at least 2.0 MiB"), "{error}");
    model.compile(&Options::new().memory_limit((2 << 20) + SURVEY_BYTES)).unwrap();
}

#[test]
fn the_memory_limit_covers_what_folding_and_packing_make() {
    let model = |nodes: &[&str]| {
        let model = Onnx::new().input("x", F32, "n 2048").weight("w", &[2048, 1024]);
        let model = nodes.iter().fold(model, |model, node| model.node(node));
        Model::from_bytes(model.node("y MatMul x v").output("y").to_bytes()).unwrap()
    };
    let within = |mebibytes: usize| Options::new().memory_limit((mebibytes << 20) + SURVEY_BYTES);
    // A softmax is computed when it is folded. `check` packs nothing, so only the estimate can refuse.
    let error = model(&["v Softmax w"]).check(&within(7)).unwrap_err();
    assert!(error.to_string().contains("at least 8.0 MiB"), "{error}");
    // This is a recipe, whose operand and result are both in memory while it is packed.
    let error = model(&["v Neg w"]).compile(&within(9)).unwrap_err();
    assert!(error.to_string().contains("while it packs its weights"), "{error}");
    model(&["v Neg w"]).compile(&within(20)).unwrap();
    model(&["v Identity w"]).compile(&within(8)).unwrap();
}

#[test]
fn the_memory_limit_holds_inside_loops_and_leaves_the_context_usable() {
    for target in [Target::Cpu, Target::Reference] {
        let options = Options::new().target(target).memory_limit(1 << 20);
        let function = doubling_model().compile(&options).unwrap();
        let mut context = function.context();
        let mut run = |count| {
            let inputs = [number(count), Tensor::new(&[1], &[5_f32]).unwrap()];
            function.run(&mut context, named(&function, &inputs))
        };
        assert_eq!(run(60).unwrap_err().kind(), ErrorKind::Resources);
        assert_eq!(run(3).unwrap()["y"].as_slice::<f32>().unwrap(), [5.0; 8]);
    }
}

#[test]
fn branches_take_turns_in_one_room() {
    let memory_for = |count: usize| {
        let model = (0..count).fold(Onnx::new(), |model, index| {
            let body = Onnx::new().node(&format!("a Neg v{index}")).node("b Add a a").output("b");
            let node = model.node(&format!("v{} If c", index + 1));
            node.subgraph("then_branch", body.clone()).subgraph("else_branch", body)
        });
        let model = model.input("c", BOOL, "").input("v0", F32, "n").output(&format!("v{count}"));
        let function = model.compile(&Options::new()).unwrap();
        let inputs = [Tensor::new(&[], &[true]).unwrap(), random_tensor(0, &[4096])];
        let mut context = function.context();
        function.run(&mut context, named(&function, &inputs)).unwrap();
        context.memory_bytes()
    };
    assert!(memory_for(3) > 0);
    assert_eq!(memory_for(30), memory_for(3));
}

#[test]
fn what_earlier_runs_left_does_not_count_against_a_run() {
    let model = Onnx::new().input("a", F32, "n").input("b", F32, "m");
    let model = model.node("e Exp a").node("s ReduceMax e").node("y Add b s").output("y");
    let function = model.compile(&Options::new().threads(1).memory_limit(5000)).unwrap();
    let mut context = function.context();
    // The first needs a large arena, and the second a large output.
    for lengths in [[1000, 1], [1, 1000], [1000, 1]] {
        let inputs = lengths.map(|len| random_tensor(0, &[len]));
        function.run(&mut context, named(&function, &inputs)).unwrap();
    }
}

#[test]
fn a_loop_that_does_not_end_is_stopped() {
    let function = doubling_model().compile(&Options::new().iteration_limit(50)).unwrap();
    let mut context = function.context();
    let mut run = |count| {
        function.run(&mut context, named(&function, &[number(count), random_tensor(0, &[0])]))
    };
    assert!(run(i64::MAX).unwrap_err().to_string().contains("limit of 50 iterations"));
    run(50).unwrap();
}

#[test]
fn branches_nest_up_to_the_limit() {
    let nested = |depth: usize| {
        let leaf = Onnx::new().node("y0 Neg x").output("y0");
        let model = (1..=depth).fold(leaf, |inner, level| {
            let node = Onnx::new().node(&format!("y{level} If c")).subgraph("then_branch", inner);
            node.subgraph("else_branch", Onnx::new().output("x")).output(&format!("y{level}"))
        });
        model.input("c", BOOL, "").input("x", F32, "n")
    };
    let function = nested(24).compile(&Options::new()).unwrap();
    let inputs = [Tensor::new(&[], &[true]).unwrap(), Tensor::new(&[1], &[2_f32]).unwrap()];
    let outputs = function.run(&mut function.context(), named(&function, &inputs)).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [-2.0]);
    for depth in [25, 40, 200] {
        assert!(
            refusal(&nested(depth)).contains("more than 24 deep"),
            "{}",
            refusal(&nested(depth))
        );
    }
}

#[test]
fn functions_that_recurse_or_explode_are_refused() {
    let main = Onnx::new().input("x", F32, "n").node("y F0 x").output("y");
    let recursive = main.clone().function("F0", Onnx::new().node("y F0 x"));
    assert!(refusal(&recursive).contains("calls itself"));

    let exploding = (0..20).fold(main, |model, level| {
        let calls = ["a F x", "b F a", "c F b", "y F c"]
            .map(|it| it.replace('F', &format!("F{}", level + 1)));
        model.function(
            &format!("F{level}"),
            calls.iter().fold(Onnx::new(), |it, call| it.node(call)),
        )
    });
    assert!(refusal(&exploding).contains("limit of 2000000 nodes"));
}

#[test]
fn constants_that_double_and_double_are_not_folded_without_end() {
    let model = (0..34).fold(Onnx::new().weight("v0", &[8]), |model, level| {
        model.node(&format!("v{} Concat v{level} v{level}", level + 1)).int("axis", 0)
    });
    let function = model.output("v34").compile(&Options::new()).unwrap();
    assert!(function.plan([("", [0]); 0]).unwrap().constants_bytes <= 64 << 20);
}

#[test]
fn a_long_chain_compiles_and_runs_on_a_small_stack() {
    let model = (0..50_000).fold(Onnx::new().input("v0", F32, "n"), |model, index| {
        model.node(&format!("v{} Neg v{index}", index + 1))
    });
    let work = move || {
        let function = model.output("v50000").compile(&Options::new()).unwrap();
        let x = random_tensor(0, &[3]);
        assert_eq!(function.run(&mut function.context(), [("v0", x.view())]).unwrap()[0], x);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}

#[test]
fn what_stands_in_the_way_inside_bodies_and_functions_is_listed_too() {
    let branch = |node| Onnx::new().node(node).output("inner");
    let model = (Onnx::new().input("x", F32, "n").node("c Mystery x").node("y If c"))
        .subgraph("then_branch", branch("inner Riddle x"))
        .subgraph("else_branch", branch("inner Local x"))
        .function("Local", Onnx::new().node("y Enigma x"));
    let message = refusal(&model.output("y"));
    assert!(["Mystery", "Riddle", "Enigma"].iter().all(|name| message.contains(name)), "{message}");
}

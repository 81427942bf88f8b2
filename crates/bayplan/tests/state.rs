//! A context that carries state, against the `reference` target with the state passed by hand.

#[path = "support/cache_walk.rs"]
mod cache_walk;
mod support;

use bayplan::{Context, ErrorKind, Function, Options, Target, Tensor};
use cache_walk::walk;
use support::*;

/// Attention over the keys of all runs so far. `ids` can make a run fail halfway.
fn decoder() -> Onnx {
    let model = Onnx::new().input("ids", I64, "n 2 t").input("past_key_values.k", F32, "n 2 p 8");
    let model = model.weight("table", &[50, 8]).node("x Gather table ids");
    let model = model.node("present.k Concat past_key_values.k x").int("axis", 2);
    let model = model.node("kt Transpose present.k").ints("perm", &[0, 1, 3, 2]);
    let model = model.node("s MatMul x kt").node("w Softmax s").node("y MatMul w present.k");
    model.output("y").output("present.k")
}

/// A state of one size, which each run replaces.
fn recurrent() -> Onnx {
    let model = Onnx::new().input("x", F32, "n 4").input("h", F32, "n 4").weight("w", &[4, 4]);
    let model = model.node("p MatMul h w").node("s Add p x").node("next Tanh s").node("y Neg next");
    model.output("y").output("next")
}

fn ids(rng: &mut fastrand::Rng, batch: usize, tokens: usize) -> Tensor {
    let ids: Vec<i64> = (0..batch * 2 * tokens).map(|_| rng.i64(0..50)).collect();
    Tensor::new(&[batch, 2, tokens], &ids).unwrap()
}

fn step(function: &Function, context: &mut Context, input: &Tensor) -> bayplan::Result<Tensor> {
    let mut outputs =
        function.run(context, named(function, std::slice::from_ref(input)))?.into_vec();
    assert_eq!(outputs.len(), 1, "a carried output is not returned");
    Ok(outputs.remove(0).1)
}

#[test]
fn any_order_of_runs_cuts_resets_and_failures_gives_what_passing_the_cache_does() {
    let plain = decoder().compile(&Options::new().target(Target::Reference)).unwrap();
    for (seed, target) in (0..8).zip([Target::Cpu, Target::Reference].into_iter().cycle()) {
        let is_in_place = matches!(target, Target::Cpu);
        let options = Options::new().target(target).outputs(["y"]).carry_cache(true);
        let function = decoder().compile(&options).unwrap();
        let (mut context, mut rng) = (function.context(), fastrand::Rng::with_seed(seed));
        let batch = rng.usize(1..4);
        let run = |context: &mut Context, rng: &mut fastrand::Rng, cache| {
            let tokens = rng.usize(1..7);
            let inputs = [ids(rng, batch, tokens), cache];
            let expected = plain.run(&mut plain.context(), named(&plain, &inputs)).unwrap();
            assert_close(&step(&function, context, &inputs[0]).unwrap(), &expected["y"]);
            expected["present.k"].clone()
        };
        let bad = Tensor::new(&[batch, 2, 1], &vec![50_i64; batch * 2]).unwrap();
        walk((&mut context, &mut rng), random_tensor(0, &[batch, 2, 0, 8]), run, |context, _| {
            step(&function, context, &bad).unwrap_err();
        });
        assert_eq!(context.state_bytes_copied() == 0, is_in_place);
    }
}

#[test]
fn a_named_pair_starts_from_zeros_and_each_context_has_its_own() {
    let plain = recurrent().compile(&Options::new().target(Target::Reference)).unwrap();
    let function = recurrent().compile(&Options::new().carry("next", "h")).unwrap();
    let mut contexts = [function.context(), function.context()];
    let mut hidden = [0; 2].map(|_| Tensor::new(&[3, 4], &[0_f32; 12]).unwrap());
    assert_eq!(contexts[0].state("h").unwrap(), None);
    for (seed, at) in (0..).zip([0, 0, 1, 0, 1, 1, 0]) {
        let inputs = [random_tensor(seed, &[3, 4]), hidden[at].clone()];
        let expected = plain.run(&mut plain.context(), named(&plain, &inputs)).unwrap();
        assert_close(&step(&function, &mut contexts[at], &inputs[0]).unwrap(), &expected["y"]);
        hidden[at] = expected["next"].clone();
    }
    let refusal = contexts[0].truncate_state(1).unwrap_err().to_string();
    assert!(refusal.contains("`h` cannot be cut back"), "{refusal}");
}

#[test]
fn a_first_length_may_follow_from_that_of_other_state() {
    let model = Onnx::new().input("x", F32, "n 1").input("a", F32, "n p").input("b", F32, "n q");
    let model = model.node("more_b Concat b a").int("axis", 1).node("more_a Concat a x");
    let model = model.int("axis", 1).node("y Neg more_b").output("y").output("more_a");
    let options = Options::new().carry("more_a", "a").carry("more_b", "b");
    let function = model.output("more_b").compile(&options).unwrap();
    let (mut context, x) = (function.context(), Tensor::new(&[2, 1], &[1_f32, 2.0]).unwrap());
    let [_, second] = [0; 2].map(|_| step(&function, &mut context, &x).unwrap());
    assert_eq!(second, Tensor::new(&[2, 1], &[-1_f32, -2.0]).unwrap());
}

#[test]
fn a_cache_that_passes_the_memory_limit_is_refused_and_kept() {
    let function =
        decoder().compile(&Options::new().carry_cache(true).memory_limit(1 << 20).threads(1));
    let (function, mut rng) = (function.unwrap(), fastrand::Rng::with_seed(0));
    let mut context = function.context();
    let mut run = |context: &mut _| step(&function, context, &ids(&mut rng, 64, 4));
    let error = (0..100).find_map(|_| run(&mut context).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::Resources);
    // A token takes 4 KiB.
    assert!((128..=256).contains(&context.state_len()), "{}", context.state_len());
    context.truncate_state(8).unwrap();
    run(&mut context).unwrap();
    assert_eq!(context.state_len(), 12);

    // These rows fit the limit by themselves, but not with the run's other memory.
    step(&function, &mut context, &ids(&mut rng, 64, 240)).unwrap_err();
    step(&function, &mut context, &ids(&mut rng, 64, 4)).unwrap();
    assert_eq!(context.state_len(), 16);
}

#[test]
fn mistakes_are_named() {
    let refusal = |options: Options| recurrent().compile(&options).unwrap_err().to_string();
    let function = recurrent().compile(&Options::new().carry("next", "h")).unwrap();
    let (mut context, x) = (function.context(), random_tensor(0, &[3, 4]));
    let both = function.run(&mut context, [("x", x.view()), ("h", x.view())]).unwrap_err();
    let narrow = context.set_state("h", random_tensor(0, &[3, 5]).view()).unwrap_err();
    step(&function, &mut context, &x).unwrap();
    let other_batch = step(&function, &mut context, &random_tensor(0, &[2, 4])).unwrap_err();
    let unlike = decoder().compile(&Options::new().carry("y", "ids")).unwrap_err();
    for (message, expected) in [
        (refusal(Options::new().carry_cache(true)), "has no cache"),
        (refusal(Options::new().carry("z", "h")), "no output `z`"),
        (refusal(Options::new().carry("next", "h").carry("y", "h")), "in another pair"),
        (unlike.to_string(), "`y` cannot be carried into input `ids`"),
        (both.to_string(), "carrie"),
        (narrow.to_string(), "[3, 5]"),
        (other_batch.to_string(), "Add"),
        (context.state("x").unwrap_err().to_string(), "carries no input `x`"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

//! Caches that stay on a GPU, against the `reference` target with the cache passed by hand.

use bayplan::{Context, ErrorKind, Function, Model, Options, Target, Tensor};
use bayplan_onnx::proto::{AttributeProto, AttributeType};

use crate::cache_walk::{CACHE, first_rows, walk};
use crate::decoders::I32;
use crate::models::on_gpu;
use crate::support::*;

fn compile(model: &Onnx, options: &Options) -> Function {
    Model::from_bytes(model.with_domains()).unwrap().compile(options).unwrap()
}

/// On the reference without state, and on the GPU with it.
fn compile_both(model: &Onnx) -> [Function; 2] {
    let options = [Options::new().target(Target::Reference), on_gpu().carry_cache(true)];
    options.map(|options| compile(model, &options))
}

/// `pick` is checked only after the GPU has run, so a bad one fails a run whose rows are written.
fn with_late_failure(model: Onnx) -> Onnx {
    let model = model.node("angles Atan mixed").node("picked Gather angles pick");
    model.node("y Add mixed picked").output("y").output("present.k")
}

/// `keys` makes the keys of the cache, which are its values too.
fn concatenating(keys: fn(Onnx) -> Onnx) -> Onnx {
    let model = Onnx::new().input("x", F32, "n 2 t 6").input("pick", I64, "");
    let model = model.input(CACHE, F32, "n 2 p 6").node(&format!("present.k Concat {CACHE} x"));
    attending(keys(model.int("axis", 2)))
}

fn attending(model: Onnx) -> Onnx {
    let model = model.node("kt Transpose keys").ints("perm", &[0, 1, 3, 2]);
    with_late_failure(model.node("s MatMul x kt").node("w Softmax s").node("mixed MatMul w keys"))
}

fn plain_keys(model: Onnx) -> Onnx {
    model.node("keys Identity present.k")
}

/// Runs both, and returns the cache that the reference gives.
fn step(
    [plain, function]: &[Function; 2],
    context: &mut Context,
    inputs: &[Tensor],
    cache: Tensor,
) -> Tensor {
    let all = [inputs, &[cache]].concat();
    let expected = plain.run(&mut plain.context(), named(plain, &all)).unwrap();
    assert_close(&function.run(context, named(function, inputs)).unwrap()["y"], &expected["y"]);
    expected["present.k"].clone()
}

#[test]
#[ignore = "needs a GPU adapter"]
fn any_order_of_runs_cuts_resets_and_failures_gives_what_passing_the_cache_does() {
    // No strides express the second, which trades the heads' rows among them.
    let shuffled = |model: Onnx| {
        let model = model.node("shape Shape present.k").node("slots Transpose present.k");
        model.ints("perm", &[2, 1, 0, 3]).node("keys Reshape slots shape")
    };
    for (seed, keys) in (0..).zip([plain_keys, shuffled]) {
        let both = compile_both(&concatenating(keys));
        let (mut context, mut rng) = (both[1].context(), fastrand::Rng::with_seed(seed));
        let inputs = |rng: &mut fastrand::Rng, pick| {
            let shape = [3, 2, rng.choice([1, 1, 2, 40]).unwrap(), 6];
            [random_tensor(rng.u64(..), &shape), number(pick)]
        };
        walk(
            (&mut context, &mut rng),
            random_tensor(0, &[3, 2, 0, 6]),
            |context, rng, cache| step(&both, context, &inputs(rng, 0), cache),
            |context, rng| {
                drop(both[1].run(context, named(&both[1], &inputs(rng, 9))).unwrap_err())
            },
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_cache_is_copied_only_when_it_outgrows_its_room() {
    let function = compile(&concatenating(plain_keys), &on_gpu().carry_cache(true));
    let inputs = [random_tensor(0, &[1, 2, 40, 6]), number(0)];
    for (reserved, copied_rows) in [(0, 80), (200, 0)] {
        let mut context = function.context();
        context.reserve_state(reserved);
        (0..5).for_each(|_| drop(function.run(&mut context, named(&function, &inputs)).unwrap()));
        assert_eq!(context.state_bytes_copied(), copied_rows * 2 * 6 * 4);
        let held = context.memory_bytes();
        context.reset_state();
        assert!(held - context.memory_bytes() >= 200 * 2 * 6 * 4);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_cache_that_passes_the_memory_limit_is_refused_and_kept() {
    let options = on_gpu().carry_cache(true).memory_limit(1 << 18);
    let function = compile(&concatenating(plain_keys), &options);
    let (mut context, inputs) = (function.context(), [random_tensor(0, &[32, 2, 4, 6]), number(0)]);
    context.reserve_state(usize::MAX);
    let run = |context: &mut Context| function.run(context, named(&function, &inputs));
    let error = (0..100).find_map(|_| run(&mut context).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::Resources);
    // A token takes 1.5 KiB.
    assert!((85..171).contains(&context.state_len()), "{}", context.state_len());
    context.truncate_state(8).unwrap();
    run(&mut context).unwrap();
    assert_eq!(context.state_len(), 12);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn rows_that_a_failed_run_has_replaced_come_back() {
    let model = (Onnx::new().input("x", F32, "n t 24").input("lasts", I32, "n"))
        .input("total", I32, "")
        .input("pick", I64, "")
        .input(CACHE, F32, "n 1 p 6")
        .node(&format!("values Neg {CACHE}.values"))
        .input(&format!("{CACHE}.values"), F32, "n 1 p 6");
    let model = model
        .node(&format!(
            "mixed,present.k,unused GroupQueryAttention x _ _ {CACHE} values lasts total"
        ))
        .microsoft()
        .int("num_heads", 2)
        .int("kv_num_heads", 1);
    let [plain, function] = &compile_both(&with_late_failure(model));
    let (mut context, mut cache) = (function.context(), random_tensor(0, &[2, 1, 9, 6]));
    context.set_state(CACHE, cache.view()).unwrap();
    // The entries have different lengths, so the first writes over old rows.
    for (seed, (tokens, ends)) in
        (0..).zip([(1, [4, 10]), (1, [5, 11]), (3, [8, 14]), (1, [9, 15])])
    {
        let past = cache.shape()[2];
        let inputs = |pick| {
            let lengths =
                [Tensor::new(&[2], &ends.map(|it: i32| it - 1)), Tensor::new(&[], &ends[1..])];
            let [lasts, total] = lengths.map(Result::unwrap);
            let [x, values] =
                [&[2, tokens, 24][..], &[2, 1, past, 6]].map(|it| random_tensor(seed, it));
            [x, lasts, total, number(pick), values]
        };
        function.run(&mut context, named(function, &inputs(9))).unwrap_err();
        assert_eq!(context.state(CACHE).unwrap().unwrap(), cache);

        let all = [&inputs(0)[..4], &[cache], &inputs(0)[4..]].concat();
        let expected = plain.run(&mut plain.context(), named(plain, &all)).unwrap();
        assert_close(
            &function.run(&mut context, named(function, &inputs(0))).unwrap()["y"],
            &expected["y"],
        );
        cache = context.state(CACHE).unwrap().unwrap();
        // Past the first entry's end, the reference has zeros where the cache keeps its old rows.
        let end = ends[0] as usize;
        assert_eq!(first_rows(&cache, end), first_rows(&expected["present.k"], end));
        assert_eq!(
            cache.as_slice::<f32>().unwrap()[past * 6..],
            expected["present.k"].as_slice::<f32>().unwrap()[past * 6..]
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_cache_of_one_size_starts_as_zeros_and_wraps_around() {
    let model = Onnx { opset: 24, ..Onnx::new() }.input("x", F32, "n 2 t 6").input("pick", I64, "");
    let mut model = (model.input("at", I64, "n").input(CACHE, F32, "n 2 5 6"))
        .node(&format!("present.k TensorScatter {CACHE} x at"));
    model.graph.node[0].attribute.push(AttributeProto {
        name: "mode".to_owned(),
        r#type: AttributeType::String.into(),
        s: b"circular".to_vec().into(),
        ..AttributeProto::default()
    });
    let both = compile_both(&attending(plain_keys(model)));
    let mut cache = Tensor::new(&[2, 2, 5, 6], &[0_f32; 120]).unwrap();
    let mut context = both[1].context();
    for (seed, (tokens, starts)) in (0..).zip([(2, [0, 1_i64]), (1, [2, 4]), (4, [3, 9])]) {
        let (x, at) =
            (random_tensor(seed, &[2, 2, tokens, 6]), Tensor::new(&[2], &starts).unwrap());
        let spoiling =
            [random_tensor(9, x.shape()), number(9), Tensor::new(&[2], &[4_i64; 2]).unwrap()];
        both[1].run(&mut context, named(&both[1], &spoiling)).unwrap_err();
        cache = step(&both, &mut context, &[x, number(0), at], cache);
        assert_eq!(context.state(CACHE).unwrap().unwrap(), cache);
    }
    assert_eq!(context.state_bytes_copied(), 0);
}

//! A warm run allocates nothing, and writes straight into the caller's memory.

#![allow(unsafe_code)]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use bayplan::{Function, Model, Options, Strategy, Tensor, TensorViewMut};
use support::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LARGEST_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every request on. The default `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LARGEST_BYTES.set(LARGEST_BYTES.get().max(layout.size()));
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in<T>(work: impl FnOnce() -> T) -> (usize, T) {
    let before = ALLOCATIONS.get();
    let result = work();
    (ALLOCATIONS.get() - before, result)
}

/// One context alternates between the sets of inputs.
fn check_warm_runs(function: &Function, sets: &[Vec<Tensor>]) {
    let mut context = function.context();
    let (cold, mut outputs): (_, Vec<_>) = allocations_in(|| {
        sets.iter().map(|set| function.run(&mut context, named(function, set)).unwrap()).collect()
    });
    assert!(cold > 0, "the counter must see a cold run");
    for (set, outputs) in sets.iter().zip(&mut outputs) {
        let expected = outputs.clone();
        outputs.views_mut().for_each(|(_, mut view)| view.as_mut_bytes().fill(0xff));
        let (warm, rest) = allocations_in(|| {
            function.run_into(&mut context, named(function, set), outputs.views_mut())
        });
        assert_eq!((warm, rest.unwrap().len()), (0, 0));
        assert_eq!(*outputs, expected);
    }
}

#[test]
fn warm_runs_into_the_callers_outputs_allocate_nothing() {
    for threads in [1, 2] {
        let options = Options::new().threads(threads);
        let digits = Model::load(digits_file("digits.onnx")).unwrap().compile(&options).unwrap();
        check_warm_runs(&digits, &[1, 40].map(|batch| vec![random_tensor(0, &[batch, 1, 8, 8])]));
        let attention = attention_model().compile(&options).unwrap();
        check_warm_runs(
            &attention,
            &[(1, 5), (3, 70)].map(|(batch, tokens)| attention_inputs(0, batch, tokens).into()),
        );
    }
}

#[test]
fn runs_in_bands_and_fused_attention_allocate_nothing() {
    let model = Onnx::new().input("x", F32, "heads tokens 24").node("k Transpose x");
    let model = model.ints("perm", &[0, 2, 1]).node("s MatMul x k").node("w Softmax s");
    let function = model.node("y MatMul w x").output("y").compile(&Options::new().threads(1));
    check_warm_runs(&function.unwrap(), &[1, 90].map(|len| vec![random_tensor(0, &[3, len, 24])]));

    let options = Options::new().threads(1).strategy(Strategy::LocalVars);
    let images = [[1, 3, 200, 211], [2, 3, 150, 300]].map(|shape| vec![random_tensor(0, &shape)]);
    check_warm_runs(&image_model().compile(&options).unwrap(), &images);
}

#[test]
fn planning_bands_takes_little_memory_however_tall_the_image() {
    let function = image_model().compile(&Options::new().threads(1)).unwrap();
    LARGEST_BYTES.set(0);
    let plan = function.plan([("x", [1, 3, 1 << 20, 1 << 10])]).unwrap();
    assert!(plan.steps.iter().any(|step| step.group.is_some()));
    assert!(LARGEST_BYTES.get() < 16 << 20, "one block took {} bytes", LARGEST_BYTES.get());
}

#[test]
fn many_inputs_and_reference_kernels_allocate_nothing_either() {
    let names: Vec<String> = (0..70).map(|index| format!("x{index}")).collect();
    let model = names.iter().fold(Onnx::new(), |model, name| model.input(name, F32, "n"));
    let model =
        model.node(&format!("sum Sum {}", names.join(" "))).node("y Cos sum").node("z ArgMax y");
    let function =
        model.output("y").output("z").output("x3").compile(&Options::new().threads(1)).unwrap();
    check_warm_runs(&function, &[(0..70).map(|seed| random_tensor(seed, &[9])).collect()]);
}

#[test]
fn loops_and_sizes_from_data_allocate_nothing_once_warm() {
    let model = doubling_model().node("r Relu y").node("at NonZero r").output("at");
    let function = model.compile(&Options::new().threads(1)).unwrap();
    let mut context = function.context();
    for count in [3, 0, 6] {
        let set = [number(count), random_tensor(count as u64, &[7])];
        // A loop's buffers take turns, so it takes two runs for each to meet its largest size.
        let [_, mut outputs] =
            [0; 2].map(|_| function.run(&mut context, named(&function, &set)).unwrap());
        let (warm, rest) = allocations_in(|| {
            function.run_into(&mut context, named(&function, &set), outputs.views_mut())
        });
        assert_eq!((warm, rest.unwrap().len()), (0, 0));
    }
}

#[test]
fn an_output_is_computed_in_the_callers_memory_and_nowhere_else() {
    let model = Onnx::new().input("x", F32, "n 2").node("r Relu x").node("y Flatten r").output("y");
    let function = model.compile(&Options::new()).unwrap();
    let plan = function.plan([("x", [2, 2])]).unwrap();
    assert_eq!((plan.steps.len(), plan.steps[0].offset, plan.arena_bytes), (1, None, 0));

    let x = Tensor::new(&[2, 2], &[1_f32, -2.0, -3.0, 4.0]).unwrap();
    let mut memory = [9_f32; 6];
    let y = TensorViewMut::new(&[2, 2], &mut memory[1..5]).unwrap();
    function.run_into(&mut function.context(), [("x", x.view())], [("y", y)]).unwrap();
    assert_eq!(memory, [9.0, 1.0, 0.0, 0.0, 4.0, 9.0]);
}

#[test]
fn outputs_that_are_not_lent_are_returned() {
    let function = attention_model().compile(&Options::new()).unwrap();
    let (mut context, inputs) = (function.context(), attention_inputs(0, 2, 5));
    let shape =
        function.output_shape("hidden", [("ids", &[2, 5][..]), ("mask", &[2, 1, 5])]).unwrap();
    assert_eq!(shape, [2, 5, 96]);

    let all = function.run(&mut context, named(&function, &inputs)).unwrap();
    let mut hidden = random_tensor(0, &shape);
    let rest = function
        .run_into(&mut context, named(&function, &inputs), [("hidden", hidden.view_mut())])
        .unwrap();
    assert_eq!(hidden, all["hidden"]);
    assert_eq!(rest.into_vec(), [("weights".to_owned(), all["weights"].clone())]);
}

//! One function, many threads.

mod support;

use std::sync::Barrier;

use bayplan::{Context, Function, Model, Options, Outputs, Tensor};
use support::*;

const CALLERS: usize = 8;

/// Each caller cycles through shapes of its own, while the others run theirs.
fn check_callers_get_their_own_bits(model: &Model, inputs: impl Fn(usize, usize) -> Vec<Tensor>) {
    let alone = model.compile(&Options::new().threads(1)).unwrap();
    let case = |caller, turn| {
        let inputs = inputs(caller, turn);
        let expected = alone.run(&mut alone.context(), named(&alone, &inputs)).unwrap();
        (inputs, expected)
    };
    let cases: Vec<Vec<(Vec<Tensor>, Outputs)>> =
        (0..CALLERS).map(|caller| (0..3).map(|turn| case(caller, turn)).collect()).collect();

    for threads in [1, 3] {
        let shared = &model.compile(&Options::new().threads(threads)).unwrap();
        let start = &Barrier::new(CALLERS);
        std::thread::scope(|scope| {
            for own in &cases {
                scope.spawn(move || {
                    let mut context = shared.context();
                    start.wait();
                    for (inputs, expected) in own.iter().cycle().take(30) {
                        assert_eq!(
                            shared.run(&mut context, named(shared, inputs)).unwrap(),
                            *expected
                        );
                    }
                });
            }
        });
    }
}

#[test]
fn eight_threads_share_an_attention_model() {
    check_callers_get_their_own_bits(
        &Model::from_bytes(attention_model().to_bytes()).unwrap(),
        |caller, turn| {
            attention_inputs((caller * 3 + turn) as u64, 1 + turn, 1 + 9 * caller + turn).into()
        },
    );
}

#[test]
fn eight_threads_share_a_convolutional_model() {
    check_callers_get_their_own_bits(
        &Model::load(digits_file("digits.onnx")).unwrap(),
        |caller, turn| vec![random_tensor(caller as u64, &[1 + caller + 8 * turn, 1, 8, 8])],
    );
}

#[test]
fn a_context_stays_right_over_more_shapes_than_it_remembers() {
    let function = attention_model().compile(&Options::new()).unwrap();
    let mut context = function.context();
    for tokens in (0..40).chain((0..40).rev()) {
        let inputs = attention_inputs(7, 2, tokens);
        let fresh = function.run(&mut function.context(), named(&function, &inputs)).unwrap();
        assert_eq!(function.run(&mut context, named(&function, &inputs)).unwrap(), fresh);
    }
}

/// Losing one of these would break users' programs.
const _: () = {
    const fn is_shareable<T: Send + Sync + 'static>() {}
    is_shareable::<(Model, Function, Context, Options, Outputs, Tensor, bayplan::Error)>();
};

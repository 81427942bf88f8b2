//! A bad call gets a message with the cause and what was expected, and leaves the context usable.

mod support;

use bayplan::{ElementType, ErrorKind, Options, Target, Tensor};
use support::*;

#[test]
fn each_bad_call_is_explained_and_the_context_survives() {
    for target in [Target::Cpu, Target::Reference] {
        let function = attention_model().compile(&Options::new().target(target)).unwrap();
        let good = attention_inputs(0, 2, 3);
        let [ids, mask] = &good;
        let expected = function.run(&mut function.context(), named(&function, &good)).unwrap();
        let zeros = |element, shape: &[usize]| Tensor::zeros(element, shape).unwrap();

        let mut context = function.context();
        let mut check =
            |inputs: &[(&str, &Tensor)], output: Option<(&str, Tensor)>, message: &str| {
                let (inputs, mut output) =
                    (inputs.iter().map(|(name, tensor)| (name, tensor.view())), output);
                let outputs = output.iter_mut().map(|(name, tensor)| (name, tensor.view_mut()));
                let error = function.run_into(&mut context, inputs, outputs).unwrap_err();
                assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Argument, message));
                assert_eq!(function.run(&mut context, named(&function, &good)).unwrap(), expected);
            };

        check(&[("ids", ids)], None, "missing input: expected `mask` (f32[batch, 1, tokens])");
        check(
            &[("ids", ids), ("Mask", mask)],
            None,
            "the model has no input `Mask`: expected `ids` (i64[batch, tokens]), `mask` (f32[batch, 1, tokens])",
        );
        check(&[("ids", ids), ("ids", ids), ("mask", mask)], None, "input `ids` is given twice");
        check(
            &[("ids", &zeros(ElementType::I32, &[2, 3])), ("mask", mask)],
            None,
            "input `ids` has element type i32: expected i64[batch, tokens]",
        );
        check(
            &[("ids", &zeros(ElementType::I64, &[6])), ("mask", mask)],
            None,
            "input `ids` has shape [6]: expected i64[batch, tokens]",
        );
        check(
            &[("ids", ids), ("mask", &zeros(ElementType::F32, &[2, 3, 3]))],
            None,
            "input `mask` has shape [2, 3, 3]: expected f32[batch, 1, tokens]",
        );
        check(
            &[("ids", ids), ("mask", &zeros(ElementType::F32, &[2, 1, 4]))],
            None,
            "the input shapes do not fit the model: `ids` has shape [2, 3], `mask` has shape [2, 1, 4]\n\
             at Add `masked`: the lengths of a broadcast axis must be equal or 1, but are 3 and 4",
        );
        check(
            &[("ids", &Tensor::new(&[2, 3], &[0, 1, 2, 3, 4, 50_i64]).unwrap()), ("mask", mask)],
            None,
            "Gather `x`: index 50 is out of range for an axis of length 50",
        );

        let inputs = [("ids", ids), ("mask", mask)];
        check(
            &inputs,
            Some(("hidden", zeros(ElementType::F32, &[2, 96]))),
            "output `hidden` has shape [2, 96]: expected [2, 3, 96] for these inputs",
        );
        check(
            &inputs,
            Some(("hidden", zeros(ElementType::F64, &[2, 3, 96]))),
            "output `hidden` has element type f64: expected f32[?, tokens, 96]",
        );
    }
}

#[test]
fn a_context_works_only_with_its_own_function() {
    let [own, other] = [0; 2].map(|_| attention_model().compile(&Options::new()).unwrap());
    let error =
        other.run(&mut own.context(), named(&other, &attention_inputs(0, 1, 1))).unwrap_err();
    assert!(error.to_string().starts_with("the context belongs to another function"), "{error}");
}

#[test]
fn equal_names_on_two_axes_do_not_make_equal_lengths() {
    let model = Onnx::new().input("a", F32, "n").input("b", F32, "n").node("y Sub a b").output("y");
    let function = model.compile(&Options::new()).unwrap();
    let inputs =
        [Tensor::new(&[1], &[10_f32]).unwrap(), Tensor::new(&[3], &[1_f32, 2.0, 3.0]).unwrap()];
    let outputs = function.run(&mut function.context(), named(&function, &inputs)).unwrap();
    assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [9.0, 8.0, 7.0]);
}

#[test]
fn a_plan_past_the_size_limit_is_refused() {
    let function = attention_model().compile(&Options::new()).unwrap();
    for tokens in [1 << 20, usize::MAX] {
        let error =
            function.plan([("ids", &[1, tokens][..]), ("mask", &[1, 1, tokens])]).unwrap_err();
        assert!(error.to_string().contains("is over the limit of 1024 GiB"), "{error}");
    }
}

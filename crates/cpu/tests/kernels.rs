//! Every tuned kernel against its primitive's reference, at ragged sizes.

mod support;

use std::convert::identity;

use bayplan_cases::nodes::*;
use bayplan_graph::ValueId;
use bayplan_graph::ops::*;
use bayplan_tensor::ElementType;
use support::{Case, Check, reference_kernel};

/// Checks one node for each seed. Some are skipped, where the drawn sizes make no valid node. A test
/// would pass as well if the reference ran in the kernel's place, so none may.
fn for_seeds(count: u64, node: impl Fn(&mut Case) -> Option<ValueId>) {
    let (mut checked, mut untuned) = (0, Vec::new());
    for seed in 0..count {
        let mut case = Case::new(seed);
        let Some(result) = node(&mut case) else { continue };
        // Every other result stays in the arena, where it can overwrite an operand.
        let output = if seed % 2 == 0 { result } else { in_arena(&mut case, result) };
        let reference = reference_kernel(&case, result);
        if case.check(&[output], identity).iter().any(|step| step.kernel == reference) {
            untuned.push(seed);
        }
        checked += 1;
    }
    assert!(checked > count / 2, "only {checked} of {count} seeds made a node");
    assert_eq!(untuned, [0; 0]);
}

#[test]
fn matrix_products() {
    for_seeds(400, |case| matrix_product(case, ElementType::F32));
}

#[test]
fn matrix_products_of_doubles() {
    for_seeds(100, |case| matrix_product(case, ElementType::F64));
}

#[test]
fn convolutions() {
    for_seeds(400, convolution);
}

#[test]
fn depthwise_convolutions() {
    for_seeds(300, depthwise_convolution);
}

#[test]
fn convolutions_over_three_axes() {
    for_seeds(120, convolution_over_three_axes);
}

#[test]
fn pools() {
    for_seeds(450, pool);
}

#[test]
fn element_wise_functions() {
    for_seeds(600, element_wise_function);
}

#[test]
fn softmax_and_norms() {
    for_seeds(300, softmax_or_norm);
}

#[test]
fn reductions() {
    for_seeds(300, reduction);
}

#[test]
fn strided_copies_of_every_width() {
    use ElementType::*;
    for_seeds(500, |case| strided_copy(case, &[F32, F32, I8, F16, I64]));
}

#[test]
fn gathers() {
    for_seeds(400, |case| gather(case, ElementType::ALL));
}

/// Few distinct values, so that there are ties, with both zeros and sometimes infinities or NaN.
fn coarse_floats(case: &mut Case, shape: &[usize]) -> ValueId {
    let (x, steps) = (sometimes_nan(case, shape), case.pick(&[0.6, 2.0, 500.0]));
    let x = case.builder.binary_scalar(Binary::Mul, x, steps).unwrap();
    let x = case.builder.unary(Unary::Round, x).unwrap();
    let last = case.pick(&[Unary::Neg, Unary::Neg, Unary::Reciprocal, Unary::Log]);
    case.builder.unary(last, x).unwrap()
}

#[test]
fn logic_comparisons_and_selection() {
    use ElementType::{Bool, F32, I32, I64};
    for_seeds(500, |case| {
        let rank = case.rng.usize(..4);
        let full = shape(case, rank);
        let operand = |case: &mut Case, element, limit| {
            let shape = broadcastable_to(case, &full);
            match element {
                F32 => coarse_floats(case, &shape),
                _ => values(case, element, &shape, limit),
            }
        };
        match case.rng.u8(..3) {
            0 => {
                let [a, b] = [0; 2].map(|_| operand(case, Bool, 1.0));
                let function = case.pick(&[Binary::And, Binary::Equal, Binary::Or]);
                let not_a = case.builder.unary(Unary::Not, a).ok()?;
                case.builder.binary(function, not_a, b).ok()
            }
            1 => {
                let element = case.pick(&[F32, F32, I32, I64]);
                let [a, b] = [0; 2].map(|_| operand(case, element, 3.0));
                let function = case.pick(&[Binary::Equal, Binary::Less, Binary::LessEqual]);
                case.builder.binary(function, a, b).ok()
            }
            _ => {
                let element = case.pick(ElementType::ALL);
                let operands = [Bool, element, element].map(|ty| operand(case, ty, 100.0));
                case.builder.add(Select, &operands).ok()
            }
        }
    });
}

/// The last digits of a large value would pass within the tolerance, so its low byte is checked
/// too.
fn check_exactly(mut case: Case, result: ValueId) {
    case.builder.set_origin("the low byte".into());
    let bits = match case.builder.ty(result).element {
        ElementType::F16 | ElementType::BF16 => {
            case.builder.add(BitCast { to: ElementType::U16 }, &[result]).unwrap()
        }
        ElementType::F32 => case.builder.add(BitCast { to: ElementType::U32 }, &[result]).unwrap(),
        _ => result,
    };
    let low_byte = case.builder.cast(bits, ElementType::U8).unwrap();
    case.check_tuned(&[result, low_byte], identity);
}

#[test]
fn casts() {
    use ElementType::{Bool, F16, F32, F64, I64};
    let types = ElementType::ALL;
    for (from, to) in types.iter().flat_map(|&from| types.iter().map(move |&to| (from, to))) {
        if from == to {
            continue;
        }
        // A float that does not fit in `i32` gives any value in that and in narrower types.
        let is_wide = |ty| matches!(ty, Bool | F16 | F32 | F64 | I64);
        let huge: f64 = match from {
            F16 if !is_wide(to) => 6e4,
            _ if is_wide(from) && is_wide(to) => 1e20,
            _ => 2e9,
        };
        let large = if from == F16 { huge.min(7e4) } else { 7e4 };
        for (len, limit) in [(1, 3.0), (37, 3.0), (70, 1e-4), (17_000, large), (333, huge)] {
            let mut case = Case::new(len as u64);
            let x = values(&mut case, from, &[len], limit);
            let result = case.builder.cast(x, to).unwrap();
            check_exactly(case, result);
        }
    }
}

#[test]
fn counting() {
    for len in [0_usize, 1, 19, 40_000] {
        let mut case = Case::new(0);
        let result = case.builder.add(Iota { len: len.into() }, &[]).unwrap();
        check_exactly(case, result);
    }
}

#[test]
fn positions_of_extremes() {
    for_seeds(500, |case| {
        let len = case.pick(&[1, 2, 15, 16, 17, 33, 70, 1030]);
        let shape = [case.pick(&[0, 1, 3, 9]), len, case.pick(&[1, 1, 1, 3, 16, 37])];
        let x = coarse_floats(case, &shape);
        let (least, last) = (case.rng.bool(), case.rng.bool());
        case.builder.add(ArgExtreme { axis: 1, least, last }, &[x]).ok()
    });
}

#[test]
fn arithmetic_in_f64() {
    for (seed, function) in (0..).zip([Binary::Add, Binary::Div, Binary::Mul, Binary::Sub]) {
        let mut case = Case::new(seed);
        let [a, b] =
            [[3, 37], [3, 1]].map(|shape| values(&mut case, ElementType::F64, &shape, 9.0));
        let result = case.builder.binary(function, a, b).unwrap();
        case.check_tuned(&[result], identity);
    }
}

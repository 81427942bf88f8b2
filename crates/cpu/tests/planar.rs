//! Seeded convolutions whose vectors span pixels, in every layout, against the reference.

mod support;

use std::convert::identity;

use bayplan_cases::nodes::{sometimes_nan, with_epilogue};
use bayplan_graph::ValueId;
use bayplan_graph::ops::{Conv, Epilogue, Transpose, Unary, Window};
use bayplan_plan::report::StepReport;
use support::{Case, Check};

/// A channels-last image that takes one piece or several, and the weights and window for it.
fn layer(case: &mut Case, [groups, inputs, outputs]: [usize; 3]) -> (Vec<usize>, ValueId, Conv) {
    let small: &[&[usize]] = &[&[70], &[9, 8], &[30, 3], &[3, 5, 9]];
    let large: &[&[usize]] = &[&[4500], &[21, 300], &[3, 70, 33]];
    let lengths = case.pick(if groups * inputs * outputs <= 4 && case.seed.is_multiple_of(2) {
        large
    } else {
        small
    });
    let mut window = case.window(lengths.len());
    let mut kernel: Vec<_> = lengths.iter().map(|_| case.pick(&[1, 2, 3, 5])).collect();
    match case.rng.u8(..6) {
        0 => {
            kernel.fill(1);
            window.strides.fill(1);
            [&mut window.before, &mut window.after].into_iter().for_each(|it| it.fill(0.into()));
        }
        1 => {
            window.dilations.fill(case.pick(&[3, 6]));
            window.before.fill(12.into());
        }
        _ => {}
    }
    let weights = case.constant(&[&[groups * outputs, inputs], &kernel[..]].concat());
    let image = [&[case.pick(&[1, 2])], lengths, &[groups * inputs]].concat();
    (image, weights, Conv { window, groups, ..Conv::default() })
}

fn count(steps: &[StepReport], word: &str) -> usize {
    steps.iter().filter(|step| step.kernel.contains(word)).count()
}

#[test]
fn few_filters_with_any_epilogue() {
    let kinds =
        [[1, 1, 1], [1, 1, 4], [1, 2, 2], [3, 1, 1], [1, 17, 7], [19, 1, 2], [7, 3, 5], [9, 4, 4]];
    let mut checked = 0;
    for seed in 0..160 {
        let mut case = Case::new(seed);
        let channels = case.pick(&kinds);
        let (image, weights, conv) = layer(&mut case, channels);
        let factors = [sometimes_nan(&mut case, &image), weights];
        let make = |epilogue| Conv { epilogue, ..conv.clone() }.into();
        let Some(y) = with_epilogue(&mut case, factors, make) else { continue };
        checked += count(&case.check(&[y], identity), "planar");
    }
    assert!(checked > 100, "only {checked} were planar");
}

#[test]
fn transposes_around_a_convolution_are_left_out() {
    let kinds = [[1, 1, 1], [1, 1, 40], [1, 2, 2], [1, 3, 1], [1, 9, 15], [20, 1, 1], [3, 2, 7]];
    let mut alone = 0;
    for seed in 0..160 {
        let mut case = Case::new(seed);
        let channels @ [groups, _, outputs] = case.pick(&kinds);
        let (mut image, weights, conv) = layer(&mut case, channels);
        image[1..].rotate_right(1);
        let (planes, to_planes) =
            (sometimes_nan(&mut case, &image), Transpose::channels_first(image.len()));
        let x = case.builder.transpose(planes, &Transpose::inverse(&to_planes.axes)).unwrap();
        let epilogue = Epilogue {
            bias: true,
            then: case.rng.bool().then_some(Unary::Tanh),
            ..Epilogue::default()
        };
        let bias = case.constant(&[groups * outputs]);
        let Ok(mut y) = case.builder.add(Conv { epilogue, ..conv }, &[x, weights, bias]) else {
            continue;
        };
        if groups * outputs > 1 {
            y = case.builder.add(to_planes, &[y]).unwrap();
        }
        let steps = case.check(&[y], identity);
        alone += usize::from(count(&steps, "planar") == 1 && count(&steps, "transpose") == 0);
    }
    assert!(alone > 60, "only {alone} had no transposes");
}

#[test]
fn layers_of_one_channel_within_a_network_stay_in_bands() {
    let mut case = Case::new(0);
    let (planes, to_planes) = (case.input(&[1, 3, 300, 40], 0), Transpose::channels_first(4));
    let mut x = case.builder.transpose(planes, &Transpose::inverse(&to_planes.axes)).unwrap();
    for shape in [[1, 3, 3, 3], [16, 1, 3, 3], [1, 16, 3, 3], [2, 1, 3, 3]] {
        let pads = vec![1.into(); 2];
        let window = Window {
            strides: vec![1; 2],
            dilations: vec![1; 2],
            before: pads.clone(),
            after: pads,
        };
        let weights = case.constant(&shape);
        x = case.builder.add(Conv { window, ..Conv::default() }, &[x, weights]).unwrap();
    }
    let y = case.builder.add(to_planes, &[x]).unwrap();
    let steps = case.check(&[y], identity);
    assert_eq!(count(&steps, "conv"), 4);
    assert!(steps.iter().all(|step| step.group.is_some()), "{steps:#?}");
}

#[test]
fn a_result_that_is_wanted_in_both_layouts_is_computed_once() {
    for wants_both in [false, true] {
        let mut case = Case::new(0);
        let factors = [case.input(&[1, 20, 20, 2], 0), case.constant(&[32, 2, 2, 2])];
        let mut window = case.window(2);
        window.strides.fill(1);
        let y = case.builder.add(Conv { window, ..Conv::default() }, &factors).unwrap();
        let planes = case.builder.add(Transpose::channels_first(4), &[y]).unwrap();
        let steps = case.check(&[planes, y][..1 + usize::from(wants_both)], identity);
        assert_eq!(
            (count(&steps, "conv"), count(&steps, "transpose")),
            (1, usize::from(wants_both))
        );
    }
}

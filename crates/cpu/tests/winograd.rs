//! Winograd's convolutions against the reference.

mod support;

use std::convert::identity;

use bayplan_cases::nodes::{winograd_convolution, with_epilogue};
use bayplan_graph::Size;
use bayplan_graph::ops::{Conv, Window};
use bayplan_kernels::winograd::Filters;
use bayplan_tensor::Tensor;
use support::{Case, Check, Targets};

#[test]
fn tiles_and_bands_cover_ragged_images_with_any_epilogue() {
    let mut tiles_seen = [0; 2];
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let y = winograd_convolution(&mut case);
        // Dark pixels send some tiles of the later cases to the direct method, or all of them.
        let channels = case.inputs[0].shape()[3];
        let share = [0.0, 0.0, 0.02, 0.5][seed as usize % 4];
        for pixel in case.inputs[0].as_mut_slice::<f32>().unwrap().chunks_mut(channels) {
            if case.rng.f32() < share {
                pixel.fill(0.0);
            }
        }
        let steps = case.check(&[y], identity);
        for (seen, name) in tiles_seen.iter_mut().zip(["Winograd 2x2", "Winograd 4x4"]) {
            *seen += steps.iter().filter(|step| step.kernel.contains(name)).count();
        }
    }
    assert!(tiles_seen[0] >= 2 && tiles_seen[1] >= 15, "{tiles_seen:?}");
}

/// The checks run on three threads, which here get two images each, or three rows of tiles.
#[test]
fn threads_take_images_or_rows_of_their_own() {
    for (seed, shape) in (0..).zip([[6, 13, 15, 16], [2, 34, 41, 16], [1, 36, 40, 16]]) {
        let mut case = Case::new(seed);
        let (x, pads) = (case.input(&shape, 3), vec![Size::ONE; 2]);
        let weights = Vec::from_iter((0..16 * 16 * 9).map(|_| case.rng.f32() * 2.0 - 1.0));
        let weights = case.builder.constant(Tensor::new(&[16, 16, 3, 3], &weights).unwrap());
        let window = Window {
            strides: vec![1; 2],
            dilations: vec![1; 2],
            before: pads.clone(),
            after: pads,
        };
        let make = |epilogue| Conv { window: window.clone(), groups: 1, epilogue }.into();
        let y = with_epilogue(&mut case, [x, weights], make).unwrap();
        let steps = case.check(&[y], identity);
        assert!(steps.iter().any(|step| step.kernel.contains("Winograd 4x4")), "{steps:?}");
    }
}

const SIDE: usize = 24;

/// Convolves an image of `channels` with 32 filters, pads by 1, and gives `check` the outputs.
/// Returns whether that took Winograd's method.
fn convolve(channels: usize, image: &[f32], weights: &[f32], check: impl Fn(&[f32])) -> bool {
    let mut case = Case::new(0);
    let (shape, pads) = ([1, SIDE, SIDE, channels], vec![Size::ONE; 2]);
    let x = case.input(&shape, 1);
    let weights = case.builder.constant(Tensor::new(&[32, channels, 3, 3], weights).unwrap());
    let window =
        Window { strides: vec![1; 2], dilations: vec![1; 2], before: pads.clone(), after: pads };
    let y = case.builder.add(Conv { window, ..Conv::default() }, &[x, weights]).unwrap();
    let graph = case.finish(&[y]);
    let steps = Targets::new(&mut case, graph)
        .run(&[Tensor::new(&shape, image).unwrap()], |_, outputs| {
            check(outputs[0].as_slice().unwrap())
        });
    steps[0].kernel.contains("Winograd")
}

/// The terms of one output's sum.
fn terms<'a>(image: &'a [f32], weights: &'a [f32], output: usize) -> impl Iterator<Item = f64> {
    let (channels, pixel) = (image.len() / (SIDE * SIDE), output / 32);
    let filter = &weights[output % 32 * channels * 9..][..channels * 9];
    filter.iter().enumerate().filter_map(move |(at, &weight)| {
        let y = (pixel / SIDE + at % 9 / 3).checked_sub(1).filter(|&y| y < SIDE)?;
        let x = (pixel % SIDE + at % 3).checked_sub(1).filter(|&x| x < SIDE)?;
        Some(f64::from(weight) * f64::from(image[(y * SIDE + x) * channels + at / 9]))
    })
}

fn noise(rng: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

#[test]
fn each_error_is_small_against_the_terms_of_its_own_sum() {
    for (seed, channels) in (0..).zip([16, 16, 16, 16, 16, 32, 800]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let weights = noise(&mut rng, 32 * channels * 9);
        let mut image = noise(&mut rng, SIDE * SIDE * channels);
        // Patches of any brightness, from black to where the transforms would overflow.
        let levels = [[0.0, 1.0], [1.0, 25.0], [1e-30, 1e-24], [1.0, 1e20], [4e35, 1e36]];
        let levels = levels[seed as usize % levels.len()];
        for (at, value) in image.iter_mut().enumerate() {
            let (y, x) = (at / channels / SIDE, at / channels % SIDE);
            *value *= levels[(y / 7 + x / 9) % 2];
        }
        let sums: Vec<_> = (0..SIDE * SIDE * 32)
            .step_by(1 + channels / 16)
            .map(|output| {
                let terms = || terms(&image, &weights, output);
                (output, terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>())
            })
            .collect();
        assert!(convolve(channels, &image, &weights, |found| {
            for &(output, sum, size) in &sums {
                let error = (f64::from(found[output]) - sum).abs();
                assert!(error <= 2e-5 * size, "seed {seed}: {error:e} of {size:e} at {output}");
            }
        }));
    }
}

#[test]
fn filters_made_by_hand_keep_exact_values_and_signs() {
    let mut rng = fastrand::Rng::with_seed(0);
    let trained = noise(&mut rng, 32 * 16 * 9);
    // The mask has a hole only in its first channel, so every tile is even.
    let is_hole = |at: usize| at.is_multiple_of(16) && at / 16 % SIDE < 9;
    let mask: Vec<_> = (0..SIDE * SIDE * 16).map(|at| f32::from(!is_hole(at))).collect();
    assert!(convolve(16, &mask, &trained, |_| {}));

    let by_hand: [&dyn Fn(usize, f32) -> f32; 6] = [
        &|_, _| 1.0,
        &|_, weight| (weight * 5.0).round() / 8.0,
        &|_, weight| (weight * 1e4).round(),
        &|at, _| if at < 9 { 1.0 / 9.0 } else { 0.0 },
        &|at, weight| if at < 9 { weight } else { 0.0 },
        &|at, weight| if at == 0 { f32::INFINITY } else { weight },
    ];
    for (kind, make) in by_hand.into_iter().enumerate() {
        // One such filter among trained ones is enough.
        let mut weights = trained.clone();
        (0..16 * 9).for_each(|at| weights[at] = make(at, trained[at]));
        assert!(!convolve(16, &mask, &weights, |found| {
            for output in (0..found.len()).step_by(32) {
                let sum = terms(&mask, &weights, output).sum::<f64>() as f32;
                if kind < 3 || sum == 0.0 || sum.is_infinite() {
                    assert_eq!(found[output], sum, "kind {kind} at {output}");
                }
            }
        }));
    }
}

#[test]
fn large_weights_on_small_images_take_the_smaller_tile_or_none() {
    let tile = |channels, side| {
        Filters::choose(channels, channels, Some([side; 2]), false).map(|it| it.tile)
    };
    assert_eq!(
        [tile(64, 56), tile(512, 7), tile(512, 2), tile(24, 56)],
        [Some(4), Some(2), None, None]
    );
}

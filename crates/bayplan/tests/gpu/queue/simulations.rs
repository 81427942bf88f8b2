//! The queue's two examples, against the CPU.

#[path = "../../../examples/rsim/radiosity.rs"]
mod radiosity;
#[path = "../../../examples/wave_sim/wave.rs"]
mod wave;

use super::*;

type Program = fn(&mut Queue) -> Result<Buffer<f32, 2>>;

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= 1e-4));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_examples_agree_with_the_cpu_and_resize_nothing() {
    let programs: [Program; 2] =
        [|queue| wave::submit(queue, 75, 100), |queue| radiosity::submit(queue, 70, 40)];
    for program in programs {
        let run = |nodes, options: Options| {
            let run = |queue: &mut Queue| {
                let result = program(queue)?;
                Ok((values(queue, &result), queue.counters().resizes))
            };
            simulate(nodes, &options, run).unwrap()
        };
        let (expected, _) = run(1, defaults()).remove(0);
        for (nodes, devices) in [(1, 1), (1, 2), (2, 2)] {
            for (found, resizes) in run(nodes, on_gpus(devices)) {
                assert_close(&found, &expected);
                assert_eq!(resizes, 0, "{nodes} nodes of {devices} devices");
            }
        }
    }
}

/// In the example every coupling is 1, and so is all light, whichever elements are read.
#[test]
#[ignore = "needs a GPU adapter"]
fn radiosity_follows_uneven_couplings() {
    let (size, steps, mut rng) = (9, 12, fastrand::Rng::with_seed(1));
    let couplings = Vec::from_iter((0..size * size).map(|_| 2.0 * rng.f32()));
    let mut expected = vec![1.0; size];
    for step in 1..steps {
        for (patch, couplings) in couplings.chunks(size).enumerate() {
            let earlier: f32 = (0..step).map(|time| expected[time * size + patch]).sum();
            expected.push(earlier / step as f32 * couplings.iter().sum::<f32>() / size as f32);
        }
    }
    let mut queue = Queue::new(&on_gpus(2)).unwrap();
    let coupling = queue.buffer_from("k", [size, size], couplings).unwrap();
    let light = queue.buffer("rad", [steps, size]).unwrap();
    radiosity::submit_to_gpus(&mut queue, &coupling, &light).unwrap();
    assert_close(&values(&mut queue, &light), &expected);
}

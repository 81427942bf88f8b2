//! Runs a graph of fixed shapes on seeded inputs, to check or to time its shaders.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Invalid};
use bayplan_plan::backend::Backend;
use bayplan_plan::{Budget, Host, PlannedRunner, ResidentInput, RunError, Signature, trace};
use bayplan_tensor::{ElementType, Tensor};

use crate::{Gpu, GpuBackend, GpuDevice, GpuError, GpuTensor, Settings};

/// How far two orders of summing may differ, as a share of the largest result.
const TOLERANCE: f32 = 1e-4;
/// Two units in the last place of an `f16`, for shaders that round their operands to that.
const HALF_TOLERANCE: f32 = 2.0 / 1024.0;

pub(crate) struct Trial {
    backend: GpuBackend,
    signature: Signature,
    inputs: Vec<GpuTensor>,
}

/// A trial with its kernels chosen and its memory laid out.
pub(crate) struct Attempt<'a> {
    trial: &'a Trial,
    runner: PlannedRunner<GpuDevice>,
}

impl Trial {
    /// The graph's inputs must be `f32`.
    pub fn new(
        gpu: &Gpu,
        graph: &Graph,
        settings: &Settings,
        host: impl Host + 'static,
    ) -> Result<Self, GpuError> {
        let mut backend = crate::compile(graph.clone(), gpu, settings, host);
        backend.setup_runs().map_err(failed)?;
        let (signature, mut inputs) = (Signature::of(graph), Vec::new());
        for (port, seed) in signature.inputs.iter().zip(0..) {
            let shape = port.ty.fixed_shape().expect("a trial has no free axes");
            inputs.push(GpuTensor::upload(gpu, seeded(&shape, seed).map_err(refused)?.view())?);
        }
        Ok(Self { backend, signature, inputs })
    }

    pub fn attempt(&self) -> Attempt<'_> {
        Attempt { trial: self, runner: self.backend.planned_runner() }
    }

    pub fn outputs(&self) -> Result<Vec<Tensor>, GpuError> {
        // Its steps do not belong in a trace that the caller is recording.
        trace::record(&Arc::default(), || self.attempt().outputs())
    }
}

impl Attempt<'_> {
    pub fn outputs(&mut self) -> Result<Vec<Tensor>, GpuError> {
        self.run()?.iter().map(|output| output.download().map_err(failed)).collect()
    }

    /// The time of one run's kernels, by the device's own clock.
    pub fn time(&mut self) -> Result<Duration, GpuError> {
        let log = Arc::default();
        trace::record(&log, || trace::run(|| self.run()))?;
        let log = log.lock().map_err(refused)?;
        let steps = log.steps.iter().filter(|step| step.first_call.flops > 0.0);
        Ok(steps.flat_map(|step| &step.totals).map(|total| total.time).sum())
    }

    fn run(&mut self) -> Result<Vec<GpuTensor>, GpuError> {
        let Trial { signature, inputs, .. } = self.trial;
        let (mut sizes, mut budget) = (SizeValues::default(), Budget::UNLIMITED);
        signature.evaluate(|position| &inputs[position].shape, &mut sizes).map_err(refused)?;
        let inputs = Vec::from_iter(inputs.iter().map(ResidentInput::Device));
        self.runner.run_resident(signature, &mut sizes, &mut budget, &inputs).map_err(failed)
    }
}

/// Numbers between -1 and 1 that an `f16` holds exactly.
pub(crate) fn seeded(shape: &[usize], seed: u64) -> Result<Tensor, Invalid> {
    let (mut tensor, mut rng) =
        (Tensor::zeros(ElementType::F32, shape)?, fastrand::Rng::with_seed(seed));
    tensor.as_mut_slice()?.fill_with(|| f32::from(rng.i16(-1023..1024)) / 1024.0);
    Ok(tensor)
}

/// `is_rounded` says whether tensor cores gave what was `found`.
pub(crate) fn agree(found: &Tensor, expected: &Tensor, is_rounded: bool) -> bool {
    let (Ok(found), Ok(expected)) = (found.as_slice::<f32>(), expected.as_slice::<f32>()) else {
        return false;
    };
    let peak = expected.iter().filter(|it| it.is_finite()).fold(0.0, |peak, it| it.abs().max(peak));
    let allowed = peak * if is_rounded { HALF_TOLERANCE } else { TOLERANCE };
    let is_close =
        |(a, b): (&f32, &f32)| (a - b).abs() <= allowed || a == b || (a.is_nan() && b.is_nan());
    found.len() == expected.len() && found.iter().zip(expected).all(is_close)
}

pub(crate) fn refused(cause: impl Display) -> GpuError {
    GpuError::Refused(cause.to_string())
}

fn failed(error: RunError) -> GpuError {
    match error {
        RunError::Resources(lack) => GpuError::Resources(lack),
        other => refused(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_is_noticed() {
        let agrees = |last: f32, is_rounded| {
            let [found, expected] =
                [last, 1.0].map(|it| Tensor::new(&[3], &[f32::INFINITY, -10.0, it]).unwrap());
            agree(&found, &expected, is_rounded)
        };
        assert!(agrees(1.0005, false) && !agrees(1.002, false));
        assert!(agrees(1.002, true) && !agrees(1.03, true));
        assert!(!agrees(f32::NAN, true));
    }
}

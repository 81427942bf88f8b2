//! One turn of the GPU: uploads, kernels and downloads, in one submission.

use std::ops::Range;

use bayplan_graph::backend::Call;
use bayplan_graph::ops::resolve_index;
use bayplan_graph::size::SizeValues;
use bayplan_graph::{RunError, trace};
use bayplan_tensor::TensorView;
use bayplan_tensor::scalar::ReadScalars;

use super::Memory;
use super::bound::Bound;
use super::timing::Stopwatch;
use crate::backend::Resources;
use crate::program::{Action, Computation, HostSource, Program};
use crate::tensor::copy;
use crate::{GpuError, GpuTensor};

pub(super) fn run(
    resources: &Resources,
    steps: Range<usize>,
    call: &mut Call<'_, '_, '_>,
) -> Result<(), RunError> {
    let (Resources { gpu, program, .. }, memory) = (resources, call.room.memory.get::<Memory>());
    check_indices(program, memory, steps.clone(), call.inputs, call.sizes)?;
    let is_read_back = program.steps[steps.clone()].iter().any(|step| match step.action {
        Action::Download { value, .. } => value.is_some() || !memory.residents.keeps_outputs(),
        _ => false,
    });
    if is_read_back {
        memory.device.grow_readback(resources, call.budget)?;
    }

    let uploads = trace::phase("upload", || upload(resources, memory, steps.clone(), call.inputs))?;
    let stopwatch = Stopwatch::start(gpu, steps.clone())?;
    let encoded = memory.device.encoded.take_if(|(first, _)| *first == steps.start);
    let kernels = match (&stopwatch, encoded) {
        (Some(stopwatch), _) => stopwatch.encode(resources, memory.device.selected())?,
        (None, Some((_, kernels))) => kernels,
        (None, None) => encode(resources, memory.device.selected(), steps.clone())?,
    };
    let downloads = encode_downloads(resources, memory, steps.clone(), call.sizes)?;
    let submission = gpu.submit_all(uploads.into_iter().chain([kernels, downloads]))?;

    // wgpu cannot submit commands twice, so the next run's are encoded while the GPU is busy.
    if memory.device.selected().has_run && memory.device.encoded.is_none() {
        memory.device.encoded =
            Some((steps.start, encode(resources, memory.device.selected(), steps.clone())?));
    }
    if let Some(stopwatch) = stopwatch {
        stopwatch.note(resources, submission.clone(), call.sizes)?;
    }
    if is_read_back {
        memory.device.under_way = None;
        return trace::phase("wait and download", || deliver(resources, submission, steps, call));
    }
    // A caller that never waits gets only one submission ahead.
    let earlier = memory.device.under_way.replace(submission);
    Ok(earlier.map_or(Ok(()), |earlier| gpu.wait_for(Some(earlier)))?)
}

/// Shaders cannot fail, and take their indices to be in range.
fn check_indices(
    program: &Program,
    memory: &Memory,
    steps: Range<usize>,
    inputs: &[TensorView<'_>],
    sizes: &SizeValues,
) -> Result<(), RunError> {
    for (step, own) in
        program.steps[steps.clone()].iter().zip(&memory.device.selected().layout.steps[steps])
    {
        if let (Action::Compute(Computation { indices: Some((value, len)), .. }), 1..) =
            (&step.action, own.bytes)
        {
            let (indices, len) =
                (memory.host.view(program, *value, inputs), sizes.get(*len) as usize);
            let check = |at| resolve_index(indices.get(at), len).map(drop);
            (0..indices.len())
                .try_for_each(check)
                .map_err(|it| RunError::node(&step.label.origin, it))?;
        }
    }
    Ok(())
}

/// Inputs that are on the device are copied into the arena too, so that its bindings never change.
fn upload(
    Resources { gpu, program, .. }: &Resources,
    memory: &Memory,
    steps: Range<usize>,
    inputs: &[TensorView<'_>],
) -> Result<Option<wgpu::CommandBuffer>, GpuError> {
    let (layout, arena, mut encoder) =
        (&memory.device.selected().layout, memory.device.arena(), None);
    gpu.checked(|| {
        for (step, own) in program.steps[steps.clone()].iter().zip(&layout.steps[steps]) {
            let (Action::Upload { value }, offset) =
                (&step.action, layout.range(step.buffer).start)
            else {
                break;
            };
            if let HostSource::Input(position) = program.host_values[*value].source
                && let Some(tensor) = memory.residents.input(position)
            {
                copy(
                    encoder.get_or_insert_with(|| gpu.encoder()),
                    (&tensor.buffer, 0),
                    (arena, offset),
                    own.bytes,
                );
            } else {
                gpu.write(arena, offset, memory.host.view(program, *value, inputs).as_bytes());
            }
        }
        encoder.map(wgpu::CommandEncoder::finish)
    })
}

fn encode(
    resources: &Resources,
    bound: &Bound,
    steps: Range<usize>,
) -> Result<wgpu::CommandBuffer, GpuError> {
    resources.gpu.encode(|encoder| {
        bound.dispatch(resources, steps, &mut encoder.begin_compute_pass(&Default::default()))
    })
}

fn encode_downloads(
    Resources { gpu, program, .. }: &Resources,
    Memory { device, residents, .. }: &mut Memory,
    steps: Range<usize>,
    sizes: &SizeValues,
) -> Result<wgpu::CommandBuffer, GpuError> {
    let (layout, mut copies) = (&device.selected().layout, Vec::new());
    for (step, own) in program.steps[steps.clone()].iter().zip(&layout.steps[steps]) {
        let Action::Download { value, outputs } = &step.action else { continue };
        let (from, ty) = (layout.range(step.buffer).start, &step.label.ty);
        if value.is_some() || !residents.keeps_outputs() {
            copies.push((from, device.readback().buffer().clone(), own.readback_offset, own.bytes));
        }
        if residents.keeps_outputs() && !outputs.is_empty() {
            let tensor = GpuTensor::unfilled(gpu, ty.element, sizes.dims(&ty.shape))?;
            outputs.iter().for_each(|&position| residents.outputs[position] = Some(tensor.clone()));
            copies.push((from, tensor.buffer, 0, own.bytes));
        }
    }
    gpu.encode(|encoder| {
        for (from, target, to, bytes) in copies {
            copy(encoder, (device.arena(), from), (&target, to), bytes);
        }
    })
}

fn deliver(
    Resources { gpu, program, .. }: &Resources,
    submission: wgpu::SubmissionIndex,
    steps: Range<usize>,
    call: &mut Call<'_, '_, '_>,
) -> Result<(), RunError> {
    let Memory { device, host, residents, .. } = call.room.memory.get();
    device.readback().read(gpu, submission, |all| {
        for (step, own) in
            program.steps[steps.clone()].iter().zip(&device.selected().layout.steps[steps])
        {
            let Action::Download { value, outputs } = &step.action else { continue };
            let bytes = &all[own.readback_offset..][..own.bytes];
            if let Some(value) = *value {
                let mut tensor = host.take(program, value, call.sizes, call.budget)?;
                tensor.view_mut().as_mut_bytes().copy_from_slice(bytes);
                host.put(value, tensor);
            }
            for &position in outputs.iter().filter(|_| !residents.keeps_outputs()) {
                call.outputs[position].as_mut_bytes().copy_from_slice(bytes);
            }
        }
        Ok(())
    })?
}

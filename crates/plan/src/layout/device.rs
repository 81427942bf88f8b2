//! The device's half of a layout: its arena, and the launch of each of its kernels.

use std::ops::Range;

use bayplan_graph::size::SizeValues;

use super::ArenaLayout;
use crate::device::{COPY_ALIGNMENT, DevicePlace, PlacedLaunch};
use crate::program::Program;
use crate::step::{Action, DeviceCall, Place, Step, TensorRef};
use crate::{Device, RunError};

/// In a program with caches, smaller buffers take a power of two. Those that grow with each token,
/// such as a mask, then seldom move the others.
const ROUNDED_BYTES: usize = 1 << 20;

pub(crate) struct DeviceLayout<D: Device> {
    pub arena: ArenaLayout,
    /// For each step. Only those that are submitted to the device are filled in.
    pub steps: Vec<StepLayout<D::Launch>>,
    /// For each submission, its launches bound to the present arena, once it has run there.
    pub commands: Vec<Option<D::Commands>>,
}

pub(crate) struct StepLayout<L> {
    /// The size of the result, without padding.
    pub bytes: usize,
    /// `None` for a copy, and for a kernel whose result is empty.
    pub launch: Option<L>,
    /// The values of the [sizes that it can read](DeviceCall::size_reads), when it was prepared.
    prepared_for: Vec<i64>,
    /// Whether it was prepared after its submission was last bound.
    is_new: bool,
    pub scratch_bytes: usize,
    /// Where a download passes through the readback buffer.
    pub readback_offset: usize,
}

impl<L: PartialEq> StepLayout<L> {
    fn new() -> Self {
        Self {
            bytes: 0,
            launch: None,
            prepared_for: Vec::new(),
            is_new: true,
            scratch_bytes: 0,
            readback_offset: 0,
        }
    }

    /// Keeps the launch that it has, if none of the sizes that it can read has changed.
    fn prepare<D: Device<Launch = L>>(
        &mut self,
        device: &D,
        (step, call): (&Step, &DeviceCall),
        sizes: &SizeValues,
    ) -> Result<(), RunError> {
        let prepare = || device.prepare(call.kernel, &step.origin, sizes);
        let values = call.size_reads.iter().flatten().map(|&size| sizes.get(size));
        if let (Some(launch), Some(_)) = (&self.launch, &call.size_reads)
            && values.clone().eq(self.prepared_for.iter().copied())
        {
            debug_assert!(prepare().is_ok_and(|it| it.0 == *launch), "at {}", step.origin);
            return Ok(());
        }
        (self.launch, self.scratch_bytes, self.is_new) = (None, 0, true);
        if self.bytes > 0 {
            let (launch, scratch_bytes) = prepare()?;
            (self.launch, self.scratch_bytes) = (Some(launch), scratch_bytes);
            self.prepared_for = values.collect();
        }
        Ok(())
    }
}

impl<D: Device> DeviceLayout<D> {
    pub(super) fn new() -> Self {
        Self { arena: ArenaLayout::default(), steps: Vec::new(), commands: Vec::new() }
    }

    /// Sizes the buffers and prepares the launches of one stage's `steps`. Returns the most that one
    /// of its submissions downloads.
    pub(super) fn measure(
        &mut self,
        device: &D,
        program: &Program,
        steps: Range<usize>,
        sizes: &SizeValues,
    ) -> Result<usize, RunError> {
        self.arena.buffer_bytes.resize(program.device_schedule.buffer_count(), 0);
        self.steps.resize_with(program.steps.len(), StepLayout::new);
        self.commands.resize_with(program.submissions.len(), || None);
        let has_caches = !program.device_caches.is_empty();
        let room = |bytes: usize| {
            let is_rounded = has_caches && bytes < ROUNDED_BYTES;
            device.padded(if is_rounded { bytes.next_power_of_two() } else { bytes })
        };
        let mut readback_bytes = 0;
        for (submission, commands) in program.submissions.iter().zip(&mut self.commands) {
            if !steps.contains(&submission.start) {
                continue;
            }
            commands.take_if(|_| !has_caches);
            let mut downloaded = 0;
            for index in submission.clone() {
                let (step, own) = (&program.steps[index], &mut self.steps[index]);
                own.bytes = step.result_bytes(sizes)?;
                let subject = || format!("{}: {}", step.origin, step.result.describe(sizes));
                device.check_tensor(own.bytes / step.result.element_bytes(), &subject)?;
                if let Some(buffer) = step.result.device_buffer() {
                    self.arena.buffer_bytes[buffer.0] = room(own.bytes);
                }
                match &step.action {
                    Action::Launch(call) => {
                        own.prepare(device, (step, call), sizes)?;
                        self.arena.buffer_bytes[call.scratch.0] =
                            if own.bytes > 0 { room(own.scratch_bytes) } else { 0 };
                    }
                    Action::Download => {
                        own.readback_offset = downloaded;
                        downloaded += own.bytes.next_multiple_of(COPY_ALIGNMENT);
                    }
                    _ => {}
                }
            }
            readback_bytes = readback_bytes.max(downloaded);
        }
        Ok(readback_bytes)
    }

    /// Binds a submission's launches to `arena` and to the tensors that the caller `keeps`, unless
    /// they are bound already.
    pub fn bind(
        &mut self,
        device: &D,
        (program, number): (&Program, usize),
        arena: &D::Arena,
        keeps: &[Option<D::Tensor>],
    ) -> Result<(), RunError> {
        // A cache may be in another tensor than it was, whatever the sizes are.
        if self.commands[number].is_some() && program.device_caches.is_empty() {
            return Ok(());
        }
        let (old, steps) = (self.commands[number].take(), program.submissions[number].clone());
        let both = program.steps[steps.clone()].iter().zip(&self.steps[steps.clone()]);
        let launches = both.filter_map(|(step, own)| {
            let Action::Launch(call) = &step.action else { return None };
            let place = |tensor| self.arena.device_place(tensor, keeps);
            Some(PlacedLaunch {
                kernel: call.kernel,
                launch: own.launch.as_ref()?,
                is_new: own.is_new,
                operands: step.operands.iter().map(place).collect(),
                result: place(&step.result),
                scratch: self.arena.bytes(call.scratch),
            })
        });
        self.commands[number] = Some(device.bind(arena, &launches.collect::<Vec<_>>(), old)?);
        self.steps[steps].iter_mut().for_each(|own| own.is_new = false);
        Ok(())
    }
}

impl ArenaLayout {
    /// Where a tensor that is on the device lies, with its padding.
    pub fn device_place<'a, D: Device>(
        &self,
        tensor: &TensorRef,
        keeps: &'a [Option<D::Tensor>],
    ) -> DevicePlace<'a, D> {
        match tensor.place {
            Place::DeviceArena(buffer) => DevicePlace::Arena(self.bytes(buffer)),
            Place::DeviceCache(output) => {
                DevicePlace::Cache(keeps[output].as_ref().expect("the run has checked its caches"))
            }
            _ => unreachable!("the tensor is on the device"),
        }
    }
}

//! Copying a box: within a GPU, to or from the host, and between GPUs through the host.

use std::sync::Arc;

use bayplan_queue::device::{Cuboid, Layout, MAX_AXES, Placed};

use super::binding::{Binding, WORD_BYTES, aligned};
use super::grid::{MOST_GROUPS, first_long_axis, halves};
use super::storage::{Allocation, Memory};
use super::stream::Stream;
use crate::GpuError;

/// A box with more runs than this is copied by a shader, and not by a command for each.
const MOST_COMMANDS: usize = 16;
/// As in `copy.wgsl`.
const GROUP_SIZE: usize = 256;

/// A buffer, and the elements that it holds.
#[derive(Clone, Copy)]
struct Side<'a>(&'a wgpu::Buffer, &'a Layout);

pub(super) fn copy(from: &Placed, to: &Placed, part: &Cuboid) -> Result<(), GpuError> {
    let (source, target) = (Allocation::of(from), Allocation::of(to));
    if let Some((source, target)) = source.zip(target)
        && Arc::ptr_eq(&source.memory, &target.memory)
    {
        let sides = [Side(&source.buffer, from.layout()), Side(&target.buffer, to.layout())];
        return within(&source.memory, &mut source.memory.stream.lock(), sides, part);
    }
    let pieces = source.into_iter().chain(target).map(|it| it.memory.piece_bytes);
    let element_bytes = from.layout().element_bytes;
    let most = pieces.fold(usize::MAX, usize::min) / element_bytes;
    let mut bytes = Vec::new();
    for piece in halves(*part, |it| first_long_axis(it).filter(|_| it.volume() > most)) {
        bytes.resize(piece.volume() * element_bytes, 0);
        match (source, target) {
            (Some(source), None) => download(source, from, &piece, |it| to.write(&piece, it))?,
            (Some(source), _) => download(source, from, &piece, |it| bytes.copy_from_slice(it))?,
            (None, _) => from.read(&piece, &mut bytes),
        }
        target.map_or(Ok(()), |target| upload(target, to, &piece, &bytes))?;
    }
    Ok(())
}

fn packed(piece: &Cuboid, placed: &Placed) -> Layout {
    Layout { bounds: *piece, ..*placed.layout() }
}

pub(super) fn upload(
    target: &Allocation,
    to: &Placed,
    piece: &Cuboid,
    bytes: &[u8],
) -> Result<(), GpuError> {
    let mut stream = target.memory.stream.lock();
    let (staging, packed) = (stream.stage(bytes)?, packed(piece, to));
    let sides = [Side(&staging, &packed), Side(&target.buffer, to.layout())];
    within(&target.memory, &mut stream, sides, piece)
}

fn download(
    source: &Allocation,
    from: &Placed,
    piece: &Cuboid,
    read: impl FnOnce(&[u8]),
) -> Result<(), GpuError> {
    let (mut stream, packed) = (source.memory.stream.lock(), packed(piece, from));
    let staging = stream.staging(packed.bytes())?;
    let sides = [Side(&source.buffer, from.layout()), Side(&staging, &packed)];
    within(&source.memory, &mut stream, sides, piece)?;
    let download = stream.download(packed.bytes());
    // Other lanes keep the GPU at work while this one waits.
    drop(stream);
    download.wait(read)
}

/// Copies from the first of `sides` to the second, which are two buffers of one GPU.
fn within(
    memory: &Memory,
    stream: &mut Stream,
    sides: [Side<'_>; 2],
    part: &Cuboid,
) -> Result<(), GpuError> {
    let [Side(source, from), Side(target, to)] = sides;
    let axis = from.run_axis(part).max(to.run_axis(part));
    let run_bytes = from.run_bytes(part, axis);
    if part.volume() * from.element_bytes / run_bytes <= MOST_COMMANDS {
        return stream.submit(|encoder| {
            for index in Layout::run_starts(part, axis) {
                let (read, write) = (from.offset(&index) as u64, to.offset(&index) as u64);
                encoder.copy_buffer_to_buffer(source, read, target, write, run_bytes as u64);
            }
        });
    }
    let (pipeline, limit) = (memory.pipelines.copy()?, memory.gpu().abilities().binding_bytes);
    let words = |piece: &Cuboid| piece.volume() * from.element_bytes / WORD_BYTES;
    let is_too_large = |piece: &Cuboid| {
        words(piece) > MOST_GROUPS * GROUP_SIZE
            || [from, to].iter().any(|layout| aligned(layout.span(piece)).len() > limit)
    };
    halves(*part, |it| first_long_axis(it).filter(|_| is_too_large(it))).try_for_each(|piece| {
        let bindings =
            sides.map(|Side(buffer, layout)| Binding::around(buffer, layout.span(&piece)));
        let uniforms = shader_words(&piece, [(&bindings[0], from), (&bindings[1], to)]);
        let groups = words(&piece).div_ceil(GROUP_SIZE) as u32;
        stream.dispatch(pipeline, &uniforms, &bindings.each_ref(), [groups, 1])
    })
}

/// The `Copy` of `copy.wgsl`.
fn shader_words(piece: &Cuboid, sides: [(&Binding, &Layout); 2]) -> Vec<u32> {
    let [source_start, target_start] = sides.map(|(binding, layout)| {
        ((layout.offset(&piece.start) - binding.bytes.start) / WORD_BYTES) as u32
    });
    let words = (sides[0].1.element_bytes / WORD_BYTES) as u32;
    let [source, target] = sides
        .map(|(binding, layout)| binding.addressing(layout).1.map(|it| it.wrapping_mul(words)));
    let axes =
        (0..MAX_AXES).rev().map(|axis| [piece.len(axis) as u32, source[axis], target[axis], 0]);
    let axes: Vec<_> =
        [[words, 1, 1, 0]].into_iter().chain(axes).filter(|[len, ..]| *len > 1).collect();
    let head = [piece.volume() as u32 * words, source_start, target_start, axes.len() as u32];
    [&head, axes.as_flattened()].concat()
}

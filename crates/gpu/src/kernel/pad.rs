//! Pad, in every mode.

use bayplan_graph::ops::{Pad, PadMode};
use bayplan_graph::{ValueId, ensure};
use bayplan_plan::views::View;

use super::map::Mapping;
use super::{Kernel, Selector, volume};
use crate::shader::{Footprint, Given, Span, Width};

pub(super) fn select(cx: &Selector<'_>, value: ValueId, pad: &Pad, operands: &[ValueId]) -> Kernel {
    let index = match pad.mode {
        PadMode::Constant => "at",
        PadMode::Edge => "clamp(at, 0, len - 1)",
        PadMode::Wrap => "wrapped(at, len)",
        PadMode::Reflect => "len - 1 - abs(wrapped(at, max(2 * len - 2, 1)) - (len - 1))",
    };
    let (x, shape, pad) = (View::behind(cx, operands[0]), cx.shape(value), pad.clone());
    let (mapping, mode) = (Mapping::new(cx), pad.mode);
    let shader = (mapping.shader(cx).with(include_str!("wgsl/pad.wgsl")))
        .text(format!("fn source_index(at: i32, len: i32) -> i32 {{ return {index}; }}"))
        .flag("FILLS", pad.mode == PadMode::Constant)
        .read("x", x.stored, Width::Single)
        .read("filling", cx.memory_of(operands[1]), Width::Single)
        .touching(move |it, positions| it.touch("x", sources(it, positions, mode)));
    Kernel::new("pad", [shader.build()], move |sizes| {
        let (result, lengths) = (sizes.dims(&shape), sizes.dims(x.shape()));
        let (mut source, mut axes) = (x.source(result.len(), sizes), Vec::new());
        for axis in (0..result.len()).rev() {
            let [before, after] =
                [&pad.before, &pad.after].map(|it| i128::from(sizes.get(it[axis])));
            let (first, len) = ((-before).max(0), result[axis] as i128);
            let kept = (lengths[axis] as i128 - first - (-after).max(0)).max(0);
            ensure!(
                kept > 0 || mode == PadMode::Constant,
                "an empty axis cannot be padded in {mode} mode"
            );
            let stride = source.strides[axis];
            source.start = source.start.wrapping_add_signed((first as isize).wrapping_mul(stride));
            axes.push([len as isize, stride, before.clamp(0, len) as isize, kept as isize]);
        }
        let given = Given::default().axes("padded", source.start, axes.into_iter());
        Ok(mapping.launch(volume(&result), given))
    })
}

/// The elements of the operand that some positions of the result come from.
fn sources(footprint: &Footprint<'_>, mut positions: Span, mode: PadMode) -> Span {
    let (start, axes) = footprint.axes("padded");
    axes.into_iter().fold(Span::at(start), |offsets, [len, stride, before, kept]| {
        let own = positions % len + Span::at(-before);
        let read = match mode {
            PadMode::Wrap if own != own.within(kept) => Span::below(kept),
            PadMode::Reflect => {
                let mirrored = [(-own.low).max(own.low), own.high.min(2 * (kept - 1) - own.high)];
                mirrored.map(Span::at).into_iter().fold(own, Span::hull)
            }
            _ => own,
        };
        positions = positions / len;
        offsets + read.within(kept) * stride
    })
}

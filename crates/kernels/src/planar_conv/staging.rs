//! Copies what a piece reads into planes where every tap has a stride of 1.
//!
//! Along an axis, taps that meet the same input positions share a *slot*, which has those positions
//! side by side. Each channel has a plane for every choice of a slot along the three axes.

use std::ops::Range;

use super::Piece;
use crate::copy::copy_run;
use crate::transpose::transpose;
use crate::{Axis, Isa, Window};

/// Fewer channels are picked from the pixels one by one.
const TRANSPOSED_CHANNELS: usize = 4;

/// The slots along one axis. Tap `t` reads slot `t % count`, from `t / count * shift` on.
#[derive(Clone, Copy)]
struct Slots {
    count: usize,
    shift: usize,
    /// The positions in each.
    len: usize,
}

impl Slots {
    /// For so many positions of the result.
    fn new(axis: &Axis, outputs: usize) -> Self {
        let meets_first = |tap: &usize| (tap * axis.dilation).is_multiple_of(axis.stride);
        let count = (1..axis.kernel).find(meets_first).unwrap_or(axis.kernel);
        let shift = count * axis.dilation / axis.stride;
        let len = outputs + (axis.kernel - 1) / count * shift;
        // Taps that lie far apart share little, and what is between them would be summed too.
        let are_apart = 2 * len >= 3 * outputs && axis.kernel * outputs <= 2 * count * len;
        match are_apart {
            true => Self { count: axis.kernel, shift: 0, len: outputs },
            false => Self { count, shift, len },
        }
    }

    fn find(self, tap: usize) -> [usize; 2] {
        [tap % self.count, tap / self.count * self.shift]
    }

    /// Which of a slot's positions fall on the input, if its first is for the result's `start`.
    fn inside(self, axis: &Axis, slot: usize, start: usize) -> Range<usize> {
        let positions = Axis { output: start + self.len, ..*axis }.positions_with(slot);
        positions.start.saturating_sub(start)..positions.end.saturating_sub(start)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Staging {
    pub window: Window,
    /// Of the largest piece.
    pub rows: usize,
    pub width: usize,
    down: Slots,
    across: Slots,
}

impl Staging {
    pub fn new(window: Window, [rows, width]: [usize; 2]) -> Self {
        let (down, across) = (Slots::new(&window.y, rows), Slots::new(&window.x, width));
        Self { window, rows, width, down, across }
    }

    /// How far apart a plane's lines are.
    pub fn pitch(&self) -> usize {
        self.across.len
    }

    pub fn channel_len(&self) -> usize {
        self.plane_start([self.window.z.kernel, 0, 0])
    }

    fn plane_start(&self, [z, y, x]: [usize; 3]) -> usize {
        ((z * self.down.count + y) * self.across.count + x) * self.down.len * self.pitch()
    }

    /// Sets where each weight of a filter finds what it meets at a piece's first pixel.
    pub fn locate_taps(&self, offsets: &mut [usize]) {
        let Window { y, x, .. } = self.window;
        // Each tap along `z` has its own slot, so these count through the channels too.
        for (plane, offsets) in offsets.chunks_exact_mut(y.kernel * x.kernel).enumerate() {
            for (y_tap, offsets) in offsets.chunks_exact_mut(x.kernel).enumerate() {
                let [y_slot, line] = self.down.find(y_tap);
                for (x_tap, offset) in offsets.iter_mut().enumerate() {
                    let [x_slot, column] = self.across.find(x_tap);
                    *offset =
                        self.plane_start([plane, y_slot, x_slot]) + line * self.pitch() + column;
                }
            }
        }
    }

    /// Stages some channels of one image, whose `strides` are those of its channels and its pixels.
    pub fn fill(
        &self,
        isa: Isa,
        (image, [channel_stride, pixel_stride]): (&[f32], [usize; 2]),
        channels: Range<usize>,
        piece: &Piece,
        staged: &mut [f32],
    ) {
        let (Window { z, y, x }, [_, plane, top]) = (self.window, piece.place);
        // A stride past the input's length is never taken, and could overflow.
        let (step, channel_len) = (x.stride.min(x.input) * pixel_stride, self.channel_len());
        let line_step = y.stride.min(y.input) * x.input * pixel_stride;
        if [z, y, x].iter().any(|axis| axis.before + axis.after > 0) {
            staged.fill(0.0);
        }
        let slots = (0..self.down.count).flat_map(|y| (0..self.across.count).map(move |x| [y, x]));
        for [y_slot, x_slot] in slots {
            let lines = self.down.inside(&y, y_slot, top);
            let columns = self.across.inside(&x, x_slot, piece.columns.start);
            if lines.is_empty() || columns.is_empty() {
                continue;
            }
            for z_tap in z.taps(plane) {
                let line = self.window.source_line([0, plane, top + lines.start], [z_tap, y_slot]);
                let pixel = line * x.input + x.source(piece.columns.start + columns.start, x_slot);
                let from = pixel * pixel_stride + channels.start * channel_stride;
                let to = self.plane_start([z_tap, y_slot, x_slot])
                    + lines.start * self.pitch()
                    + columns.start;
                let starts =
                    (0..lines.len()).map(|it| [from + it * line_step, to + it * self.pitch()]);
                if channel_stride == 1 && channels.len() >= TRANSPOSED_CHANNELS {
                    for [from, to] in starts {
                        let from: &[[u8; 4]] = bytemuck::cast_slice(&image[from..]);
                        let to = bytemuck::cast_slice_mut(&mut staged[to..]);
                        transpose(
                            isa,
                            [channels.len(), columns.len()],
                            (from, step),
                            (to, channel_len),
                        );
                    }
                    continue;
                }
                for channel in 0..channels.len() {
                    for [from, to] in starts.clone() {
                        let run = &mut staged[to + channel * channel_len..][..columns.len()];
                        copy_run(isa, image, from + channel * channel_stride, step as isize, run);
                    }
                }
            }
        }
    }
}

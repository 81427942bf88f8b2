//! Brings a formula's operands to its instructions: where they lie if possible, or else in a
//! register.

use tinyvec::ArrayVec;

use crate::isa::vectorize;
use crate::runs::Runs;
use crate::{Isa, MAX_RANK};

/// An operand, as the output sees it.
#[derive(Clone, Copy, Debug)]
pub struct Read<'a> {
    pub data: Data<'a>,
    pub start: usize,
    /// For each axis of the output.
    pub strides: ArrayVec<[isize; MAX_RANK]>,
    /// How many elements of each row of floats are moved to its end.
    pub rotation: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Data<'a> {
    Floats(&'a [f32]),
    /// They are read as 0 or as another number.
    Flags(&'a [u8]),
    /// The output holds the operand when the kernel starts.
    #[default]
    Output,
}

/// Where an operand's elements for a block are.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Unread,
    /// With a step of 0 if one element stands for all.
    Memory(&'a [f32], isize),
    Register,
    Output,
}

#[derive(Default)]
pub(super) struct Reader<'a> {
    data: Data<'a>,
    start: usize,
    runs: Runs<1>,
    rotation: usize,
    width: usize,
    /// Whether every block has the same elements.
    repeats: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        Read { data, start, strides, rotation }: Read<'a>,
        shape: &[usize],
        block: usize,
    ) -> Self {
        let outermost = strides.iter().position(|&stride| stride != 0).unwrap_or(shape.len());
        let repeats = block.is_multiple_of(shape[outermost..].iter().product());
        let width = shape.last().copied().unwrap_or(1);
        Self { data, start, runs: Runs::new(shape, [&strides]), rotation, width, repeats }
    }

    /// Moves `place` on to the block at `position`, which is as long as `register`.
    pub fn advance(&self, isa: Isa, place: &mut Place<'a>, position: usize, register: &mut [f32]) {
        if self.repeats && matches!(place, Place::Register | Place::Memory(_, 0)) {
            return;
        }
        let inner = self.runs.axis(0);
        let step = inner.strides[0];
        let is_one_run = position % inner.len + register.len() <= inner.len;
        *place = match self.data {
            Data::Output => Place::Output,
            Data::Floats(values) if self.rotation > 0 => {
                self.gather_rotated(isa, values, position, register);
                Place::Register
            }
            Data::Floats(values) if is_one_run && matches!(step, 0 | 1) => {
                let at = self.start.wrapping_add_signed(self.runs.offsets(position)[0]);
                Place::Memory(&values[at..][..if step == 0 { 1 } else { register.len() }], step)
            }
            Data::Floats(values) => self.gather(isa, values, position, register),
            Data::Flags(flags) => self.gather(isa, flags, position, register),
        };
    }

    fn gather<T: Copy + Into<f32>>(
        &self,
        isa: Isa,
        values: &[T],
        position: usize,
        register: &mut [f32],
    ) -> Place<'a> {
        let step = self.runs.axis(0).strides[0];
        vectorize!(isa, |_simd| self.runs.for_each(
            position,
            register,
            #[inline(always)]
            |[offset], run| copy_run(values, self.start.wrapping_add_signed(offset), step, run),
        ));
        Place::Register
    }

    fn gather_rotated(&self, isa: Isa, values: &[f32], position: usize, register: &mut [f32]) {
        let (step, mut column) = (self.runs.axis(0).strides[0], position % self.width);
        let (width, by) = (self.width, self.rotation);
        vectorize!(isa, |_simd| self.runs.for_each(
            position,
            register,
            #[inline(always)]
            |[mut offset], mut rest| {
                while !rest.is_empty() {
                    let (shift, end) = match column < width - by {
                        true => (by as isize, width - by),
                        false => (by as isize - width as isize, width),
                    };
                    let (piece, after) = rest.split_at_mut(rest.len().min(end - column));
                    copy_run(
                        values,
                        self.start.wrapping_add_signed(offset + shift * step),
                        step,
                        piece,
                    );
                    (offset, column) = (offset + piece.len() as isize * step, column + piece.len());
                    (column, rest) = (if column == width { 0 } else { column }, after);
                }
            },
        ));
    }
}

#[inline(always)]
fn copy_run<T: Copy + Into<f32>>(values: &[T], at: usize, step: isize, run: &mut [f32]) {
    match step {
        0 => run.fill(values[at].into()),
        1 => run.iter_mut().zip(&values[at..]).for_each(|(to, &from)| *to = from.into()),
        _ => {
            for (index, to) in (0..).zip(run) {
                *to = values[at.wrapping_add_signed(index * step)].into();
            }
        }
    }
}

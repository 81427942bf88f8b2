//! Scatters, and the steps that find positions. They are plain loops over one type.
//!
//! Where an index is out of range, the reference runs instead, and words the error.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bayplan_graph::Invalid;
use bayplan_graph::ops::{NonZero, Ravel, RavelAlong, Scatter, Update};
use bayplan_kernels::element::Element;
use bayplan_tensor::shape::{Offsets, element_bytes, strides};
use bayplan_tensor::{ElementType, TensorViewMut};
use bytemuck::{Pod, cast_slice_mut};

use super::typed::{is_common, with_common, with_type, with_word};
use super::{Inputs, Kernel};

/// Evaluates the body with `$own` as the type of the indices.
macro_rules! with_index {
    ($element:expr, |$own:ident| $body:expr) => {
        with_type!($element, |$own| $body; I32 i32, I64 i64)
    };
}

pub(super) fn takes(indices: ElementType) -> bool {
    matches!(indices, ElementType::I32 | ElementType::I64)
}

/// The index counted from the front, if it is in range.
#[inline(always)]
pub(super) fn resolve(index: impl Into<i64>, len: usize, from_end: bool) -> Option<usize> {
    let index: i64 = index.into();
    let index = (if index < 0 && from_end { index + len as i64 } else { index }) as usize;
    (index < len).then_some(index)
}

impl Kernel for Ravel {
    fn describe(&self) -> String {
        "ravel".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (lengths, per_batch) = (
            inputs.shapes.sizes.dims(&self.lengths),
            result.shape()[self.batch_axes..].iter().product(),
        );
        let batches = cast_slice_mut::<_, i64>(result.as_mut_bytes()).chunks_exact_mut(per_batch);
        let done = with_index!(inputs.views[0].element_type(), |I| {
            let mut indices = inputs.elements::<I>(0).iter();
            batches.enumerate().try_for_each(|(batch, positions)| {
                positions.iter_mut().try_for_each(|position| {
                    let mut axes = lengths.iter().zip(&mut indices);
                    *position = axes.try_fold(batch, |outer: usize, (&len, &index)| {
                        Some(outer.wrapping_mul(len).wrapping_add(resolve(
                            index,
                            len,
                            self.from_end,
                        )?))
                    })? as i64;
                    Some(())
                })
            })
        });
        done.flatten().map_or_else(|| inputs.run_reference(self.clone(), result), Ok)
    }
}

impl Kernel for RavelAlong {
    fn describe(&self) -> String {
        "ravel".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (shape, own) = (inputs.shapes.sizes.dims(&self.shape), inputs.views[0].shape());
        let (mut strides, last) = (strides(&shape), own.len() - 1);
        let (len, step) = (shape[self.axis], std::mem::take(&mut strides[self.axis]) as usize);
        let rows = cast_slice_mut::<_, i64>(result.as_mut_bytes()).chunks_exact_mut(own[last]);
        let (rows, across) =
            (rows.zip(Offsets::new(&own[..last], &strides[..last], 0)), strides[last] as usize);
        let done = with_index!(inputs.views[0].element_type(), |I| {
            let mut rows = rows.zip(inputs.elements::<I>(0).chunks_exact(own[last]));
            rows.try_for_each(|((positions, start), indices)| {
                positions.iter_mut().zip(indices).enumerate().try_for_each(
                    |(column, (position, &index))| {
                        *position =
                            (start + column * across + resolve(index, len, true)? * step) as i64;
                        Some(())
                    },
                )
            })
        });
        done.flatten().map_or_else(|| inputs.run_reference(self.clone(), result), Ok)
    }
}

pub(super) fn select_scatter(
    op: Scatter,
    [data, indices]: [ElementType; 2],
) -> Option<Box<dyn Kernel>> {
    (indices == ElementType::I64 && (op.update == Update::Replace || is_common(data)))
        .then(|| Box::new(op) as _)
}

impl Kernel for Scatter {
    fn describe(&self) -> String {
        format!("scatter {}", self.update)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (element, output) = (result.element_type(), result.as_mut_bytes());
        output.copy_from_slice(inputs.views[0].as_bytes());
        let axis = self.axis;
        let done = match self.update {
            Update::Replace => {
                with_word!(element_bytes(element), |T| scatter(
                    axis,
                    inputs,
                    output,
                    |_, new: T| { new }
                ))
            }
            Update::Add => {
                with_common!(element, |T| scatter(axis, inputs, output, <T as Element>::add))
                    .flatten()
            }
            Update::Mul => {
                with_common!(element, |T| scatter(axis, inputs, output, <T as Element>::mul))
                    .flatten()
            }
            Update::Max => {
                with_common!(element, |T| scatter(axis, inputs, output, T::greater)).flatten()
            }
            Update::Min => {
                with_common!(element, |T| scatter(axis, inputs, output, T::lesser)).flatten()
            }
        };
        done.map_or_else(|| inputs.run_reference(*self, result), Ok)
    }
}

const RUN: usize = 32;
/// So many of a block's updates are read in a row, which lets the processor fetch ahead.
const PART: usize = 64 * RUN;
/// Fewer are not worth handing to another thread.
const MIN_TASK_UPDATES: usize = 1 << 15;

/// The first of so many indices, if each is one more than the last.
#[inline(always)]
fn run_start(indices: &[i64]) -> Option<usize> {
    let own: &[i64; RUN] = indices.first_chunk()?;
    let gap = |at: usize| own[at].wrapping_sub(at as i64) ^ own[0];
    (gap(RUN - 1) == 0 && (0..RUN).fold(0, |any, at| any | gap(at)) == 0)
        .then(|| own[0].try_into().ok())?
}

/// Threads take whole blocks, each of which is all that one position on the axes before `axis` has.
fn scatter<T: Pod + Send + Sync>(
    axis: usize,
    inputs: &Inputs<'_>,
    output: &mut [u8],
    update: impl Fn(T, T) -> T + Sync,
) -> Option<()> {
    let (shape, indices) = (inputs.views[0].shape(), inputs.elements::<i64>(1));
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    if indices.is_empty() {
        return Some(());
    }
    let (output, updates) = (cast_slice_mut::<_, T>(output), inputs.elements::<T>(2));
    let (threads, block_updates) = (&inputs.cpu.threads, indices.len() * inner);
    let blocks = (updates.len() / threads.count()).max(MIN_TASK_UPDATES).div_ceil(block_updates);
    let has_failed = AtomicBool::new(false);
    threads.for_each_chunk(output, blocks * len * inner, |start, output| {
        let updates = &updates[start / (len * inner) * block_updates..];
        let done = match inner {
            1 => scatter_elements(len, indices, updates, output, &update),
            _ => scatter_slices([len, inner], indices, updates, output, &update),
        };
        has_failed.fetch_or(done.is_none(), Relaxed);
    });
    (!has_failed.into_inner()).then_some(())
}

fn scatter_elements<T: Pod>(
    len: usize,
    indices: &[i64],
    updates: &[T],
    output: &mut [T],
    update: impl Fn(T, T) -> T,
) -> Option<()> {
    // Each part of the indices is looked at once for all blocks.
    for (first, part) in (0..).step_by(PART).zip(indices.chunks(PART)) {
        let mut starts = [None; PART / RUN];
        for (start, own) in starts.iter_mut().zip(part.chunks(RUN)) {
            *start = run_start(own).filter(|&start| start < len && len - start >= RUN);
        }
        for (block, updates) in output.chunks_mut(len).zip(updates[first..].chunks(indices.len())) {
            for ((own, news), start) in part.chunks(RUN).zip(updates.chunks(RUN)).zip(&starts) {
                // Neighbouring places, as of patches and of slices, are updated as vectors.
                if let Some((start, &news)) = start.zip(news.first_chunk::<RUN>()) {
                    let olds: &mut [T; RUN] = block[start..].first_chunk_mut()?;
                    let mut own = *olds;
                    own.iter_mut().zip(news).for_each(|(old, new)| *old = update(*old, new));
                    *olds = own;
                    continue;
                }
                for (&index, &new) in own.iter().zip(news) {
                    let old = &mut block[resolve(index, len, true)?];
                    *old = update(*old, new);
                }
            }
        }
    }
    Some(())
}

fn scatter_slices<T: Pod>(
    [len, inner]: [usize; 2],
    indices: &[i64],
    updates: &[T],
    output: &mut [T],
    update: impl Fn(T, T) -> T,
) -> Option<()> {
    for (block, updates) in
        output.chunks_exact_mut(len * inner).zip(updates.chunks_exact(indices.len() * inner))
    {
        for (&index, news) in indices.iter().zip(updates.chunks_exact(inner)) {
            let olds = &mut block[resolve(index, len, true)? * inner..][..inner];
            olds.iter_mut().zip(news).for_each(|(old, &new)| *old = update(*old, new));
        }
    }
    Some(())
}

impl Kernel for NonZero {
    fn describe(&self) -> String {
        "non-zero".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (element, list) = (inputs.views[0].element_type(), result.into_slice::<i64>()?);
        let (count, positions) = list.split_first_mut().expect("a counted list has its count");
        // A float is zero whatever its sign.
        let ignored = u64::from(element.is_float()) << (8 * element_bytes(element) - 1);
        let found = with_word!(element_bytes(element), |T| {
            let mut found = 0;
            for (first, own) in (0..).step_by(64).zip(inputs.elements::<T>(0).chunks(64)) {
                let bit = |&x: &T| u64::from(x & !(ignored as T) != 0);
                let mut bits = own.iter().rev().fold(0, |bits, x| bits << 1 | bit(x));
                while bits != 0 {
                    positions[found] = first + i64::from(bits.trailing_zeros());
                    (found, bits) = (found + 1, bits & (bits - 1));
                }
            }
            found
        });
        positions[found..].fill(0);
        *count = found as i64;
        Ok(())
    }
}

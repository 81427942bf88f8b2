//! Scatters, and the steps that find positions. They are plain loops over one type, on one thread.
//!
//! Where an index is out of range, the reference runs instead, and words the error.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{NonZero, Ravel, RavelAlong, Scatter, Update};
use bayplan_kernels::element::Element;
use bayplan_tensor::shape::{Offsets, element_bytes, strides};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};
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
fn resolve(index: impl Into<i64>, len: usize, from_end: bool) -> Option<usize> {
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
        let (axis, views) = (self.axis, inputs.views);
        let done = match self.update {
            Update::Replace => {
                with_word!(element_bytes(element), |T| scatter(axis, views, output, |_, new: T| {
                    new
                }))
            }
            Update::Add => {
                with_common!(element, |T| scatter(axis, views, output, <T as Element>::add))
                    .flatten()
            }
            Update::Mul => {
                with_common!(element, |T| scatter(axis, views, output, <T as Element>::mul))
                    .flatten()
            }
            Update::Max => {
                with_common!(element, |T| scatter(axis, views, output, T::greater)).flatten()
            }
            Update::Min => {
                with_common!(element, |T| scatter(axis, views, output, T::lesser)).flatten()
            }
        };
        done.map_or_else(|| inputs.run_reference(*self, result), Ok)
    }
}

const RUN: usize = 32;

/// The first of so many indices, if each is one more than the last.
#[inline(always)]
fn run_start(indices: &[i64]) -> Option<usize> {
    let own: &[i64; RUN] = indices.first_chunk()?;
    let gap = |at: usize| own[at].wrapping_sub(at as i64) ^ own[0];
    (gap(RUN - 1) == 0 && (0..RUN).fold(0, |any, at| any | gap(at)) == 0)
        .then(|| own[0].try_into().ok())?
}

fn scatter<T: Pod>(
    axis: usize,
    views: &[TensorView<'_>],
    output: &mut [u8],
    update: impl Fn(T, T) -> T,
) -> Option<()> {
    let (len, inner) =
        (views[0].shape()[axis], views[0].shape()[axis + 1..].iter().product::<usize>());
    if views[1].is_empty() {
        return Some(());
    }
    let (indices, updates): (&[i64], &[T]) =
        (views[1].as_slice().ok()?, bytemuck::cast_slice(views[2].as_bytes()));
    let output = cast_slice_mut::<_, T>(output);
    if inner == 1 {
        // Each part of the indices is looked at once for all blocks.
        for (first, own) in (0..).step_by(RUN).zip(indices.chunks(RUN)) {
            let start = run_start(own).filter(|&start| start < len && len - start >= RUN);
            for (block, updates) in
                output.chunks_mut(len).zip(updates[first..].chunks(indices.len()))
            {
                // Neighbouring places, as of patches and of slices, are updated as vectors.
                if let Some((start, &news)) = start.zip(updates.first_chunk::<RUN>()) {
                    let olds: &mut [T; RUN] = block[start..].first_chunk_mut()?;
                    let mut own = *olds;
                    own.iter_mut().zip(news).for_each(|(old, new)| *old = update(*old, new));
                    *olds = own;
                    continue;
                }
                for (&index, &new) in own.iter().zip(updates) {
                    let old = &mut block[resolve(index, len, true)?];
                    *old = update(*old, new);
                }
            }
        }
        return Some(());
    }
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
            inputs.elements::<T>(0).iter().enumerate().fold(0, |found, (position, &x)| {
                positions[found] = position as i64;
                found + usize::from(x & !(ignored as T) != 0)
            })
        });
        positions[found..].fill(0);
        *count = found as i64;
        Ok(())
    }
}

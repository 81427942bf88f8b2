//! Steps that work out positions as they go, where another step would first store them all.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bayplan_graph::ops::{Binary, Gather, RavelAlong, resolve_index};
use bayplan_graph::{Graph, Invalid, Op, ValueId};
use bayplan_kernels::exact;
use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::shape::{element_bytes, strides, unravel};
use bayplan_tensor::{ElementType, TensorViewMut};
use bytemuck::{Pod, cast_slice_mut};

use super::indexing::resolve;
use super::typed::with_word;
use super::{Inputs, Kernel};

/// A task gathers about this many elements.
const CHUNK: usize = 8192;

/// The kernel for such a node, and the values that it reads.
pub(super) fn select(
    graph: &Graph,
    op: &Op,
    operands: &[ValueId],
) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
    match (op, operands) {
        (Op::Gather(Gather { axis: 0 }), &[data, positions]) if graph.ty(data).rank() == 1 => {
            let (Op::RavelAlong(ravel), &[indices]) = graph.producer(positions)? else {
                return None;
            };
            let (Op::Reshape(_), &[source]) = graph.producer(data)? else { return None };
            (graph.ty(indices).element == ElementType::I64 && graph.ty(source).shape == ravel.shape)
                .then(|| (Box::new(GatherAlong(ravel.clone())) as _, vec![data, indices]))
        }
        (Op::Binary(Binary::Add), &[counts, start]) if graph.ty(start).rank() == 0 => {
            matches!(graph.producer(counts), Some((Op::Iota(_), _)))
                .then(|| (Box::new(CountFrom) as _, vec![start]))
        }
        _ => None,
    }
}

struct GatherAlong(RavelAlong);

impl GatherAlong {
    /// Returns whether all indices are in range.
    fn pick<T: Pod + Send + Sync>(&self, inputs: &Inputs<'_>, output: &mut [T]) -> bool {
        let (shape, own) = (inputs.shapes.sizes.dims(&self.0.shape), inputs.views[1].shape());
        let (mut strides, last) = (strides(&shape), own.len() - 1);
        let (len, step) = (shape[self.0.axis], std::mem::take(&mut strides[self.0.axis]) as usize);
        let (data, indices, across) =
            (inputs.elements::<T>(0), inputs.elements::<i64>(1), strides[last] as usize);
        let are_valid = AtomicBool::new(true);
        inputs.cpu.threads.for_each_chunk(
            output,
            CHUNK.next_multiple_of(own[last]),
            |start, chunk| {
                let mut place = unravel(start / own[last], &own[..last]);
                for (row, indices) in
                    chunk.chunks_exact_mut(own[last]).zip(indices[start..].chunks(own[last]))
                {
                    let first: usize =
                        place.iter().zip(&strides).map(|(at, &stride)| at * stride as usize).sum();
                    let own_data = data.get(first..).unwrap_or_default();
                    if pick_row(own_data, [across, step], len, indices, row).is_none() {
                        return are_valid.store(false, Relaxed);
                    }
                    for (at, &len) in place.iter_mut().zip(own).rev() {
                        *at = if *at + 1 < len { *at + 1 } else { 0 };
                        if *at > 0 {
                            break;
                        }
                    }
                }
            },
        );
        are_valid.into_inner()
    }
}

/// Each column moves on by `across` in the data, and each index by `step`.
#[inline(never)]
fn pick_row<T: Copy>(
    data: &[T],
    [across, step]: [usize; 2],
    len: usize,
    indices: &[i64],
    row: &mut [T],
) -> Option<()> {
    if [across, step] == [0, 1] {
        let line = &data[..len];
        for (element, &index) in row.iter_mut().zip(indices) {
            *element = line[resolve(index, len, true)?];
        }
        return Some(());
    }
    for (column, (element, &index)) in row.iter_mut().zip(indices).enumerate() {
        *element = data[column * across + resolve(index, len, true)? * step];
    }
    Some(())
}

impl Kernel for GatherAlong {
    fn describe(&self) -> String {
        "gather along".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (len, indices) =
            (inputs.shapes.sizes.get(self.0.shape[self.0.axis]), inputs.elements::<i64>(1));
        let are_valid = with_word!(element_bytes(result.element_type()), |T| self
            .pick::<T>(inputs, cast_slice_mut(result.as_mut_bytes())));
        if !are_valid {
            (0..indices.len()).try_for_each(|at| {
                resolve_index(inputs.views[1].get(at), len as usize).map(drop)
            })?;
        }
        Ok(())
    }
}

struct CountFrom;

impl Kernel for CountFrom {
    fn describe(&self) -> String {
        "iota + add".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        exact::iota(inputs.cpu, inputs.elements(0)[0], result.into_slice()?);
        Ok(())
    }
}

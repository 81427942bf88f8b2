//! Recurrent layers. Each time step is a product of the state, and then one pass over the gates.

use bayplan_graph::ops::{Cell, Recurrence};
use bayplan_graph::{Graph, Invalid, ValueId};
use bayplan_kernels::Cpu;
use bayplan_kernels::matmul::{self, EncodedProduct, MatMul, Strided, Weights};
use bayplan_kernels::product::{EncodedWeights, Epilogue};
use bayplan_kernels::recurrence::{Gates, Stage, multiply_row, padded};
use bayplan_memory::ALIGNMENT;
use bayplan_tensor::TensorViewMut;
use bytemuck::{cast_slice, cast_slice_mut};

use super::{Inputs, Kernel, Shapes};
use crate::packing::{Matrix, Packing};

/// A product of at most this many terms takes less time than the engine's set-up would.
const SMALL_PRODUCT: usize = 1 << 14;
/// A task computes the gates of about this many units.
const UNITS_PER_TASK: usize = 1024;

pub(super) fn select(
    graph: &Graph,
    op: Recurrence,
    operands: &[ValueId],
) -> Option<Box<dyn Kernel>> {
    let positions: &[usize] = if op.cell == Cell::Gru { &[1, 4] } else { &[1] };
    let products = positions.iter().map(|&position| {
        let shape = graph.ty(operands[position]).fixed_shape()?;
        let constant = graph.as_constant(operands[position]);
        let plain = Matrix {
            depth: shape[1],
            columns: shape[0],
            strides: [1, shape[1] as isize],
            encoding: None,
            may_pair: false,
        };
        let matrix = constant.map_or(plain, |weights| Matrix::of(weights, [1, 0]));
        Some(Product { position, matrix, is_constant: constant.is_some() })
    });
    Some(Box::new(Layer { op, products: products.collect::<Option<_>>()? }))
}

struct Layer {
    op: Recurrence,
    /// That of the state, and for a GRU that of its candidate.
    products: Vec<Product>,
}

struct Product {
    position: usize,
    matrix: Matrix,
    /// Other weights are packed into scratch in each run.
    is_constant: bool,
}

impl Product {
    fn extents(&self, rows: usize) -> MatMul<'static> {
        let Matrix { depth, columns, .. } = self.matrix;
        let encoded = Packing::Matrix(self.matrix).encoded();
        let encoded =
            encoded.map(|(matrix, _)| EncodedProduct { matrix, all_rows: rows, rounds_lhs: false });
        MatMul {
            batch: &[],
            rows,
            depth,
            columns,
            may_skip_zeros: false,
            encoded,
            is_paired: false,
        }
    }

    /// The bytes for weights that are packed in each run, and for the sums.
    fn scratch_parts(&self, cpu: &Cpu, rows: usize) -> [usize; 2] {
        let Matrix { depth, columns, .. } = self.matrix;
        let weights =
            if self.is_constant { 0 } else { matmul::packed_len(cpu.isa, depth, columns) };
        // A vector or a panel may reach past the last sum.
        let sums = rows * columns + 2 * padded(1);
        [weights, sums].map(|len| (len * size_of::<f32>()).next_multiple_of(ALIGNMENT))
    }

    fn prepare<'a>(
        &self,
        inputs: &Inputs<'a>,
        rows: usize,
        scratch: &mut &'a mut [u8],
    ) -> Ready<'a> {
        let [weights, sums] = (self.scratch_parts(inputs.cpu, rows))
            .map(|bytes| scratch.split_off_mut(..bytes).expect("the scratch has room"));
        let (stored, extents) = (inputs.views[self.position].as_bytes(), self.extents(rows));
        let packed = if self.is_constant {
            stored
        } else {
            let packing = Packing::Matrix(self.matrix);
            let packed = &mut weights[..packing.packed_bytes(inputs.cpu.isa, 0)];
            packing.pack(inputs.cpu, stored, packed, &|| ());
            &*packed
        };
        let weights = extents.encoded.map_or(Weights::Packed(cast_slice(packed)), |it| {
            Weights::Encoded(EncodedWeights { matrix: it.matrix, packed: cast_slice(packed) })
        });
        sums.fill(0);
        Ready { extents, weights, sums: cast_slice_mut(sums) }
    }
}

/// A product with its memory.
struct Ready<'a> {
    extents: MatMul<'static>,
    weights: Weights<'a>,
    sums: &'a mut [f32],
}

impl Ready<'_> {
    fn multiply(&mut self, cpu: &Cpu, (data, stride): (&[f32], usize), scratch: &mut [u8]) {
        let MatMul { rows, depth, columns, .. } = self.extents;
        match self.weights {
            Weights::Packed(packed) if rows == 1 && depth * columns <= SMALL_PRODUCT => {
                multiply_row(cpu.isa, &data[..depth], packed, self.sums);
            }
            weights => {
                let (lhs, sums) = (
                    Strided { data, strides: &[stride as isize, 1] },
                    &mut self.sums[..rows * columns],
                );
                self.extents.run(cpu, lhs, (weights, &[]), &Epilogue::default(), scratch, sums);
            }
        }
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.sums[row * self.extents.columns..]
    }
}

impl Kernel for Layer {
    fn describe(&self) -> String {
        format!("recurrence {}", self.op.cell)
    }

    fn packing(&self, operand: usize) -> Packing {
        let product = self.products.iter().find(|it| it.position == operand);
        product.map_or(Packing::Plain, |it| Packing::Matrix(it.matrix))
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        let (batch, hidden) = (shapes.result()[1], shapes.result()[2]);
        let parts = self.products.iter().flat_map(|it| it.scratch_parts(cpu, batch));
        let engine = self.products.iter().map(|it| it.extents(batch).scratch_bytes(cpu)).max();
        batch * 2 * padded(hidden) * size_of::<f32>() + parts.sum::<usize>() + engine.unwrap_or(0)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (cpu, Recurrence { cell, is_backward, .. }) = (inputs.cpu, self.op);
        let (time, batch, hidden) = (result.shape()[0] - 2, result.shape()[1], result.shape()[2]);
        // Each sequence has its state and then its memory.
        let (half, stride) = (padded(hidden), 2 * padded(hidden));
        let (cells, mut scratch) = scratch.split_at_mut(batch * stride * size_of::<f32>());
        let cells: &mut [f32] = cast_slice_mut(cells);
        let mut first = self.products[0].prepare(inputs, batch, &mut scratch);
        let mut second = self.products.get(1).map(|it| it.prepare(inputs, batch, &mut scratch));
        cells.fill(0.0);
        for part in 0..1 + usize::from(cell == Cell::Lstm) {
            let given = inputs.floats(3 + part)?.chunks_exact(hidden);
            given
                .zip(cells.chunks_exact_mut(stride))
                .for_each(|(from, to)| to[part * half..][..hidden].copy_from_slice(from));
        }

        let (sums, bias) = (inputs.floats(0)?, inputs.floats(2)?);
        let ends: Option<&[i64]> = self.op.lengths_position().map(|at| inputs.elements(at));
        let (outputs, last) = result.into_slice::<f32>()?.split_at_mut(time * batch * hidden);
        for step in (0..time).map(|step| if is_backward { time - 1 - step } else { step }) {
            let is_running =
                |sequence: usize| ends.is_none_or(|ends| (step as i64) < ends[sequence]);
            let apply = |stage, products: [&Ready<'_>; 2], cells: &mut [f32]| {
                let task = |start: usize, cells: &mut [f32]| {
                    let each = (start / stride..).zip(cells.chunks_exact_mut(stride));
                    for (sequence, own) in each.filter(|it| is_running(it.0)) {
                        let inputs = &sums[(step * batch + sequence) * bias.len()..];
                        let gates = Gates {
                            hidden,
                            inputs,
                            recalled: products.map(|it| it.row(sequence)),
                            bias,
                        };
                        let (state, memory) = own.split_at_mut(half);
                        gates.apply(cpu.isa, stage, state, memory);
                    }
                };
                match batch {
                    1 => task(0, cells),
                    _ => cpu.threads.for_each_chunk(
                        cells,
                        UNITS_PER_TASK.div_ceil(hidden) * stride,
                        task,
                    ),
                }
            };
            first.multiply(cpu, (cells, stride), scratch);
            if let Some(second) = &mut second {
                apply(Stage::Reset, [&first; 2], cells);
                second.multiply(cpu, (&cells[half..], stride), scratch);
            }
            apply(last_stage(cell), [&first, second.as_ref().unwrap_or(&first)], cells);
            let rows = outputs[step * batch * hidden..].chunks_exact_mut(hidden);
            for (sequence, (own, row)) in cells.chunks_exact(stride).zip(rows).enumerate() {
                if is_running(sequence) {
                    row.copy_from_slice(&own[..hidden])
                } else {
                    row.fill(0.0)
                }
            }
        }

        last.fill(0.0);
        for (part, rows) in last
            .chunks_exact_mut(batch * hidden)
            .enumerate()
            .take(1 + usize::from(cell == Cell::Lstm))
        {
            let pairs = cells.chunks_exact(stride).zip(rows.chunks_exact_mut(hidden));
            pairs.for_each(|(from, to)| to.copy_from_slice(&from[part * half..][..hidden]));
        }
        Ok(())
    }
}

fn last_stage(cell: Cell) -> Stage {
    match cell {
        Cell::Tanh => Stage::Tanh,
        Cell::Relu => Stage::Relu,
        Cell::Gru => Stage::Gru,
        Cell::LateGru => Stage::LateGru,
        Cell::Lstm => Stage::Lstm,
    }
}

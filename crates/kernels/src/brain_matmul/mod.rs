//! Matrix products in `bf16` dot products, with sums in `f32`. The left operand is rounded once. A
//! step of packed `bf16` weights already has the pair of rows that the instruction takes.

use fearless_simd::prelude::*;

use crate::cast::to_brain_float;
use crate::isa::autovectorize;
use crate::product::{EncodedWeights, Epilogue, Scales};
use crate::quantised_tile::{
    TILE_ROWS, evenly, load_up_to, store_up_to, task_width, tiles, with_height,
};
use crate::threads::{Block, CHUNK};
use crate::vector::{Native, lanes};
use crate::{Cpu, Isa, Operand, unary};

/// A task's rounded rows should stay in the L2 cache.
const BLOCK_ROWS: usize = 144;

/// A way to add two products of `bf16` to every lane. Holding one proves that the processor has it.
trait BrainDot: Copy + Sync {
    type Simd: Simd;

    fn simd(self) -> Self::Simd;

    /// Runs `body` with this way's instructions enabled.
    fn vectorize(self, body: impl FnOnce());

    fn add(
        self,
        sums: Native<Self::Simd>,
        lhs: Pairs<Self>,
        weights: Pairs<Self>,
    ) -> Native<Self::Simd>;
}

type Pairs<D> = <<D as BrainDot>::Simd as Simd>::u32s;

impl Isa {
    pub fn has_brain_dot(self) -> bool {
        instruction::Dot::detect(self).is_some()
    }
}

/// `[rows, depth]` times weights of `bf16` without scales.
#[derive(Clone, Copy, Debug)]
pub struct BrainMatMul<'a> {
    pub lhs: &'a [f32],
    pub weights: EncodedWeights<'a>,
    pub epilogue: Epilogue<'a>,
}

impl BrainMatMul<'_> {
    pub fn scratch_bytes(rows: usize, depth: usize) -> usize {
        rows * depth.div_ceil(2) * size_of::<u32>()
    }

    /// The processor must [have the instruction](Isa::has_brain_dot).
    pub fn run(&self, cpu: &Cpu, scratch: &mut [u8], output: &mut [f32]) {
        self.run_with(
            instruction::Dot::detect(cpu.isa).expect("it was found before"),
            cpu,
            scratch,
            output,
        );
    }

    fn run_with(&self, dot: impl BrainDot, cpu: &Cpu, scratch: &mut [u8], output: &mut [f32]) {
        let (depth, columns) = (self.weights.matrix.depth, self.weights.matrix.columns);
        assert_eq!(self.weights.matrix.scales, Scales::None);
        let (rows, row_len) = (output.len() / columns, depth.next_multiple_of(2));
        let rounded: &mut [u16] = &mut bytemuck::cast_slice_mut(scratch)[..rows * row_len];
        cpu.threads.for_each_chunk(rounded, CHUNK.next_multiple_of(row_len), |start, chunk| {
            for (to, from) in chunk
                .chunks_exact_mut(row_len)
                .zip(self.lhs[start / row_len * depth..].chunks(depth))
            {
                to[row_len - 1] = 0;
                autovectorize!(
                    cpu.isa,
                    to.iter_mut().zip(from).for_each(|(y, &x)| *y = to_brain_float(x))
                );
            }
        });
        let (pairs, height) = (bytemuck::cast_slice(rounded), evenly(rows, BLOCK_ROWS));
        let extent = [height, task_width(cpu, [rows, depth, columns], height)];
        cpu.threads.for_each_block(output, [rows, columns], extent, |mut block| {
            dot.vectorize(
                #[inline(always)]
                || self.multiply_block(dot, pairs, &mut block),
            );
            for (row, function) in
                (0..block.rows.len()).zip(self.epilogue.activation.into_iter().cycle())
            {
                unary::map_one(cpu.isa, function, Operand::Output, block.row(row));
            }
        });
    }

    #[inline(always)]
    fn multiply_block<D: BrainDot>(&self, dot: D, pairs: &[u32], block: &mut Block<'_, f32>) {
        let (simd, steps) = (dot.simd(), self.weights.matrix.depth.div_ceil(2));
        for left in (0..block.columns.len()).step_by(2 * lanes(simd)) {
            let panel = &self.weights.packed[(block.columns.start + left) * steps..]
                [..2 * lanes(simd) * steps];
            for tile in tiles(block.rows.len(), TILE_ROWS) {
                let rows = &pairs[(block.rows.start + tile.start) * steps..];
                with_height!(tile.len(), |ROWS| {
                    for (row, sums) in tile.clone().zip(accumulate::<D, ROWS>(dot, rows, panel)) {
                        self.store(simd, sums, [row, left], block);
                    }
                });
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd>(
        &self,
        simd: S,
        sums: [Native<S>; 2],
        [row, left]: [usize; 2],
        block: &mut Block<'_, f32>,
    ) {
        let Epilogue { scale, bias, residual, .. } = self.epilogue;
        let (line, first) =
            ((block.rows.start + row) * self.weights.matrix.columns, block.columns.start + left);
        let outputs = block.row(row)[left..].chunks_mut(lanes(simd));
        for ((sum, output), column) in
            sums.into_iter().zip(outputs).zip((first..).step_by(lanes(simd)))
        {
            let mut total = sum * scale;
            if let Some(bias) = bias {
                total += load_up_to::<S>(simd, &bias[column..]);
            }
            if let Some(residual) = residual {
                total +=
                    load_up_to::<S>(simd, residual.part(line + column, output.len()).or(output));
            }
            store_up_to(simd, total, output);
        }
    }
}

#[inline(always)]
fn accumulate<D: BrainDot, const ROWS: usize>(
    dot: D,
    pairs: &[u32],
    panel: &[u32],
) -> [[Native<D::Simd>; 2]; ROWS] {
    let (simd, half) = (dot.simd(), lanes(dot.simd()));
    let (steps, mut rows) = (panel.len() / (2 * half), [&[][..]; ROWS]);
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &pairs[index * steps..][..steps];
    }
    let mut sums = [[Native::<D::Simd>::splat(simd, 0.0); 2]; ROWS];
    for (step, words) in (0..steps).zip(panel.chunks_exact(2 * half)) {
        let (near, far) = (
            Pairs::<D>::from_slice(simd, &words[..half]),
            Pairs::<D>::from_slice(simd, &words[half..]),
        );
        for (sums, row) in sums.iter_mut().zip(rows) {
            let pair = Pairs::<D>::splat(simd, row[step]);
            *sums = [dot.add(sums[0], pair, near), dot.add(sums[1], pair, far)];
        }
    }
    sums
}

#[cfg(target_arch = "x86_64")]
#[path = "x86.rs"]
mod instruction;

#[cfg(target_arch = "aarch64")]
#[path = "arm.rs"]
mod instruction;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod instruction {
    pub type Dot = super::Spelled<fearless_simd::Fallback>;

    impl Dot {
        pub fn detect(_: crate::Isa) -> Option<Self> {
            None
        }
    }
}

/// The instruction in plain arithmetic.
#[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[derive(Clone, Copy)]
struct Spelled<S>(S);

#[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
impl<S: Simd> BrainDot for Spelled<S> {
    type Simd = S;

    fn simd(self) -> S {
        self.0
    }

    fn vectorize(self, body: impl FnOnce()) {
        body();
    }

    fn add(self, sums: Native<S>, lhs: S::u32s, weights: S::u32s) -> Native<S> {
        let floats =
            |pairs: S::u32s| [pairs << 16, pairs & 0xffff_0000].map(|it| it.bitcast::<Native<S>>());
        let ([a, b], [c, d]) = (floats(lhs), floats(weights));
        sums + a * c + b * d
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::vectorize;
    use crate::matmul::{Strided, pack_narrowed};
    use crate::product::{EncodedMatrix, ZeroPoints};
    use crate::{Threads, formats};

    #[test]
    fn sums_are_those_of_the_rounded_operands() {
        let mut rng = fastrand::Rng::with_seed(0);
        let round = |x: f32| f32::from_bits(u32::from(to_brain_float(x)) << 16);
        let shapes = [[1, 1, 1], [7, 33, 17], [150, 10, 70]];
        for (isa, [rows, depth, columns]) in
            Isa::available().into_iter().flat_map(|it| shapes.map(|shape| (it, shape)))
        {
            let cpu = Cpu { isa, threads: Threads::new(2.try_into().unwrap()).unwrap() };
            let [lhs, rhs, bias, residual] =
                [rows * depth, depth * columns, columns, rows * columns]
                    .map(|len| Vec::from_iter((0..len).map(|_| rng.f32() - 0.5)));
            let rhs: Vec<_> = rhs.into_iter().map(round).collect();
            let (scales, zero_points) = (Scales::None, ZeroPoints::Shared(0));
            let matrix = EncodedMatrix {
                format: formats::BF16,
                depth,
                columns,
                block_len: depth,
                scales,
                zero_points,
            };
            let mut packed = vec![0; matrix.packed_len(isa)];
            let stored =
                Strided { data: bytemuck::cast_slice(&rhs), strides: &[columns as isize, 1] };
            pack_narrowed(&cpu, matrix, stored, &mut packed, &|| ());
            let epilogue = Epilogue {
                scale: 2.0,
                bias: Some(&bias),
                residual: Some(Operand::Slice(&residual)),
                activation: Some(unary::Function::Abs),
            };
            let product = BrainMatMul {
                lhs: &lhs,
                weights: EncodedWeights { matrix, packed: &packed },
                epilogue,
            };
            let (mut scratch, mut found) = (vec![!0_u32; rows * depth], vec![0.0; rows * columns]);
            let scratch = bytemuck::cast_slice_mut(&mut scratch);
            match isa.has_brain_dot() {
                true => product.run(&cpu, scratch, &mut found),
                false => vectorize!(isa, |simd| product.run_with(
                    Spelled(simd),
                    &cpu,
                    scratch,
                    &mut found
                )),
            }
            for (at, found) in found.into_iter().enumerate() {
                let (row, column) = (at / columns, at % columns);
                let sum: f32 = (0..depth)
                    .map(|k| round(lhs[row * depth + k]) * rhs[k * columns + column])
                    .sum();
                assert!(
                    (found - (2.0 * sum + bias[column] + residual[at]).abs()).abs() < 1e-5,
                    "{isa:?}"
                );
            }
        }
    }
}

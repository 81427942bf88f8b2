//! Attention: `softmax(scale * queries * keys + mask) * values`, without the matrix of scores.

mod panels;
mod reach;
mod single;
mod tile;

use crate::Cpu;
use crate::isa::vectorize;
use crate::threads::Block;
use crate::vector::WIDE;

/// Fewer queries than this would leave most of a panel's lanes empty.
const FEW_QUERIES: usize = 4;

/// Enough tasks that threads finish at about the same time.
const TASKS_PER_THREAD: usize = 4;

/// A matrix where it is stored. A stride of 0 repeats a row or a column.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub data: &'a [T],
    pub strides: [usize; 2],
}

impl<'a, T: Copy> Matrix<'a, T> {
    #[inline(always)]
    fn get(&self, row: usize, column: usize) -> T {
        self.data[row * self.strides[0] + column * self.strides[1]]
    }

    /// What lies from this element on.
    #[inline(always)]
    fn from(self, row: usize, column: usize) -> Self {
        let start = row * self.strides[0] + column * self.strides[1];
        Self { data: self.data.get(start..).unwrap_or_default(), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// The operands of one head. Keys and values have a row for each token, as queries do.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub queries: Matrix<'a, f32>,
    pub keys: Matrix<'a, f32>,
    pub values: Matrix<'a, f32>,
    /// Where this is not 0, the scaled score is replaced by [`Attention::fill`].
    pub hidden: Option<Matrix<'a, u8>>,
    /// Added to the scores after that.
    pub mask: Option<Matrix<'a, f32>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub queries: usize,
    pub keys: usize,
    /// The length of a query and a key, and that of a value.
    pub depth: usize,
    pub width: usize,
    /// How many heads' results are side by side in a row of the output.
    pub abreast: usize,
    pub scale: f32,
    pub fill: f32,
    /// Whether a query whose softmax is NaN gives zeros.
    pub clears: bool,
}

impl Attention {
    pub fn scratch_bytes(&self, cpu: &Cpu) -> usize {
        let floats = self.panel_scratch().iter().sum::<usize>().max(self.keys);
        cpu.threads.count() * floats.next_multiple_of(WIDE) * size_of::<f32>()
    }

    /// `head` gives the operands of each head, by its number.
    pub fn run<'a>(
        &self,
        cpu: &Cpu,
        head: &(dyn Fn(usize) -> Head<'a> + Sync),
        scratch: &mut [u8],
        output: &mut [f32],
    ) {
        if self.keys == 0 || output.is_empty() {
            return output.fill(0.0);
        }
        let (heads, threads) = (output.len() / (self.queries * self.width), cpu.threads.count());
        // Each task gathers its head's keys and values, so a head is split only if it must be.
        let parts = if threads == 1 { 1 } else { (threads * TASKS_PER_THREAD).div_ceil(heads) };
        cpu.threads.for_each_block_with(
            output,
            [self.queries, self.abreast * self.width],
            [self.queries.div_ceil(parts).next_multiple_of(WIDE), self.width],
            &mut scratch[..self.scratch_bytes(cpu)],
            |mut block, scratch| {
                let head = head(block.matrix * self.abreast + block.columns.start / self.width);
                self.attend(cpu, head, bytemuck::cast_slice_mut(scratch), &mut block);
            },
        );
    }

    fn attend(&self, cpu: &Cpu, head: Head<'_>, scratch: &mut [f32], block: &mut Block<'_, f32>) {
        let has_whole_rows = [head.queries, head.keys, head.values].map(|it| it.strides[1] == 1);
        if self.queries < FEW_QUERIES && has_whole_rows == [true; 3] {
            for (index, query) in block.rows.clone().enumerate() {
                let (scores, output) = (&mut scratch[..self.keys], block.row(index));
                vectorize!(cpu.isa, |simd| self.attend_once(simd, &head, query, scores, output));
            }
        } else {
            self.attend_in_panels(cpu.isa, head, scratch, block);
        }
    }
}

//! Lays the constants out in one block, each in the form that its kernel reads.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use bayplan_graph::Constant;
use bayplan_kernels::conv::Filters;
use bayplan_kernels::matmul::{self, Strided};
use bayplan_kernels::{Cpu, Isa, depthwise, integer_matmul, winograd};
use bayplan_memory::{ALIGNMENT, Block, OutOfMemory};

const SAMPLE_BYTES: usize = 64;

/// The form in which a kernel wants an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packing {
    Plain,
    Matrix { depth: usize, columns: usize, strides: [isize; 2] },
    Filters(Filters),
    Winograd(winograd::Filters),
    Depthwise { channels: usize },
    Integers(integer_matmul::Weights),
}

impl Packing {
    pub fn packed_bytes(self, isa: Isa, stored_bytes: usize) -> usize {
        match self {
            Self::Plain | Self::Depthwise { .. } => stored_bytes,
            Self::Matrix { depth, columns, .. } => {
                matmul::packed_len(isa, depth, columns) * size_of::<f32>()
            }
            Self::Winograd(filters) => filters.packed_len(isa) * size_of::<f32>(),
            Self::Filters(filters) => filters.packed_len(isa) * size_of::<f32>(),
            Self::Integers(weights) => weights.packed_len(isa) * size_of::<i32>(),
        }
    }

    pub fn pack(self, cpu: &Cpu, stored: &[u8], packed: &mut [u8]) {
        if packed.is_empty() {
            return;
        }
        let (data, _) = stored.as_chunks();
        match self {
            Self::Plain => cpu.threads.for_each_chunk(packed, 1 << 21, |start, chunk| {
                chunk.copy_from_slice(&stored[start..][..chunk.len()]);
            }),
            Self::Matrix { depth, columns, strides } => {
                let weights = Strided { data, strides: &strides };
                matmul::pack(cpu, weights, depth, columns, bytemuck::cast_slice_mut(packed));
            }
            Self::Winograd(filters) => filters.pack(cpu, data, bytemuck::cast_slice_mut(packed)),
            Self::Filters(filters) => filters.pack(cpu, data, bytemuck::cast_slice_mut(packed)),
            Self::Integers(weights) => weights.pack(cpu, stored, bytemuck::cast_slice_mut(packed)),
            Self::Depthwise { channels } => {
                depthwise::pack(data, channels, bytemuck::cast_slice_mut(packed))
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Constants {
    /// By the addresses of their bytes, so that those that two kernels or two bodies want in the
    /// same form are stored once.
    entries: HashMap<(Range<usize>, Packing), (Constant, Range<usize>)>,
    /// The first constant of each length and sample of bytes. Two branches that fold one weight
    /// each make a copy, which this finds.
    lookalikes: HashMap<(usize, Vec<u8>), Constant>,
    total_bytes: usize,
}

impl Constants {
    /// The bytes of the block that will hold `constant` in this form.
    pub fn place(&mut self, constant: &Constant, packing: Packing, isa: Isa) -> Range<usize> {
        let bytes = constant.bytes();
        let sample = bytes[bytes.len() / 2..].iter().take(SAMPLE_BYTES).copied().collect();
        let first =
            self.lookalikes.entry((bytes.len(), sample)).or_insert_with(|| constant.clone());
        let is_copy = !std::ptr::eq(first.bytes(), bytes) && first.bytes() == bytes;
        if is_copy {
            constant.evict();
        }
        let constant = if is_copy { first } else { constant };

        let stored = constant.bytes().as_ptr_range();
        let key = (stored.start.addr()..stored.end.addr(), packing);
        let (_, bytes) = self.entries.entry(key).or_insert_with(|| {
            let start = self.total_bytes.next_multiple_of(ALIGNMENT);
            self.total_bytes = start + packing.packed_bytes(isa, constant.bytes().len());
            (constant.clone(), start..self.total_bytes)
        });
        bytes.clone()
    }

    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub fn pack(self, cpu: &Cpu) -> Result<Block, OutOfMemory> {
        drop(self.lookalikes);
        let mut block = Block::new(self.total_bytes)?;
        // Each constant is in memory twice while it is packed, so the largest go while there is
        // little else.
        let mut entries: Vec<_> = self.entries.into_iter().collect();
        entries.sort_unstable_by_key(|(_, (_, bytes))| (Reverse(bytes.len()), bytes.start));
        for ((_, packing), (constant, bytes)) in entries {
            packing.pack(cpu, constant.bytes(), &mut block[bytes]);
            constant.evict();
        }
        Ok(block)
    }
}

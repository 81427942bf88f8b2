//! The part of local memory through which constants, and tensors that live in DRAM, pass.
//!
//! It holds a constant vector, a tile, a buffer for transfers, one partition's inputs, and in what
//! is left, the tiles that later partitions will want again.

use std::collections::HashMap;
use std::ops::Range;

use super::writer::Writer;
use crate::Route;
use crate::compiler::placement::{Home, Placement};
use crate::compiler::tiles::{VectorId, Vectors};

/// A longer buffer would save no cycles, and few instructions.
const MAX_BUFFER: usize = 256;

pub(super) struct Scratch<'a> {
    placement: &'a Placement,
    vector_slot: usize,
    buffer: Range<usize>,
    pub inputs: Range<usize>,
    /// The vectors that `inputs` holds, in order.
    staged: Vec<VectorId>,
    spare: Range<usize>,
    cached: HashMap<Vectors, usize>,
    /// The first vector of local memory that was never used.
    pub high_water: usize,
}

impl<'a> Scratch<'a> {
    /// The least that will do where one vector of a result reads `inputs` from DRAM.
    pub fn least(placement: &Placement, lanes: usize, inputs: usize) -> usize {
        1 + inputs + if placement.constants_are_local { 0 } else { lanes + 1 }
    }

    pub fn new(placement: &'a Placement, lanes: usize, inputs: usize, end: usize) -> Self {
        let vector_slot = placement.local_end;
        let extra = end - vector_slot - Self::least(placement, lanes, inputs);
        let first = vector_slot + Self::least(placement, lanes, 0) - 1;
        let buffer = first..first + (1 + extra / 8).min(MAX_BUFFER);
        Self {
            placement,
            vector_slot,
            inputs: buffer.end..end,
            high_water: buffer.end,
            buffer,
            staged: Vec::new(),
            spare: 0..0,
            cached: HashMap::new(),
        }
    }

    /// Leaves room for so many inputs. If the layer `repeats` its tiles, the rest keeps those.
    pub fn begin_layer(&mut self, inputs: usize, repeats: bool) {
        self.spare = self.inputs.start + inputs..if repeats { self.inputs.end } else { 0 };
        self.cached.clear();
    }

    /// Fetches constants if they are not in local memory, and returns where they are.
    pub fn constant(&mut self, writer: &mut Writer, vectors: Vectors) -> usize {
        let (start, count) = (vectors.start as usize, vectors.count as usize);
        if self.placement.constants_are_local {
            return start;
        }
        if let Some(&address) = self.cached.get(&vectors) {
            return address;
        }
        let mut address = if count == 1 { self.vector_slot } else { self.vector_slot + 1 };
        if self.spare.len() >= count {
            (address, self.spare.start) = (self.spare.start, self.spare.start + count);
            self.cached.insert(vectors, address);
            self.high_water = self.high_water.max(self.spare.start);
        }
        let pairs: Vec<_> = (0..count).map(|index| [address + index, start + index]).collect();
        writer.move_vectors(Route::FromDram1, &pairs);
        address
    }

    /// Those of `vectors` that are in DRAM, in order and each once.
    pub fn missing(&self, vectors: impl Iterator<Item = VectorId>) -> Vec<VectorId> {
        let mut missing: Vec<_> =
            vectors.filter(|&it| matches!(self.home(it), Home::Dram(_))).collect();
        missing.sort_unstable();
        missing.dedup();
        missing
    }

    /// Fetches what is [`missing`](Self::missing), in place of what was fetched before.
    pub fn stage(&mut self, writer: &mut Writer, missing: Vec<VectorId>) {
        assert!(missing.len() <= self.inputs.len(), "the partition was cut to fit");
        let pairs: Vec<_> = (self.inputs.clone().zip(&missing))
            .map(|(to, &from)| [to, self.home(from).address()])
            .collect();
        writer.move_vectors(Route::FromDram0, &pairs);
        self.high_water = self.high_water.max(self.inputs.start + missing.len());
        self.staged = missing;
    }

    /// The address of a vector that is resident or staged.
    pub fn address(&self, vector: VectorId) -> usize {
        match self.home(vector) {
            Home::Local(address) => address,
            Home::Dram(_) => {
                self.inputs.start + self.staged.binary_search(&vector).expect("it was staged")
            }
        }
    }

    /// Copies vectors of one tensor to or from the accumulators that they are paired with.
    pub fn transfer(&self, writer: &mut Writer, route: Route, pairs: &[(VectorId, usize)]) {
        let Some(Home::Dram(_)) = pairs.first().map(|&(vector, _)| self.home(vector)) else {
            let pairs: Vec<_> =
                pairs.iter().map(|&(vector, sum)| [self.address(vector), sum]).collect();
            return writer.move_vectors(route, &pairs);
        };
        for pairs in pairs.chunks(self.buffer.len()) {
            let buffered = self.buffer.clone().zip(pairs);
            let (dram, sums): (Vec<_>, Vec<_>) = buffered
                .map(|(at, &(vector, sum))| ([at, self.home(vector).address()], [at, sum]))
                .unzip();
            let legs = match route {
                Route::FromAccumulators => [(route, sums), (Route::ToDram0, dram)],
                _ => [(Route::FromDram0, dram), (route, sums)],
            };
            legs.iter().for_each(|(route, pairs)| writer.move_vectors(*route, pairs));
        }
    }

    fn home(&self, VectorId { tensor, vector }: VectorId) -> Home {
        match self.placement.homes[tensor as usize] {
            Home::Local(start) => Home::Local(start + vector as usize),
            Home::Dram(start) => Home::Dram(start + vector as usize),
        }
    }
}

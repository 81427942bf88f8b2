//! The part of local memory through which constants, and tensors that live in DRAM, pass.
//!
//! For each layer it is the longest stretch in which no tensor is live. It holds a buffer for
//! transfers, one partition's inputs, and a ring of constants. The buffer and the ring are filled
//! round and round, so that a transfer can come long before or after its vectors' use.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::writer::Writer;
use crate::Route;
use crate::compiler::placement::{Home, Placement};
use crate::compiler::tiles::{VectorId, Vectors};

/// A longer buffer would save no cycles, and few instructions.
const MAX_BUFFER: usize = 256;

#[derive(Default)]
struct Ring {
    area: Range<usize>,
    next: usize,
}

impl Ring {
    /// The next `count` vectors in a row. They are not taken yet.
    fn ahead(&mut self, count: usize) -> Range<usize> {
        if self.next < self.area.start || self.next + count > self.area.end {
            self.next = self.area.start;
        }
        self.next..self.next + count
    }

    fn take(&mut self, count: usize) -> Range<usize> {
        let taken = self.ahead(count);
        self.next = taken.end;
        taken
    }
}

pub(super) struct Scratch<'a> {
    placement: &'a Placement,
    /// A tile and its bias, unless the constants are preloaded.
    least_ring: usize,
    area: Range<usize>,
    buffer: Ring,
    /// The vectors that follow the buffer, in order.
    staged: Vec<VectorId>,
    ring: Ring,
    /// Where the ring has each constant, and those from the oldest to the newest.
    cached: HashMap<Vectors, usize>,
    ages: VecDeque<Vectors>,
    /// The constants in the order of their first use. DRAM1 has them so, for long fetches.
    pub fetched: Vec<Vectors>,
    addresses: HashMap<Vectors, usize>,
    fetched_len: usize,
    /// The part of its area that the current layer has used.
    pub used: Range<usize>,
}

impl<'a> Scratch<'a> {
    /// The least that will do where one vector of a result reads `inputs` from DRAM.
    pub fn least(placement: &Placement, lanes: usize, inputs: usize) -> usize {
        1 + inputs + if placement.constants_are_local { 0 } else { lanes + 1 }
    }

    pub fn new(placement: &'a Placement, lanes: usize) -> Self {
        Self {
            placement,
            least_ring: Self::least(placement, lanes, 0) - 1,
            area: 0..0,
            buffer: Ring::default(),
            staged: Vec::new(),
            ring: Ring::default(),
            cached: HashMap::new(),
            ages: VecDeque::new(),
            fetched: Vec::new(),
            addresses: HashMap::new(),
            fetched_len: 0,
            used: 0..0,
        }
    }

    /// Begins a layer of which one vector reads `least_inputs` from DRAM. Returns how many inputs
    /// a partition may have, and how many leave the ring a useful length.
    pub fn begin_layer(&mut self, area: Range<usize>, least_inputs: usize) -> [usize; 2] {
        let extra = area.len() - 1 - least_inputs - self.least_ring;
        let buffer = (1 + extra / 8).min(MAX_BUFFER);
        self.buffer.area = area.start..area.start + buffer;
        let most = area.len() - buffer - self.least_ring;
        (self.used, self.area) = (area.start..area.start, area);
        [most, most - if self.placement.constants_are_local { 0 } else { extra / 8 }]
    }

    /// Leaves room for so many inputs, and gives the rest to the ring.
    pub fn reserve_inputs(&mut self, count: usize) {
        self.ring.area = self.buffer.area.end + count..self.area.end;
        self.cached.clear();
        self.ages.clear();
    }

    /// How many vectors to pass through the buffer at once, so that the last lot can wait there.
    pub fn lot_len(&self) -> usize {
        self.buffer.area.len().div_ceil(2)
    }

    pub fn constant(&mut self, writer: &mut Writer, vectors: Vectors) -> usize {
        self.constants(writer, [Some(vectors), None])[0].expect("it was asked for")
    }

    /// Fetches a tile and a bias if they are not in local memory, and returns where they are.
    pub fn constants(
        &mut self,
        writer: &mut Writer,
        wanted: [Option<Vectors>; 2],
    ) -> [Option<usize>; 2] {
        if self.placement.constants_are_local {
            return wanted.map(|it| Some(it?.start as usize));
        }
        if !wanted.iter().flatten().all(|it| self.cached.contains_key(it)) {
            self.make_room(wanted.iter().flatten().map(|it| it.count as usize).sum());
        }
        wanted.map(|it| {
            let vectors = it?;
            Some(self.cached.get(&vectors).copied().unwrap_or_else(|| self.fetch(writer, vectors)))
        })
    }

    /// Forgets what lies in the ring's next `count` vectors, or is passed over to reach them.
    fn make_room(&mut self, count: usize) {
        let (before, ahead) = (self.ring.next, self.ring.ahead(count));
        while let Some(oldest) = self.ages.front() {
            let address = self.cached[oldest];
            let is_passed = ahead.start != before && address >= before;
            if !(is_passed || ahead.contains(&address)) {
                break;
            }
            self.cached.remove(oldest);
            self.ages.pop_front();
        }
    }

    fn fetch(&mut self, writer: &mut Writer, vectors: Vectors) -> usize {
        let count = vectors.count as usize;
        let from = *self.addresses.entry(vectors).or_insert_with(|| {
            self.fetched.push(vectors);
            self.fetched_len += count;
            self.fetched_len - count
        });
        let to = self.ring.take(count);
        let pairs: Vec<_> = to.clone().zip(from..).map(<[usize; 2]>::from).collect();
        writer.move_vectors(Route::FromDram1, &pairs);
        self.cached.insert(vectors, to.start);
        self.ages.push_back(vectors);
        self.used.end = self.used.end.max(to.end);
        to.start
    }

    /// Those of `vectors` that are in DRAM, in order and each once.
    pub fn missing(&self, vectors: impl Iterator<Item = VectorId>) -> Vec<VectorId> {
        let mut missing: Vec<_> =
            vectors.filter(|it| self.is_in_dram(it.tensor as usize)).collect();
        missing.sort_unstable();
        missing.dedup();
        missing
    }

    pub fn is_in_dram(&self, tensor: usize) -> bool {
        matches!(self.placement.homes[tensor], Home::Dram(_))
    }

    /// Fetches what is [`missing`](Self::missing), in place of what was fetched before.
    pub fn stage(&mut self, writer: &mut Writer, missing: Vec<VectorId>) {
        let inputs = self.buffer.area.end..self.ring.area.start;
        assert!(missing.len() <= inputs.len(), "the partition was cut to fit");
        let pairs = inputs.zip(&missing).map(|(to, &from)| [to, self.home(from).address()]);
        let pairs: Vec<_> = pairs.collect();
        writer.move_vectors(Route::FromDram0, &pairs);
        self.used.end = self.used.end.max(pairs.last().map_or(0, |last| last[0] + 1));
        self.staged = missing;
    }

    /// The address of `count` vectors for the caller's own use, in place of what was staged.
    pub fn spare(&mut self, count: usize) -> usize {
        let start = self.buffer.area.end;
        assert!(start + count <= self.ring.area.start, "the layer was cut to fit");
        self.used.end = self.used.end.max(start + count);
        self.staged.clear();
        start
    }

    /// The address of a vector that is resident or staged.
    pub fn address(&self, vector: VectorId) -> usize {
        match self.home(vector) {
            Home::Local(address) => address,
            Home::Dram(_) => {
                self.buffer.area.end + self.staged.binary_search(&vector).expect("it was staged")
            }
        }
    }

    /// Copies vectors of one tensor to or from the accumulators that they are paired with.
    pub fn transfer(&mut self, writer: &mut Writer, route: Route, pairs: &[(VectorId, usize)]) {
        let Some(Home::Dram(_)) = pairs.first().map(|&(vector, _)| self.home(vector)) else {
            let pairs: Vec<_> =
                pairs.iter().map(|&(vector, sum)| [self.address(vector), sum]).collect();
            return writer.move_vectors(route, &pairs);
        };
        // The buffer has DRAM's order, so that any stride is on the accumulators' side.
        let mut pairs = pairs.to_vec();
        pairs.sort_unstable();
        for pairs in pairs.chunks(self.lot_len()) {
            let lot = self.buffer.take(pairs.len());
            self.used.end = self.used.end.max(lot.end);
            let (dram, mut sums): (Vec<_>, Vec<_>) = (lot.zip(pairs))
                .map(|(at, &(vector, sum))| ([at, self.home(vector).address()], [at, sum]))
                .unzip();
            sums.sort_unstable_by_key(|pair| pair[1]);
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

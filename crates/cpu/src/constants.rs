//! Lays the constants out in one block, each in the form that its kernel reads.
//!
//! Lowering only places them. Their bytes are made later, one constant at a time.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bayplan_graph::{Constant, Invalid, invalid};
use bayplan_kernels::{Cpu, Isa};
use bayplan_memory::{ALIGNMENT, Block, trim_heap};
use bayplan_tensor::Digest;

use crate::packing::{PIECE_BYTES, Packing};

/// Remembering a constant may take this share of the bytes that it saves.
const REMEMBERED_SHARE: usize = 8;

type Places = HashMap<(Constant, Packing), Range<usize>>;

/// What the graphs of one model have packed, for as long as they live.
#[derive(Default)]
pub struct SharedConstants(Mutex<Vec<Packed>>);

/// Keeps one model's packed constants beyond this process.
pub trait BlockStore: Send + Sync {
    fn find(&self, key: Digest) -> Option<Block>;

    /// Returns the kept copy, which other processes read too.
    fn keep(&self, key: Digest, block: &Block) -> Option<Block>;
}

/// Where a graph's constants may have been packed already.
#[derive(Clone, Default)]
pub struct Reuse {
    pub shared: Arc<SharedConstants>,
    pub store: Option<Arc<dyn BlockStore>>,
}

#[derive(Clone)]
struct Packed {
    isa: &'static str,
    block: Weak<Block>,
    places: Arc<Places>,
}

#[derive(Default)]
pub(crate) struct Constants {
    /// Equal constants that several kernels or bodies want in the same form are stored once.
    places: Places,
    total_bytes: usize,
    reuse: Reuse,
    /// The blocks of other graphs, and the parts of them that this one reads.
    others: Vec<(Arc<Block>, Arc<Places>)>,
    borrowed: HashSet<(usize, Range<usize>)>,
}

impl Constants {
    pub fn reusing(reuse: Reuse, isa: Isa) -> Self {
        let all = reuse.shared.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let others = all.into_iter().filter(|it| it.isa == isa.name());
        let others = others.filter_map(|it| Some((it.block.upgrade()?, it.places))).collect();
        Self { reuse, others, ..Self::default() }
    }

    /// The block that will hold `constant` in this form, and its bytes there. The own block is 0.
    pub fn place(
        &mut self,
        constant: &Constant,
        packing: Packing,
        isa: Isa,
    ) -> (usize, Range<usize>) {
        let key = (constant.clone(), packing);
        let mut others = (1..).zip(&self.others);
        if let Some(place) = others.find_map(|(block, it)| Some((block, it.1.get(&key)?.clone()))) {
            self.borrowed.insert(place.clone());
            return place;
        }
        let bytes = self.places.entry(key).or_insert_with(|| {
            let start = self.total_bytes.next_multiple_of(ALIGNMENT);
            self.total_bytes = start + packing.packed_bytes(isa, constant.byte_count());
            start..self.total_bytes
        });
        (0, bytes.clone())
    }

    /// With what it shares.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes + self.borrowed.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    }

    /// The most memory that [`pack`](Self::pack) takes, if that is more than the block, or else 0.
    pub fn packing_peak(&self) -> usize {
        let mut entries: Vec<_> = self.places.iter().collect();
        entries.sort_unstable_by_key(|(key, bytes)| packing_order(key, bytes));
        let mut packed = 0;
        let peaks = entries.into_iter().map(|((constant, packing), bytes)| {
            packed += bytes.len();
            packed + packing.working_bytes(constant)
        });
        peaks.filter(|&peak| peak > self.total_bytes).max().unwrap_or(0)
    }

    pub fn pack(self, cpu: &Cpu) -> Result<Vec<Arc<Block>>, Invalid> {
        #[expect(clippy::mutable_key_type, reason = "what a constant remembers is not hashed")]
        let mut remembered = self.places.clone();
        remembered
            .retain(|(constant, _), bytes| constant.own_bytes() * REMEMBERED_SHARE < bytes.len());
        let store = self.reuse.store.filter(|_| self.total_bytes > 0);
        let store = store.map(|store| (store, identity(&self.places, cpu.isa)));
        let block = match store.as_ref().and_then(|(store, key)| store.find(*key)) {
            Some(found) => {
                drop(self.places);
                trim_heap_beside(self.total_bytes);
                found
            }
            None => {
                let block = fill(cpu, self.places, self.total_bytes)?;
                store.and_then(|(store, key)| store.keep(key, &block)).unwrap_or(block)
            }
        };
        let block = Arc::new(block);
        let mut all = self.reuse.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|it| it.block.strong_count() > 0);
        all.push(Packed {
            isa: cpu.isa.name(),
            block: Arc::downgrade(&block),
            places: remembered.into(),
        });
        let is_read = |block: usize| self.borrowed.iter().any(|it| it.0 == block);
        let others =
            (1..).zip(self.others).map(|(at, it)| if is_read(at) { it.0 } else { Arc::default() });
        Ok([block].into_iter().chain(others).collect())
    }
}

/// Stands for all that decides a block's bytes. An option that changes them changes this, and so does a
/// processor that adds surveys to them.
#[expect(clippy::mutable_key_type, reason = "what a constant remembers is not hashed")]
fn identity(places: &Places, isa: Isa) -> Digest {
    let all = places.iter().map(|((it, packing), bytes)| (bytes, it.identity(), packing));
    let mut all: Vec<_> = all.map(|place| Digest::of(&place)).collect();
    all.sort_unstable();
    Digest::of(&(isa.name(), all))
}

#[expect(clippy::mutable_key_type, reason = "what a constant remembers is not hashed")]
fn fill(cpu: &Cpu, places: Places, total_bytes: usize) -> Result<Block, Invalid> {
    let mut block = Block::new(total_bytes).map_err(|cause| invalid!("{cause}"))?;
    let mut entries: Vec<_> = places.into_iter().collect();
    entries.sort_unstable_by_key(|(key, bytes)| packing_order(key, bytes));
    let mut is_to_trim = true;
    for ((constant, packing), bytes) in entries {
        if packing.working_bytes(&constant) == 0 && std::mem::take(&mut is_to_trim) {
            trim_heap_beside(total_bytes);
        }
        packing.pack_constant(cpu, &constant, &mut block[bytes])?;
    }
    Ok(block)
}

/// Gives back what the passes and the recipes have freed, if that takes no time beside so large a block.
fn trim_heap_beside(block_bytes: usize) {
    if block_bytes >= 64 << 20 {
        trim_heap();
    }
}

/// The constants that take the most memory to pack go first, while there is little else. The others
/// go in the block's order, since a huge page is all in memory once any of it is written.
fn packing_order(
    (constant, packing): &(Constant, Packing),
    bytes: &Range<usize>,
) -> (Reverse<(usize, bool)>, usize) {
    let fills_a_piece = constant.byte_count() >= PIECE_BYTES;
    (Reverse((packing.working_bytes(constant), fills_a_piece)), bytes.start)
}

impl fmt::Debug for SharedConstants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedConstants")
    }
}

impl fmt::Debug for Reuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reuse")
    }
}

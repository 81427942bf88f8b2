//! One model's part of the cache: its packed weights, and the facts that say how to pack them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bayplan_cache::Cache;
use bayplan_cpu::BlockStore;
use bayplan_memory::Block;
use bayplan_onnx::{Files, ModelFile};
use bayplan_plan::trace;
use bayplan_tensor::Digest;

const FACTS: &str = "facts";

pub(crate) struct ModelCache {
    all: Cache,
    /// Within the model's contents.
    own: Cache,
    files: Vec<(Digest, ModelFile)>,
    model: Arc<Files>,
    /// How many the cache has.
    fact_count: AtomicUsize,
}

impl ModelCache {
    /// Gives `model` the facts that the cache has of it.
    pub fn open(all: Cache, model: &bayplan_onnx::Model) -> Arc<Self> {
        trace::phase("open the cache", || {
            let with_digest = |file| (digest(&all, &file), file);
            let files: Vec<_> = model.all_files().into_iter().map(with_digest).collect();
            let contents: Vec<_> = files.iter().map(|(it, file)| (it, &file.location)).collect();
            let (own, model) = (all.within(&contents), model.files().clone());
            let fact_count = own.read(&FACTS).map_or(0, |bytes| model.facts().add_bytes(&bytes));
            Arc::new(Self { all, own, files, model, fact_count: fact_count.into() })
        })
    }

    pub fn keep_facts(&self) {
        if self.has_new_facts() && self.is_unchanged() {
            self.write_facts();
        }
    }

    fn has_new_facts(&self) -> bool {
        self.model.facts().count() > self.fact_count.load(Relaxed)
    }

    fn write_facts(&self) {
        let facts = self.model.facts();
        self.fact_count.store(facts.count(), Relaxed);
        self.own.write(&FACTS, &facts.to_bytes());
    }

    /// What was made from a file while it was being rewritten must not outlive this process.
    fn is_unchanged(&self) -> bool {
        let mut mapped = self.files.iter().filter(|(_, file)| file.path().is_some());
        mapped.all(|(known, file)| digest(&self.all, file) == *known)
    }
}

impl BlockStore for ModelCache {
    fn find(&self, key: Digest) -> Option<Block> {
        self.own.map(&key).map(Block::from)
    }

    fn keep(&self, key: Digest, block: &Block) -> Option<Block> {
        let share = || {
            self.is_unchanged().then_some(())?;
            // That check may read every file, so the facts share it.
            if self.has_new_facts() {
                self.write_facts();
            }
            self.own.share(&key, block)
        };
        trace::phase("fill the cache", share).map(Block::from)
    }
}

/// Of the file's bytes, which are read only if the cache does not know them.
pub(crate) fn digest(cache: &Cache, file: &ModelFile) -> Digest {
    match file.path().zip(file.stamp()) {
        Some((path, stamp)) => cache.digest(path, stamp, || file.digest()),
        None => file.digest(),
    }
}

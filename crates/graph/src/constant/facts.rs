//! What has been learned by reading a model's weights, so that it need not be read again.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bayplan_tensor::Digest;

use super::{Constant, Source};

/// Fewer bytes are read as quickly as a fact is looked up.
const LEAST_BYTES: usize = 16 << 10;

const RECORD_BYTES: usize = Digest::BYTES + size_of::<u64>();

/// The answers to questions about the constants of one model.
#[derive(Debug, Default)]
pub struct Facts(Mutex<HashMap<Digest, u64>>);

/// Where stored bytes are in a model.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub facts: &'a Facts,
    /// The location of external data, or empty for the model's own file.
    pub file: &'a str,
    pub offset: usize,
}

impl Facts {
    pub fn count(&self) -> usize {
        self.lock().len()
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let all = self.lock();
        all.iter().flat_map(|(key, answer)| key.0.into_iter().chain(answer.to_le_bytes())).collect()
    }

    /// Adds what [`to_bytes`](Self::to_bytes) gave for the same model, and returns the count.
    pub fn add_bytes(&self, bytes: &[u8]) -> usize {
        let (records, _) = bytes.as_chunks::<RECORD_BYTES>();
        let read = |record: &[u8; RECORD_BYTES]| {
            Some((Digest(*record.first_chunk()?), u64::from_le_bytes(*record.last_chunk()?)))
        };
        self.lock().extend(records.iter().filter_map(read));
        records.len()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Constant {
    /// The answer to `question` about `subjects`, which belong to one model. `find_out` is called
    /// only if that model has no answer yet, and may depend on nothing else.
    pub fn fact(subjects: &[&Self], question: impl Hash, find_out: impl FnOnce() -> u64) -> u64 {
        let mut large = subjects.iter().filter(|it| it.byte_count() >= LEAST_BYTES);
        let Some(facts) = large.find_map(|it| it.facts()) else { return find_out() };
        let subjects: Vec<_> = subjects.iter().map(|it| it.identity()).collect();
        let key = Digest::of(&(question, subjects));
        let known = facts.lock().get(&key).copied();
        known.unwrap_or_else(|| {
            let answer = find_out();
            facts.lock().insert(key, answer);
            answer
        })
    }

    /// A [fact](Self::fact) that is true or false.
    pub fn holds(subjects: &[&Self], question: impl Hash, test: impl FnOnce() -> bool) -> bool {
        Self::fact(subjects, question, || test().into()) != 0
    }

    /// Two constants of one model that share it are the same tensor, in any process of this build.
    /// Large weights are not read for it: their place in the model stands for them.
    pub fn identity(&self) -> Digest {
        let source = self.shared.identity.get_or_init(|| match &self.shared.source {
            Source::Stored(storage) => match storage.place() {
                Some(Place { file, offset, .. }) => Digest::of(&("place", file, offset)),
                None => Digest::of(&("bytes", storage.bytes())),
            },
            Source::Encoded(encoded) => Digest::of(&("encoded", encoded.identity())),
            Source::Recipe(recipe) => Digest::of(&("recipe", recipe.identity())),
        });
        Digest::of(&(source, self.element, &self.shape))
    }

    pub(super) fn is_in_model_of(&self, other: &Self) -> bool {
        self.facts().zip(other.facts()).is_some_and(|(own, other)| std::ptr::eq(own, other))
    }

    fn facts(&self) -> Option<&Facts> {
        match &self.shared.source {
            Source::Stored(storage) => storage.place().map(|place| place.facts),
            _ => self.ingredients().into_iter().find_map(Self::facts),
        }
    }
}

//! Hashes that are long enough to stand for what they were taken of.

use std::fmt;
use std::hash::{Hash, Hasher};

/// A BLAKE3 hash. Nobody can make two values that share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; Self::BYTES]);

impl Digest {
    pub const BYTES: usize = blake3::OUT_LEN;

    /// Of all that `value` gives to a hasher, which may differ from one build to the next.
    pub fn of(value: &(impl Hash + ?Sized)) -> Self {
        let mut hasher = Blake(blake3::Hasher::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    /// Of the pieces' bytes, however they are cut.
    pub fn of_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new();
        pieces.into_iter().for_each(|piece| _ = hasher.update(piece));
        Self(hasher.finalize().into())
    }

    /// Its first bytes.
    pub fn short(self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[0])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

struct Blake(blake3::Hasher);

impl Hasher for Blake {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        Digest(self.0.finalize().into()).short()
    }
}

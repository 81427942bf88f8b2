//! Bytes with one owner that grow at the end, without moving.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use crate::{OutOfMemory, Pages};

/// They begin as zeros, and are page-aligned.
#[derive(Debug, Default)]
pub struct GrowingBytes {
    pages: Option<Pages>,
    len: usize,
}

impl GrowingBytes {
    /// Makes them at least `len` long, and returns how many had to be copied for that.
    ///
    /// If the addresses have run out, it reserves `room`, or else twice `len`.
    pub fn grow(&mut self, len: usize, room: usize) -> Result<usize, OutOfMemory> {
        if len <= self.pages.as_ref().map_or(0, |pages| pages.as_ptr().len()) {
            self.len = self.len.max(len);
            return Ok(0);
        }
        let doubled = len.saturating_mul(2);
        let pages = Pages::reserve(room.max(doubled)).or_else(|_| Pages::allocate(doubled))?;
        let old = std::mem::replace(self, Self { pages: Some(pages), len });
        self[..old.len].copy_from_slice(&old);
        Ok(old.len)
    }

    /// Keeps at most `len`, and gives back the pages past them. What grows there later is arbitrary.
    pub fn truncate(&mut self, len: usize) {
        if let Some(pages) = self.pages.as_ref().filter(|_| len < self.len) {
            // SAFETY: `self` is borrowed exclusively.
            unsafe { pages.release(len..self.len) };
            self.len = len;
        }
    }
}

impl Deref for GrowingBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are initialised, and are reached only through `self`.
        self.pages.as_ref().map_or(&[], |pages| &unsafe { &*pages.as_ptr() }[..self.len])
    }
}

impl DerefMut for GrowingBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        let Some(pages) = &self.pages else { return &mut [] };
        // SAFETY: as above, and `self` is borrowed exclusively.
        &mut (unsafe { &mut *pages.as_ptr() })[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_move_only_when_the_room_runs_out_or_cannot_be_had() {
        let mut bytes = GrowingBytes::default();
        assert_eq!(bytes.grow(3, 100).unwrap(), 0);
        bytes.copy_from_slice(&[1, 2, 3]);
        assert_eq!(bytes.grow(100, 1000).unwrap(), 0);
        assert_eq!(bytes.grow(101, usize::MAX / 4).unwrap(), 100);
        assert_eq!(bytes.grow(202, 0).unwrap(), 0);
        assert_eq!((bytes.len(), &bytes[..4]), (202, &[1, 2, 3, 0][..]));
    }
}

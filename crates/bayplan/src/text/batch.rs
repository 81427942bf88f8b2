//! Sequences of tokens that go through a decoder together, and how much of them its cache holds.

use super::decoder::{Decoder, Padding};
use super::encoder::Encoded;
use super::feed::Feed;
use super::scores::Scores;
use crate::{Context, Result};

/// A run takes about this many tokens of all prompts together. That bounds its memory, and the wait
/// for an interrupt.
const CHUNK_TOKENS: usize = 256;

/// A chunk has at least this many tokens of each prompt.
const LEAST_CHUNK: usize = 16;

/// With fewer tokens than this, attention takes the kernel for decoding.
const LEAST_PROMPT_RUN: usize = 4;

/// The most new tokens for which a cache on a GPU has room ahead: the first number for each entry, or
/// the second for all together if that is more. Longer answers have it copied each time that it doubles.
const RESERVED_TOKENS: [usize; 2] = [512, 8192];

pub(super) struct Batch {
    pub context: Context,
    pub entries: Vec<Entry>,
    /// The slots of the cache that have been filled.
    filled: usize,
    /// Whether each entry's last token has a run of its own, as it must if they end in different slots.
    splits_last: bool,
    encoded: Encoded,
}

pub(super) struct Entry {
    /// The prompt, and the tokens that have been chosen since.
    pub tokens: Vec<u32>,
    /// The slots before its first token.
    padding: usize,
}

impl Entry {
    pub fn slots(&self) -> usize {
        self.padding + self.tokens.len()
    }

    /// The token in `slot` and its position. Padding repeats the nearest token.
    fn at(&self, slot: usize) -> (i64, i64) {
        let position = slot.saturating_sub(self.padding).min(self.tokens.len() - 1);
        (self.tokens[position].into(), position as i64)
    }
}

impl Batch {
    /// No prompt is empty, and they have one length unless the decoder can pad them.
    pub fn new(decoder: &Decoder, prompts: Vec<Vec<u32>>, encoded: Encoded) -> Self {
        let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let entry = |tokens: Vec<u32>| Entry {
            padding: if decoder.padding == Padding::Before { longest - tokens.len() } else { 0 },
            tokens,
        };
        let entries: Vec<_> = prompts.into_iter().map(entry).collect();
        let is_ragged = entries.iter().any(|entry| entry.slots() < longest);
        let splits_last = is_ragged || decoder.magnifies_rounding;
        Self { context: decoder.function.context(), entries, filled: 0, splits_last, encoded }
    }

    /// Gives a batch of one entry another prompt, and keeps the cache of what that begins with.
    /// Returns how many tokens that is.
    pub fn restart(&mut self, decoder: &Decoder, prompt: Vec<u32>) -> usize {
        let tokens = &mut self.entries[0].tokens;
        let common = tokens.iter().zip(&prompt).take_while(|(old, new)| old == new).count();
        // The last token is always run, for its scores.
        let kept = common.min(self.filled).min(prompt.len() - 1);
        let is_kept = decoder.takes_chunks
            && kept > 0
            && (kept == self.filled || self.context.truncate_state(kept).is_ok());
        if !is_kept {
            self.context.reset_state();
        }
        (*tokens, self.filled) = (prompt, if is_kept { kept } else { 0 });
        self.filled
    }

    /// Tells the cache that each entry may get so many new `tokens`.
    pub fn reserve(&mut self, tokens: usize, context_len: Option<usize>) {
        let ([least, all], longest) = (RESERVED_TOKENS, self.longest());
        let slots = longest + tokens.min((all / self.entries.len()).max(least));
        // A run saves as many rows as it may replace.
        let saved = longest.min(self.chunk() + LEAST_PROMPT_RUN);
        self.context.reserve_state(slots.min(context_len.unwrap_or(usize::MAX)) + saved);
    }

    fn longest(&self) -> usize {
        self.entries.iter().map(Entry::slots).max().unwrap_or(0)
    }

    /// The tokens of each entry that one run takes.
    fn chunk(&self) -> usize {
        (CHUNK_TOKENS / self.entries.len()).max(LEAST_CHUNK)
    }

    pub fn cache_bytes_copied(&self) -> u64 {
        self.context.state_bytes_copied()
    }

    /// Makes one run. If that reaches the end of every entry, it returns their next tokens' scores.
    /// Unless it `wants_all`, those may be only the highest.
    pub fn advance(&mut self, decoder: &Decoder, wants_all: bool) -> Result<Option<Scores>> {
        let (longest, chunk) = (self.longest(), self.chunk());
        let start = if decoder.has_cache { self.filled } else { 0 };
        let together = longest - usize::from(self.splits_last);
        let is_whole = !decoder.takes_chunks || together < start + chunk + LEAST_PROMPT_RUN;
        let least = if decoder.magnifies_rounding && start == 0 { LEAST_PROMPT_RUN } else { 0 };
        let feed = match start < together {
            true if is_whole => self.side_by_side(start, together.max(least)),
            true => self.side_by_side(start, start + chunk),
            false => self.last_tokens(longest),
        };
        let is_last = start >= together || is_whole && !self.splits_last;
        let scores =
            decoder.run(&mut self.context, &feed, &mut self.encoded, wants_all && is_last)?;
        self.filled = feed.slots.end;
        Ok(is_last.then_some(scores))
    }

    /// The same slots of every entry.
    fn side_by_side(&self, start: usize, end: usize) -> Feed {
        let slots = self.entries.iter().flat_map(|entry| (start..end).map(|slot| entry.at(slot)));
        let (ids, positions) = slots.unzip();
        let spans = self.entries.iter().map(|entry| entry.padding.min(end)..end).collect();
        Feed { ids, positions, spans, slots: start..end }
    }

    fn last_tokens(&self, longest: usize) -> Feed {
        let (ids, positions) = self.entries.iter().map(|entry| entry.at(entry.slots() - 1)).unzip();
        let spans = self.entries.iter().map(|entry| 0..entry.slots()).collect();
        Feed { ids, positions, spans, slots: longest - 1..longest }
    }
}

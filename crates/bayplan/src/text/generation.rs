//! Answers while they are being made.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use bayplan_plan::counts;

use super::batch::Batch;
use super::generator::Parts;
use super::sampling::{Sampler, likeliest, needs_all_scores, suppress};
use super::scores::Scores;
use super::transcript::Transcript;
use super::{Counts, Settings};
use crate::Result;

/// What one step added to one answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Piece {
    /// The position of its prompt.
    pub prompt: usize,
    /// The new token. A step that only read a part of the prompts has none.
    pub token: Option<u32>,
    /// Whole characters. It is empty while a character or a stop text may still be on its way.
    pub text: String,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// The model chose one of its end tokens.
    EndToken,
    /// It wrote a [stop text](Settings::stop).
    Stop,
    /// It has as many tokens as [were asked for](Settings::max_tokens).
    Length,
    /// The model can hold no more tokens.
    ContextFull,
}

/// The answer to one prompt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The new text, without special tokens. It is empty if the model has no tokenizer.
    pub text: String,
    /// The new tokens, with the end token if one came.
    pub tokens: Vec<u32>,
    /// It is `None` until the answer is whole.
    pub end: Option<End>,
    /// How many tokens the prompt has.
    pub prompt_tokens: usize,
    /// How many of those were in the cache from a chat's earlier turns.
    pub reused_tokens: usize,
}

/// Answers to some prompts. Each call of `next` does at most one run of the model, so dropping it
/// stops the work. After an error it gives nothing more.
pub struct Generation {
    parts: Arc<Parts>,
    settings: Settings,
    /// The batches that have not ended, but for the last, which stays for its cache.
    batches: VecDeque<Batch>,
    /// The first prompt of the first of those.
    first: usize,
    /// For each token that comes before the answers, the tokens that it may be.
    preamble: VecDeque<Vec<u32>>,
    completions: Vec<Completion>,
    writers: Vec<(Sampler, Transcript)>,
    ready: VecDeque<Piece>,
    has_failed: bool,
    bytes_copied: u64,
    last_counts: Counts,
}

/// What a [`Generation`] starts from.
pub(super) struct Start {
    pub batches: Vec<Batch>,
    pub preamble: Vec<Vec<u32>>,
    pub completions: Vec<Completion>,
    /// Whether the new text goes on from the prompt's, and so may begin with a space.
    pub continues_prompt: bool,
    /// How many tokens the cache may get besides the prompts and the answers.
    pub later_tokens: usize,
}

impl Generation {
    pub(super) fn new(parts: Arc<Parts>, settings: &Settings, mut start: Start) -> Self {
        // A forked child inherits the keys of `RandomState`.
        let drawn = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        let seed = settings.seed.unwrap_or_else(drawn);
        let tokenizer = parts.tokenizer.as_ref().filter(|_| start.continues_prompt);
        let entries = start.batches.iter().flat_map(|batch| &batch.entries);
        let writers = (0..).zip(entries).map(|(index, entry)| {
            let transcript = tokenizer.map(|it| Transcript::after(it, &entry.tokens));
            (Sampler::new(seed.wrapping_add(index)), transcript.unwrap_or_default())
        });
        let writers = writers.collect();
        let tokens = settings.max_tokens.saturating_add(start.later_tokens);
        start.batches.iter_mut().for_each(|it| it.reserve(tokens, parts.config.context_len));
        if settings.max_tokens == 0 {
            start.completions.iter_mut().for_each(|it| it.end = Some(End::Length));
        }
        Self {
            parts,
            settings: settings.clone(),
            batches: start.batches.into(),
            first: 0,
            preamble: start.preamble.into(),
            completions: start.completions,
            writers,
            ready: VecDeque::new(),
            has_failed: false,
            bytes_copied: 0,
            last_counts: Counts::default(),
        }
    }

    /// The answers so far, in the order of their prompts.
    pub fn completions(&self) -> &[Completion] {
        &self.completions
    }

    /// Runs until every answer has ended.
    pub fn finish(&mut self) -> Result<&[Completion]> {
        self.try_for_each(|piece| piece.map(drop))?;
        Ok(&self.completions)
    }

    /// The bytes of the cache that have been moved or written again. It stays 0 for a cache that
    /// grows in place.
    pub fn cache_bytes_copied(&self) -> u64 {
        self.bytes_copied + self.batches.iter().map(Batch::cache_bytes_copied).sum::<u64>()
    }

    /// What the run behind the last piece has asked of a GPU. On other targets all counts are 0.
    pub fn last_counts(&self) -> Counts {
        self.last_counts
    }

    pub(super) fn into_batch(mut self) -> Option<Batch> {
        self.batches.pop_back()
    }

    /// Makes one run, unless every answer has ended.
    fn step(&mut self) -> Result<()> {
        loop {
            let Some(batch) = self.batches.front() else { return Ok(()) };
            let len = batch.entries.len();
            if self.completions[self.first..][..len].iter().any(|it| it.end.is_none()) {
                break;
            } else if self.batches.len() == 1 {
                return Ok(());
            }
            self.bytes_copied += batch.cache_bytes_copied();
            self.first += len;
            self.batches.pop_front();
        }
        let outcome;
        (outcome, self.last_counts) = counts::measure(|| self.run_first_batch());
        if outcome.is_ok() && self.ready.is_empty() {
            self.ready.push_back(Piece { prompt: self.first, ..Piece::default() });
        }
        outcome
    }

    fn run_first_batch(&mut self) -> Result<()> {
        let wants_all = !self.preamble.is_empty() || needs_all_scores(&self.settings);
        let Some(mut scores) = self.batches[0].advance(&self.parts.decoder, wants_all)? else {
            return Ok(());
        };
        let allowed = self.preamble.pop_front();
        for entry in 0..self.batches[0].entries.len() {
            let Batch { context, entries, .. } = &mut self.batches[0];
            match &allowed {
                Some(it) => entries[entry].tokens.push(best_of(it, scores.row(entry, context)?)?),
                None => self.extend(entry, &mut scores)?,
            }
        }
        Ok(())
    }

    /// Adds a token to an entry of the first batch, unless its answer has ended.
    fn extend(&mut self, index: usize, scores: &mut Scores) -> Result<()> {
        let (prompt, settings) = (self.first + index, &self.settings);
        let Batch { context, entries, .. } = &mut self.batches[0];
        let (entry, completion) = (&mut entries[index], &mut self.completions[prompt]);
        let (Parts { config, tokenizer, .. }, (sampler, transcript)) =
            (&*self.parts, &mut self.writers[prompt]);
        if completion.end.is_some() {
            return Ok(());
        }
        let at_first = config.suppressed_first.iter().filter(|_| completion.tokens.is_empty());
        let suppressed = config.suppressed.iter().chain(at_first).copied();
        let among_best = match scores.best(index)? {
            Some(best) => {
                sampler.choose_among(best, suppressed.clone(), &entry.tokens, settings)?
            }
            None => None,
        };
        let token = match among_best {
            Some(token) => token,
            None => {
                let scores = scores.row(index, context)?;
                suppress(scores, suppressed);
                sampler.choose(scores, &entry.tokens, settings)?
            }
        };
        completion.tokens.push(token);

        let is_end_token = config.end_tokens.contains(&token) && !settings.ignores_end_tokens;
        let (mut text, has_stopped) = match tokenizer {
            Some(tokenizer) if !is_end_token => transcript.push(tokenizer, token, &settings.stops),
            _ => Default::default(),
        };
        let ends = [
            (is_end_token, End::EndToken),
            (has_stopped, End::Stop),
            (completion.tokens.len() == settings.max_tokens, End::Length),
            (config.context_len.is_some_and(|len| entry.slots() >= len), End::ContextFull),
        ];
        completion.end = ends.into_iter().find_map(|(applies, end)| applies.then_some(end));
        match (completion.end, tokenizer) {
            (None, _) => entry.tokens.push(token),
            (Some(End::Stop), _) | (_, None) => {}
            (_, Some(tokenizer)) => text += &transcript.finish(tokenizer, &settings.stops),
        }
        completion.text += &text;
        self.ready.push_back(Piece { prompt, token: Some(token), text });
        Ok(())
    }
}

fn best_of(allowed: &[u32], scores: &[f32]) -> Result<u32> {
    let score = |&token: &u32| scores.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
    Ok(allowed[likeliest(&allowed.iter().map(score).collect::<Vec<_>>())?.0 as usize])
}

impl Iterator for Generation {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        if self.ready.is_empty()
            && !self.has_failed
            && let Err(cause) = self.step()
        {
            self.has_failed = true;
            return Some(Err(cause));
        }
        self.ready.pop_front().map(Ok)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EndToken => "end_token",
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ContextFull => "context_full",
        })
    }
}

impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generation").field("completions", &self.completions).finish_non_exhaustive()
    }
}

//! Splits strings into tokens, in two steps: one counts them, and the other gives their spans.

use bayplan_tensor::{TensorView, TensorViewMut, strings};

use super::{Pattern, spans_of, string_at};
use crate::ops::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Splitting {
    /// Tokens lie between runs of white space.
    #[default]
    Spaces,
    /// Each pattern in turn splits what the one before has left.
    Separators,
    /// Tokens are the matches of the pattern.
    Matches,
    Characters,
}

/// An empty string has no tokens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Splitter {
    pub splitting: Splitting,
    pub patterns: Vec<Pattern>,
    /// Shorter tokens are dropped.
    pub least_characters: usize,
    /// Unless it is 0, this many-th token is all the rest of its string.
    pub last_token: usize,
}

impl Splitter {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("splitting", &mut self.splitting);
        visit("patterns", &mut self.patterns);
        visit("least_characters", &mut self.least_characters);
        visit("last_token", &mut self.last_token);
    }

    fn tokens<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let mut tokens: Vec<_> = match self.splitting {
            _ if text.is_empty() => Vec::new(),
            Splitting::Spaces => text.split_whitespace().collect(),
            Splitting::Characters => text.split_inclusive(|_| true).collect(),
            Splitting::Matches => {
                self.patterns.iter().flat_map(|it| self.matches(it, text)).collect()
            }
            Splitting::Separators => self.patterns.iter().fold(vec![text], |parts, pattern| {
                let parts = parts.into_iter().flat_map(|part| between(pattern, part));
                parts.filter(|it| self.is_long(it)).collect()
            }),
        };
        if (1..tokens.len()).contains(&self.last_token) {
            let last = tokens[tokens.len() - 1];
            let range = offset(text, tokens[self.last_token - 1])..offset(text, last) + last.len();
            tokens.splice(self.last_token - 1.., [&text[range]]);
        }
        tokens
    }

    fn is_long(&self, token: &str) -> bool {
        token.chars().take(self.least_characters).count() == self.least_characters
    }

    fn matches<'a>(&self, pattern: &Pattern, text: &'a str) -> Vec<&'a str> {
        let (mut tokens, mut start) = (Vec::new(), Some(0));
        while let Some(found) = start.and_then(|start| pattern.find(text, start)) {
            start = after_character(text, found.start);
            if !found.is_empty() && self.is_long(&text[found.clone()]) {
                start = Some(found.end);
                tokens.push(&text[found]);
            }
        }
        tokens
    }
}

fn between<'a>(pattern: &Pattern, text: &'a str) -> Vec<&'a str> {
    let (mut parts, mut next) = (Vec::new(), Some(0));
    while let Some(start) = next {
        let found = pattern.find(text, start).unwrap_or(text.len()..text.len());
        parts.push(&text[start..found.start]);
        next = if found.is_empty() { after_character(text, found.end) } else { Some(found.end) };
    }
    parts
}

fn after_character(text: &str, start: usize) -> Option<usize> {
    text[start..].chars().next().map(|it| start + it.len_utf8())
}

fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// How many tokens each string has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CountTokens(pub Splitter);

impl Operator for CountTokens {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.0.attributes(visit);
    }

    fn infer(&self, inputs: &[&TensorType], _: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        spans_of(inputs).cloned()
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        for (index, count) in output.into_slice::<i64>()?.iter_mut().enumerate() {
            *count = self.0.tokens(string_at(inputs, index)?).len() as i64;
        }
        Ok(())
    }
}

/// The spans of each string's first `width` tokens, along a new last axis. Empty ones fill it up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tokens {
    pub splitter: Splitter,
    pub width: Size,
}

impl Operator for Tokens {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        self.splitter.attributes(visit);
        visit("width", &mut self.width);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let spans = spans_of(inputs)?;
        cx.require_lengths(&[self.width])?;
        Ok(spans.with_shape([&spans.shape[..], &[self.width]].concat()))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        sizes: &SizeValues,
    ) -> Result<(), Invalid> {
        let (text, width) = (inputs[1].as_bytes().as_ptr().addr(), sizes.get(self.width) as usize);
        for (index, row) in output.into_slice::<i64>()?.chunks_mut(width).enumerate() {
            row.fill(0);
            for (span, token) in row.iter_mut().zip(self.splitter.tokens(string_at(inputs, index)?))
            {
                *span = strings::span(token.as_ptr().addr() - text, token.len());
            }
        }
        Ok(())
    }
}

//! A conversation that keeps its cache from one turn to the next.

use super::batch::Batch;
use super::generation::Start;
use super::{Completion, Generation, Generator, Message, Settings};
use crate::{Error, Result};

/// A cache on a GPU has room for this many tokens of later turns.
const LATER_TOKENS: usize = 4096;

/// A conversation. Each turn reads only the tokens after those that it has in common with the last.
#[derive(Debug)]
pub struct Chat {
    generator: Generator,
    messages: Vec<Message>,
    /// The last answer, which holds the cache.
    answer: Option<Generation>,
    /// Whether that answer is the message after `messages`.
    is_answered: bool,
}

impl Chat {
    pub(super) fn new(generator: Generator) -> Self {
        Self { generator, messages: Vec::new(), answer: None, is_answered: false }
    }

    /// The messages so far. An answer that was broken off counts as far as it got.
    pub fn messages(&self) -> Vec<Message> {
        let answer =
            self.answer.iter().filter(|_| self.is_answered).flat_map(Generation::completions);
        let answer = answer.map(|it| Message::new("assistant", &it.text));
        self.messages.iter().cloned().chain(answer).collect()
    }

    /// Replaces the messages, as to begin with a `system` one or to edit an earlier turn.
    pub fn set_messages(&mut self, messages: Vec<Message>) {
        (self.messages, self.is_answered) = (messages, false);
    }

    /// Adds a message from the user, and begins the answer. If that fails, the chat is as it was.
    pub fn send(
        &mut self,
        text: impl Into<String>,
        settings: &Settings,
    ) -> Result<&mut Generation> {
        let (Self { generator, .. }, mut messages) = (&*self, self.messages());
        if generator.0.encoder.is_some() {
            return Err(Error::argument("a model with an encoder cannot chat"));
        }
        messages.push(Message::new("user", text));
        let prompt = generator.encode_chat(&messages)?;
        generator.check_settings(settings)?;
        generator.check_prompt("the chat", &prompt)?;

        let (parts, prompt_tokens) = (generator.0.clone(), prompt.len());
        let (reused_tokens, batch) = match self.answer.take().and_then(Generation::into_batch) {
            Some(mut batch) => (batch.restart(&parts.decoder, prompt), batch),
            None => (0, Batch::new(&parts.decoder, vec![prompt], Vec::new())),
        };
        let start = Start {
            batches: vec![batch],
            preamble: Vec::new(),
            completions: vec![Completion { prompt_tokens, reused_tokens, ..Completion::default() }],
            continues_prompt: false,
            later_tokens: LATER_TOKENS,
        };
        (self.messages, self.is_answered) = (messages, true);
        Ok(self.answer.insert(Generation::new(parts, settings, start)))
    }

    /// The last answer, which may still be under way.
    pub fn answer(&mut self) -> Option<&mut Generation> {
        self.answer.as_mut()
    }
}

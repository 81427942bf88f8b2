//! A language model with all that it takes to use it.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use tokenizers::Tokenizer;

use super::batch::Batch;
use super::config::{Config, read_tokenizer};
use super::decoder::{Decoder, Padding};
use super::encoder::Encoder;
use super::generation::Start;
use super::model_files::ModelFiles;
use super::template::Template;
use super::{Chat, Completion, Generation, Message, Settings};
use crate::{Error, ErrorKind, Options, Result, Target, Tensor};

/// What an answer is made from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Prompt {
    /// It is taken as it is, with no chat template.
    Text(String),
    /// The tokenizer's ids.
    Tokens(Vec<u32>),
    /// What an encoder of sounds or images reads, such as the log-mel features of Whisper.
    Features(Tensor),
}

/// A compiled language model, with its tokenizer and its chat template. It is cheap to clone.
#[derive(Clone)]
pub struct Generator(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub decoder: Decoder,
    pub encoder: Option<Encoder>,
    pub tokenizer: Option<Tokenizer>,
    pub config: Config,
    template: Template,
    model_files: ModelFiles,
}

impl Generator {
    /// Loads and compiles an `.onnx` file, a folder or, with the feature `hub`,
    /// `hf:OWNER/REPO[/PATH]`.
    ///
    /// The tokenizer, the chat template and the end tokens are looked for beside the model, and in
    /// the folder above. Of several variants it takes `model.onnx` or the decoder of that kind, and
    /// if there is none, the error lists them.
    pub fn load(source: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::load_interruptible(source, options, || ControlFlow::Continue(()))
    }

    /// The same, with `poll` called about ten times a second during a download. If that breaks, the
    /// error is of the kind [`Interrupted`](ErrorKind::Interrupted).
    pub fn load_interruptible(
        source: impl AsRef<Path>,
        options: &Options,
        mut poll: impl FnMut() -> ControlFlow<()>,
    ) -> Result<Self> {
        let model_files = ModelFiles::find(source.as_ref(), &mut poll)?;
        // Reading a tokenizer takes much memory for a moment, so it comes before the weights.
        let (tokenizer, template) = (read_tokenizer(&model_files)?, Template::read(&model_files)?);
        let named_end = tokenizer.as_ref().and_then(|it| it.token_to_id(template.end_token()?));
        let config = Config::read(&model_files, named_end)?;
        bayplan_memory::trim_heap();
        let decoder = Decoder::load(&model_files, options)?;
        let encoder =
            model_files.encoder.as_ref().map(|it| Encoder::load(it, options)).transpose()?;
        bayplan_memory::trim_heap();
        Ok(Self(Arc::new(Parts { decoder, encoder, tokenizer, config, template, model_files })))
    }

    /// What runs it.
    pub fn target(&self) -> &Target {
        self.0.decoder.function.target()
    }

    /// The decoder's file.
    pub fn path(&self) -> &Path {
        &self.0.model_files.decoder
    }

    /// The other variants in the folder or the repository that was named.
    pub fn other_variants(&self) -> &[String] {
        &self.0.model_files.others
    }

    /// The most tokens that the model can read, if its files say so. An answer's last is not read.
    pub fn context_len(&self) -> Option<usize> {
        self.0.config.context_len
    }

    /// Whether it can take and give text, and not only tokens.
    pub fn has_tokenizer(&self) -> bool {
        self.0.tokenizer.is_some()
    }

    /// Whether it can [chat](Self::chat).
    pub fn can_chat(&self) -> bool {
        self.0.template.exists() && self.has_tokenizer() && self.0.encoder.is_none()
    }

    /// The tokens of a prompt, with any that the tokenizer adds at its ends.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenize(text, true)
    }

    /// The tokens that have the model answer `messages`, by its chat template.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.tokenize(&self.0.template.render(messages)?, false)
    }

    /// The text of `tokens`, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer()?.decode(tokens, true).map_err(Error::argument)
    }

    /// Answers one prompt.
    pub fn generate(&self, prompt: impl Into<Prompt>, settings: &Settings) -> Result<Completion> {
        Ok(self.start([prompt], settings)?.finish()?[0].clone())
    }

    /// Begins to answer `prompts`, as one batch where the model allows that. Each gets the answer
    /// that it gets alone, up to rounding.
    pub fn start(
        &self,
        prompts: impl IntoIterator<Item = impl Into<Prompt>>,
        settings: &Settings,
    ) -> Result<Generation> {
        self.check_settings(settings)?;
        let Parts { decoder, encoder, config, .. } = &*self.0;
        let preamble = config.preamble(settings.language.as_deref())?;
        let (tokens, features) = self.read_prompts(prompts.into_iter().map(Into::into))?;
        let lens = tokens.iter().map(Vec::len).chain(features.iter().map(|_| 0));
        let completions: Vec<_> = lens
            .map(|prompt_tokens| Completion { prompt_tokens, ..Completion::default() })
            .collect();

        let are_equal = tokens.iter().all(|prompt| prompt.len() == tokens[0].len());
        // Padding before a prompt takes room in the context, which its answer might then lack.
        let longest = tokens.iter().map(Vec::len).max().unwrap_or(0);
        let has_room = config
            .context_len
            .is_none_or(|len| longest.saturating_add(settings.max_tokens) <= len + 1);
        let can_pad = match decoder.padding {
            Padding::Before => has_room,
            padding => padding != Padding::Impossible,
        };
        let batches = match encoder {
            _ if completions.is_empty() => Vec::new(),
            Some(encoder) => {
                let starts = vec![vec![config.start_token()?]; completions.len()];
                let encoded = match encoder.features_input() {
                    Some(input) => encoder.encode_features(input, features)?,
                    None => encoder.encode_tokens(&tokens)?,
                };
                vec![Batch::new(decoder, starts, encoded)]
            }
            None if are_equal || can_pad => {
                vec![Batch::new(decoder, tokens, Vec::new())]
            }
            None => {
                tokens.into_iter().map(|it| Batch::new(decoder, vec![it], Vec::new())).collect()
            }
        };
        let preamble = if encoder.is_some() { preamble } else { Vec::new() };
        let (continues_prompt, later_tokens) = (encoder.is_none(), preamble.len());
        let start = Start { batches, preamble, completions, continues_prompt, later_tokens };
        Ok(Generation::new(self.0.clone(), settings, start))
    }

    /// A chat with no messages yet.
    pub fn chat(&self) -> Chat {
        Chat::new(self.clone())
    }

    /// The prompts as tokens, or as features if the model reads those.
    fn read_prompts(
        &self,
        prompts: impl Iterator<Item = Prompt>,
    ) -> Result<(Vec<Vec<u32>>, Vec<Tensor>)> {
        let input = self.0.encoder.as_ref().and_then(Encoder::features_input);
        let (mut tokens, mut features) = (Vec::new(), Vec::new());
        for prompt in prompts {
            match (prompt, input) {
                (Prompt::Features(own), Some(_)) => features.push(own),
                (Prompt::Features(_), None) => {
                    return Err(Error::argument("the model reads text, and was given features"));
                }
                (_, Some(input)) => {
                    return Err(Error::argument(format!(
                        "the model reads features, as `{input}`, and no text"
                    )));
                }
                (Prompt::Text(text), None) => tokens.push(self.encode(&text)?),
                (Prompt::Tokens(own), None) => tokens.push(own),
            }
        }
        tokens.iter().try_for_each(|prompt| self.check_prompt("the prompt", prompt))?;
        Ok((tokens, features))
    }

    pub(super) fn check_settings(&self, settings: &Settings) -> Result<()> {
        if !settings.stops.is_empty() {
            self.tokenizer()?;
        }
        settings.check()
    }

    pub(super) fn check_prompt(&self, subject: &str, tokens: &[u32]) -> Result<()> {
        let (len, known) =
            (tokens.len(), self.0.decoder.vocabulary.filter(|_| self.0.encoder.is_none()));
        let unknown =
            tokens.iter().find(|&&token| known.is_some_and(|known| token as usize >= known));
        Err(Error::argument(match (self.context_len(), unknown.zip(known)) {
            _ if len == 0 => format!("{subject} has no tokens"),
            (Some(most), _) if len > most => {
                format!(
                    "the context is full: {subject} has {len} tokens, and the model holds {most}"
                )
            }
            (_, Some((token, known))) => {
                format!("{subject} has the token {token}, and the model knows only {known}")
            }
            _ => return Ok(()),
        }))
    }

    fn tokenize(&self, text: &str, adds_special_tokens: bool) -> Result<Vec<u32>> {
        let encoded = self.tokenizer()?.encode_fast(text, adds_special_tokens);
        Ok(encoded.map_err(Error::argument)?.get_ids().to_vec())
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.0.tokenizer.as_ref().ok_or_else(|| {
            let cause = "there is no tokenizer.json in its folder or the one above, so it takes only tokens";
            Error::new(ErrorKind::Io, cause).in_file(self.path())
        })
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self::Tokens(tokens)
    }
}

impl From<Tensor> for Prompt {
    fn from(features: Tensor) -> Self {
        Self::Features(features)
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("path", &self.path()).finish_non_exhaustive()
    }
}

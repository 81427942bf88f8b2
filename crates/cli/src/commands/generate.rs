//! `bayplan generate`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use bayplan::text::{Completion, Counts, End, Generation, Prompt};
use bayplan::{ElementType, files};
use clap::ArgGroup;
use serde_json::json;

use crate::arguments::CompileArguments;
use crate::text_flags::{INTERRUPTED, Sampling, TextModel, catch_interrupts, show, take_interrupt};

/// An answer's first token comes with its prompt, and the run for its second binds a GPU's buffers.
const SETTLING_TOKENS: usize = 2;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("given").required(true)))]
pub struct Arguments {
    #[command(flatten)]
    model: TextModel,

    /// The text to go on from, as it is. Several run as one batch
    #[arg(long = "prompt", value_name = "TEXT", group = "given", allow_hyphen_values = true)]
    prompts: Vec<String>,

    /// The prompt as tokens, with a row for each prompt
    #[arg(long, value_name = "FILE.npy", group = "given")]
    ids: Vec<PathBuf>,

    /// The prompt of a model such as Whisper: what its encoder reads
    #[arg(long, value_name = "FILE.npy", group = "given")]
    features: Vec<PathBuf>,

    /// The language that Whisper hears, such as `de` [default: it detects that]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,

    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 256)]
    tokens: usize,

    /// Go on past the model's end tokens
    #[arg(long)]
    ignore_eos: bool,

    /// Print a line of JSON for each prompt, with its tokens and the speed
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    sampling: Sampling,

    #[command(flatten)]
    compile: CompileArguments,
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let prompts = self.read_prompts()?;
        let settings = self.sampling.settings().max_tokens(self.tokens).ignore_eos(self.ignore_eos);
        let settings = self.language.iter().fold(settings, |settings, it| settings.language(it));
        let generator = self.model.load(&self.compile)?;
        let streams = !self.json && prompts.len() == 1 && generator.has_tokenizer();

        catch_interrupts()?;
        let mut clock = Clock::start(prompts.len());
        let mut generation = generator.start(prompts, &settings)?;
        let mut was_interrupted = false;
        while let Some(piece) = generation.next() {
            let piece = piece?;
            clock.count(piece.prompt, piece.token.is_some());
            if generation.completions()[piece.prompt].tokens.len() > SETTLING_TOKENS {
                clock.counts.push(generation.last_counts());
            }
            if streams {
                show(out, &piece.text)?;
            }
            was_interrupted = take_interrupt();
            if was_interrupted {
                break;
            }
        }
        for (position, completion) in generation.completions().iter().enumerate() {
            if self.json {
                writeln!(
                    out,
                    "{}",
                    clock.report(&generation, completion, generator.has_tokenizer())
                )?;
            } else if !generator.has_tokenizer() {
                writeln!(out, "{:?}", completion.tokens)?;
            } else {
                let gap = if position > 0 { "---\n" } else { "" };
                show(out, &format!("{gap}{}\n", if streams { "" } else { &completion.text }))?;
            }
            if let (Some(End::ContextFull), Some(len)) = (completion.end, generator.context_len()) {
                eprintln!("note: the context is full: the model holds {len} tokens");
            }
        }
        if was_interrupted {
            out.flush()?;
            std::process::exit(INTERRUPTED);
        }
        Ok(())
    }

    fn read_prompts(&self) -> Result<Vec<Prompt>> {
        let mut prompts: Vec<_> = self.prompts.iter().cloned().map(Prompt::Text).collect();
        for path in &self.ids {
            prompts.extend(read_ids(path).with_context(|| format!("`{}`", path.display()))?);
        }
        for path in &self.features {
            prompts.push(files::read_tensor(path)?.into());
        }
        Ok(prompts)
    }
}

fn read_ids(path: &Path) -> Result<Vec<Prompt>> {
    let ids = files::convert(files::read_tensor(path)?.view(), ElementType::U32)?;
    let (&[len @ (1..)] | &[(1..), len @ (1..)]) = ids.shape() else {
        bail!("it has the shape {:?}: expected some tokens, or rows of them", ids.shape());
    };
    Ok(ids.as_slice::<u32>()?.chunks(len).map(|row| row.to_vec().into()).collect())
}

/// Tells the time of reading the prompts from that of making each answer's later tokens.
struct Clock {
    last: Instant,
    has_begun: Vec<bool>,
    reading: Duration,
    writing: Duration,
    later_tokens: usize,
    /// Those of the runs after the first tokens.
    counts: Vec<Counts>,
}

impl Clock {
    fn start(prompts: usize) -> Self {
        let (reading, writing, later_tokens) = Default::default();
        Self {
            last: Instant::now(),
            has_begun: vec![false; prompts],
            reading,
            writing,
            later_tokens,
            counts: Vec::new(),
        }
    }

    fn count(&mut self, prompt: usize, has_token: bool) {
        let elapsed = self.last.elapsed();
        self.last += elapsed;
        if self.has_begun[prompt] {
            self.writing += elapsed;
            self.later_tokens += usize::from(has_token);
        } else {
            self.reading += elapsed;
            self.has_begun[prompt] = has_token;
        }
    }

    /// The rates are those of the whole batch.
    fn report(&self, all: &Generation, own: &Completion, has_text: bool) -> serde_json::Value {
        let read: usize = all.completions().iter().map(|it| it.prompt_tokens).sum();
        let rate = |tokens: usize, time: Duration| {
            (tokens > 0).then(|| tokens as f64 / time.as_secs_f64())
        };
        let mut report = json!({
            "tokens": own.tokens,
            "text": has_text.then_some(&own.text),
            "end": own.end.map(|end| end.to_string()),
            "prompt_tokens": own.prompt_tokens,
            "prompt_tokens_per_s": rate(read, self.reading),
            "tokens_per_s": rate(self.later_tokens, self.writing),
            "cache_bytes_copied": all.cache_bytes_copied(),
        });
        let most = |count: fn(&Counts) -> u64| self.counts.iter().map(count).max();
        if most(|it| it.submissions) > Some(0) {
            report["most_per_token"] = json!({
                "submissions": most(|it| it.submissions),
                "dispatches": most(|it| it.dispatches),
                "bind_groups": most(|it| it.bind_groups),
                "uploaded_bytes": most(|it| it.uploaded_bytes),
                "downloaded_bytes": most(|it| it.downloaded_bytes),
                "cpu_steps": most(|it| it.cpu_steps),
            });
        }
        report
    }
}

//! Greedy text generation, with the key-value cache kept in the context.
//!
//! Run it with `cargo run --release --example generate -- model.onnx --prompt "Once upon a time"`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use bayplan::{Context, ElementType, Function, Model, Options, Tensor, files};
use clap::Parser;
use serde_json::json;
use tokenizers::Tokenizer;

/// A long prompt goes in pieces, since a model gives scores for every token.
const PROMPT_PIECE: usize = 128;

/// Continues a text with a decoder that has Hugging Face's names for its inputs and its cache.
#[derive(Debug, Parser)]
#[command(name = "generate")]
struct Arguments {
    /// An .onnx file
    model: PathBuf,
    /// The text to continue
    #[arg(long, value_name = "TEXT", required_unless_present = "ids", conflicts_with = "ids")]
    prompt: Option<String>,
    /// The tokens to continue, in place of a text
    #[arg(long, value_name = "FILE.npy")]
    ids: Option<PathBuf>,
    /// For --prompt [default: tokenizer.json in the model's folder, or in the one above]
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// How many tokens to add
    #[arg(long, value_name = "N", default_value = "64")]
    tokens: NonZeroUsize,
    /// Threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Print the new tokens and the figures as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    generate(&Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn generate(arguments: &Arguments) -> Result<()> {
    let (prompt, tokenizer) = read_prompt(arguments)?;
    ensure!(!prompt.is_empty(), "the prompt has no tokens");
    let options = Options::new().carry_cache(true).threads(arguments.threads.unwrap_or(0));
    let function = Model::load(&arguments.model)?.compile(&options)?;
    let mut decoder = Decoder { context: function.context(), function, seen: 0 };
    let mut text = tokenizer.as_ref().filter(|_| !arguments.json).map(|it| it.decode_stream(true));

    let (mut tokens, mut times) = (Vec::new(), Vec::new());
    while tokens.len() < arguments.tokens.get() {
        let start = Instant::now();
        let token = match tokens.last() {
            Some(&last) => decoder.next_after(&[last])?,
            None => {
                prompt.chunks(PROMPT_PIECE).try_fold(0, |_, piece| decoder.next_after(piece))?
            }
        };
        times.push(start.elapsed().as_secs_f64() * 1e3);
        tokens.push(token);
        if let Some(text) = &mut text {
            let piece = text.step(token as u32).map_err(|cause| anyhow!(cause))?;
            write!(std::io::stdout(), "{}", piece.unwrap_or_default())?;
            std::io::stdout().flush()?;
        }
    }

    // The first token's time is the prompt's.
    let steps = if times.len() > 1 { &mut times[1..] } else { &mut times[..] };
    let ms_per_token = *steps.select_nth_unstable_by(steps.len() / 2, f64::total_cmp).1;
    let copied = decoder.context.state_bytes_copied();
    if arguments.json {
        let report =
            json!({"tokens": tokens, "ms_per_token": ms_per_token, "cache_bytes_copied": copied});
        println!("{report}");
    } else {
        println!("{}", if text.is_some() { String::new() } else { format!("{tokens:?}") });
        eprintln!("{ms_per_token:.1} ms per token, and {copied} bytes of the cache copied");
    }
    Ok(())
}

fn read_prompt(arguments: &Arguments) -> Result<(Vec<i64>, Option<Tokenizer>)> {
    if let Some(path) = &arguments.ids {
        let ids = files::convert(files::read_tensor(path)?.view(), ElementType::I64)?;
        let shape = ids.shape();
        let is_one_row = shape.iter().rev().skip(1).all(|&len| len == 1);
        ensure!(is_one_row, "`{}` has shape {shape:?}: expected one row", path.display());
        return Ok((ids.as_slice()?.to_vec(), None));
    }
    let nearby = arguments.model.ancestors().skip(1).take(2).map(|it| it.join("tokenizer.json"));
    let path = arguments.tokenizer.clone().or(nearby.into_iter().find(|it| Path::exists(it)));
    let path = path.context("there is no tokenizer.json beside the model: give --tokenizer")?;
    let fault = |cause| anyhow!("`{}`: {cause}", path.display());
    let tokenizer = Tokenizer::from_file(&path).map_err(fault)?;
    let encoded = tokenizer.encode(arguments.prompt.as_deref().unwrap_or_default(), true);
    Ok((encoded.map_err(fault)?.get_ids().iter().map(|&id| id.into()).collect(), Some(tokenizer)))
}

struct Decoder {
    function: Function,
    context: Context,
    seen: usize,
}

impl Decoder {
    /// Feeds the tokens that are not in the cache yet, and returns the likeliest next one.
    fn next_after(&mut self, tokens: &[i64]) -> Result<i64> {
        let total = self.seen + tokens.len();
        let row = |values: &[i64]| Tensor::new(&[1, values.len()], values);
        let mut inputs = Vec::new();
        for info in self.function.inputs() {
            let tensor = match info.name() {
                "input_ids" => row(tokens)?,
                "attention_mask" => row(&vec![1; total])?,
                "position_ids" => row(&Vec::from_iter(self.seen as i64..total as i64))?,
                "use_cache_branch" => Tensor::new(&[1], &[self.seen > 0])?,
                other => bail!("the model has an input `{other}`, which this program cannot fill"),
            };
            inputs.push((info.name(), files::convert(tensor.view(), info.element_type())?));
        }
        let views = inputs.iter().map(|(name, tensor)| (name, tensor.view()));
        let outputs = self.function.run(&mut self.context, views)?;
        self.seen = total;

        let logits = outputs.get("logits").context("the model has no output `logits`")?;
        let (scores, choices) = (logits.view().to_f64_vec(), logits.shape().last().copied());
        let last = scores.rchunks(choices.unwrap_or(1).max(1)).next().unwrap_or_default();
        // Of equal scores `min_by` keeps the first.
        let best = (0..).zip(last).min_by(|(_, a), (_, b)| b.total_cmp(a));
        Ok(best.context("the model gave no scores")?.0)
    }
}

//! A compiled decoder: it takes some tokens of each entry, and scores the next.

use std::path::Path;

use super::encoder::{Encoded, MASK, STATES};
use super::feed::{Feed, KNOWN_INPUTS, in_type_of, unknown_input};
use super::model_files::ModelFiles;
use super::scores::Scores;
use crate::function::BEST_OUTPUTS;
use crate::{Context, Dim, Error, ErrorKind, Function, Model, Options, Result, Tensor, TensorInfo};

/// Where the short prompts of a batch are padded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    /// At the start. The mask hides the padding, and the positions leave it out.
    Before,
    /// At the end. The model writes each entry's next token at that entry's own length.
    After,
    /// The model cannot be told of padding, so prompts of different lengths run in turn.
    Impossible,
}

pub(super) struct Decoder {
    pub function: Function,
    /// For the first step, where that is a model of its own.
    first: Option<Function>,
    pub padding: Padding,
    /// Without a cache, each step takes all the tokens again.
    pub has_cache: bool,
    /// Whether a step after the first can take more than one token.
    pub takes_chunks: bool,
    /// Whether its products may round their input to bytes. That magnifies a difference in the last
    /// bit, so a prompt must take the same kernels alone and in a batch.
    pub magnifies_rounding: bool,
    /// How many tokens it scores, if that is fixed.
    pub vocabulary: Option<usize>,
}

impl Decoder {
    pub fn load(model_files: &ModelFiles, options: &Options) -> Result<Self> {
        let compile_file = |path: &Path| {
            let model = Model::load(path)?;
            let function =
                compile(&model, model_files, options).map_err(|cause| cause.in_file(path))?;
            Ok::<_, Error>((function, model.operator_counts()))
        };
        let (function, operators) = compile_file(&model_files.decoder)?;
        let first =
            model_files.first_decoder.as_deref().map(compile_file).transpose()?.map(|it| it.0);

        let has = |name| function.inputs().iter().any(|input| input.name() == name);
        let has_operator = |name| operators.keys().any(|it| it.ends_with(name));
        let has_cache = function.carried_inputs().len() > 0;
        let is_all_keys =
            function.carried_inputs().all(|it| it.name().starts_with("past_key_values"));
        let padding = match has("attention_mask") && is_all_keys {
            true if has_operator("GroupQueryAttention") && has_cache => Padding::After,
            true if has("position_ids") => Padding::Before,
            _ => Padding::Impossible,
        };
        Ok(Self {
            padding,
            has_cache,
            takes_chunks: has_cache && first.is_none() && !has("use_cache_branch"),
            magnifies_rounding: padding == Padding::After && has_operator("MatMulNBits"),
            vocabulary: function.outputs()[0].shape().last().and_then(Dim::fixed),
            function,
            first,
        })
    }

    /// Scores each entry's next token. Unless it `wants_all`, a GPU sends only the highest scores. The
    /// first step adds the encoder's keys to `encoded`.
    pub fn run(
        &self,
        context: &mut Context,
        feed: &Feed,
        encoded: &mut Encoded,
        wants_all: bool,
    ) -> Result<Scores> {
        let has_best = self.function.outputs().iter().any(|it| it.name() == BEST_OUTPUTS[0]);
        context.keep_output((has_best && !wants_all).then_some(0));
        let is_first = feed.slots.start == 0;
        let separate = self.first.as_ref().filter(|_| is_first);
        let function = separate.unwrap_or(&self.function);
        let mut made = Vec::new();
        for info in function.inputs() {
            match encoded.iter_mut().find(|(name, _)| name == info.name()) {
                Some((_, known)) if known.element_type() != info.element_type() => {
                    *known = in_type_of(info, known.clone())?;
                }
                Some(_) => {}
                None if is_encoder_cache(info.name()) => {
                    made.push((info.name(), empty(info, feed)?))
                }
                None => made.push((info.name(), feed.input(info)?)),
            }
        }
        let is_read = |name: &str| function.inputs().iter().any(|input| input.name() == name);
        let known =
            encoded.iter().filter(|it| is_read(&it.0)).map(|it| (it.0.as_str(), it.1.view()));
        let inputs = made.iter().map(|(name, tensor)| (*name, tensor.view())).chain(known);
        let outputs = match separate {
            Some(first) => first.run(&mut first.context(), inputs)?,
            None => function.run(context, inputs)?,
        };

        let mut outputs = outputs.into_vec();
        let mut take =
            |name: &str| Some(outputs.remove(outputs.iter().position(|(own, _)| own == name)?).1);
        let (all, [best, tokens]) = (take("logits"), BEST_OUTPUTS.map(&mut take));
        let scores =
            Scores { all, best: best.zip(tokens).map(Into::into), entries: feed.spans.len() };
        for (name, tensor) in outputs.into_iter().filter(|_| is_first) {
            let name = name.replacen("present", "past_key_values", 1);
            if is_encoder_cache(&name) {
                encoded.push((name, tensor));
            } else {
                context.set_state(&name, tensor.view())?;
            }
        }
        Ok(scores)
    }
}

/// Compiles a model for its last token's scores, and with all its state carried.
fn compile(model: &Model, model_files: &ModelFiles, options: &Options) -> Result<Function> {
    let inputs: Vec<_> = model.inputs().iter().map(|it| it.name().to_owned()).collect();
    let outputs: Vec<_> = model.outputs().iter().map(|it| it.name().to_owned()).collect();
    if !outputs.iter().any(|name| name == "logits") {
        let cause = "the model has no output `logits`, so it is not one that generates text";
        return Err(Error::new(ErrorKind::Compile, cause));
    }
    let (mut options, mut wanted) = (options.clone(), vec!["logits"]);
    for output in &outputs {
        let Some(rest) = output.strip_prefix("present") else { continue };
        let names = ["past_key_values", "past"].map(|start| format!("{start}{rest}"));
        match names.into_iter().find(|name| inputs.contains(name) && !is_encoder_cache(name)) {
            Some(input) => options = options.carry(output, input),
            None if model_files.first_decoder.is_some()
                || is_encoder_cache(output)
                    && inputs.contains(&format!("past_key_values{rest}")) =>
            {
                wanted.push(output)
            }
            None => {}
        }
    }
    let function = model.compile(&options.outputs(wanted).last_token_only("logits"))?;
    let can_fill = |name: &str| {
        KNOWN_INPUTS.contains(&name)
            || model_files.encoder.is_some()
                && ([STATES, MASK].contains(&name) || is_encoder_cache(name))
    };
    match function.inputs().iter().find(|input| !can_fill(input.name())) {
        Some(input) if input.name().contains("encoder") => Err(Error::new(
            ErrorKind::Io,
            format!(
                "it reads `{}`, and no encoder_model.onnx of its variant is beside it",
                input.name()
            ),
        )),
        Some(input) => Err(unknown_input(input)),
        None => Ok(function),
    }
}

fn is_encoder_cache(name: &str) -> bool {
    name.contains(".encoder.")
}

/// What stands in for the encoder's keys in the step that computes them.
fn empty(info: &TensorInfo, feed: &Feed) -> Result<Tensor> {
    let free = [feed.spans.len()].into_iter().chain(std::iter::repeat(0));
    let shape: Vec<_> =
        info.shape().iter().zip(free).map(|(dim, len)| dim.fixed().unwrap_or(len)).collect();
    Ok(Tensor::zeros(info.element_type(), &shape)?)
}

//! A model's inputs, from files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bayplan::{Function, Tensor, TensorInfo, TensorView, files};
use clap::Args;

pub type Inputs = Vec<(String, Tensor)>;

pub fn views(inputs: &Inputs) -> impl Iterator<Item = (&str, TensorView<'_>)> {
    inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view()))
}

/// The file in a folder that holds the tensor of that name.
///
/// Characters that would leave the folder, or that some system forbids, are written as `%XX`.
pub fn file_name(tensor: &str) -> String {
    let escaped = tensor.chars().map(|c| {
        let is_special = c.is_ascii_control() || r#"/\:*?"<>|%"#.contains(c);
        if is_special { format!("%{:02X}", u32::from(c)) } else { c.to_string() }
    });
    escaped.collect::<String>() + ".npy"
}

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFiles {
    /// One input, from a .npy, ONNX .pb, PNG or JPEG file. Those without a name fill the model's
    /// remaining inputs in order
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    input: Vec<String>,

    /// Inputs by name, from a folder of NAME.npy files, or a .npz or .safetensors file
    #[arg(long, value_name = "DIR|FILE")]
    inputs: Option<PathBuf>,
}

impl InputFiles {
    /// The inputs that were given. One from `--input` replaces its namesake from `--inputs`.
    pub fn read(&self, function: &Function) -> Result<Inputs> {
        let mut inputs = Inputs::new();
        let mut unnamed = Vec::new();
        for argument in &self.input {
            match split_name(argument, function.inputs())? {
                Some((info, path)) => {
                    inputs.push((info.name().to_owned(), files::read_input(path, info)?))
                }
                None => unnamed.push(argument),
            }
        }
        if let Some(path) = &self.inputs {
            let mut bundle = read_bundle(path, function)?;
            bundle.retain(|(name, _)| !has(&inputs, name));
            inputs.extend(bundle);
        }
        for path in unnamed {
            let info = function.inputs().iter().find(|info| !has(&inputs, info.name()));
            let info = info.with_context(|| {
                format!("no input is left for `{path}`: the model has {}", function.inputs().len())
            })?;
            inputs.push((info.name().to_owned(), files::read_input(path, info)?));
        }
        Ok(inputs)
    }
}

pub fn has(inputs: &Inputs, name: &str) -> bool {
    inputs.iter().any(|(own, _)| own == name)
}

/// Splits `NAME=FILE`. Either part may have a `=` of its own, so the model's names decide.
fn split_name<'a>(
    argument: &'a str,
    infos: &'a [TensorInfo],
) -> Result<Option<(&'a TensorInfo, &'a str)>> {
    let named = infos
        .iter()
        .filter_map(|info| Some((info, argument.strip_prefix(info.name())?.strip_prefix('=')?)));
    match (named.min_by_key(|(_, path)| path.len()), argument.split_once('=')) {
        (None, Some((name, _))) if !Path::new(argument).exists() => {
            let known: Vec<_> = infos.iter().map(|info| format!("`{}`", info.name())).collect();
            bail!("the model has no input `{name}`: expected {}", known.join(", "))
        }
        (found, _) => Ok(found),
    }
}

fn read_bundle(path: &Path, function: &Function) -> Result<Inputs> {
    ensure!(
        path.exists(),
        "`{}` does not exist: expected a folder, a .npz or a .safetensors file",
        path.display()
    );
    if !path.is_dir() {
        return Ok(files::read_named_tensors(path)?);
    }
    let candidates =
        function.inputs().iter().map(|info| (info.name(), path.join(file_name(info.name()))));
    let present = candidates.filter(|(_, file)| file.exists());
    let inputs: Inputs = present
        .map(|(name, file)| Ok((name.to_owned(), files::read_tensor(file)?)))
        .collect::<Result<_>>()?;
    if let (true, Some(first)) = (inputs.is_empty(), function.inputs().first()) {
        bail!(
            "`{}` holds no input: expected files such as `{}`",
            path.display(),
            file_name(first.name())
        );
    }
    Ok(inputs)
}

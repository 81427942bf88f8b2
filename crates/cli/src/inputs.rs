//! A model's inputs, from files or made up.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bayplan::{Dim, ElementType, Function, Tensor, TensorInfo, TensorView, bf16, f16, files};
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

fn has(inputs: &Inputs, name: &str) -> bool {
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

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct FreeAxes {
    /// The length of a free axis, for inputs that no file gives [default: as in the given inputs, or 1]
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
}

fn parse_dim(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, len)| Some((name.trim().to_owned(), len.trim().parse().ok()?)));
    parsed.ok_or("expected a name and a length, such as batch=4")
}

/// What `--dim` calls a free axis. One that the model leaves unnamed goes by `INPUT.AXIS`.
fn axis_name(info: &TensorInfo, axis: usize) -> Option<String> {
    match &info.shape()[axis] {
        Dim::Fixed(_) => None,
        Dim::Free(Some(name)) => Some(name.clone()),
        _ => Some(format!("{}.{axis}", info.name())),
    }
}

fn free_axes(info: &TensorInfo) -> impl Iterator<Item = (usize, String)> {
    (0..info.shape().len()).filter_map(|axis| Some((axis, axis_name(info, axis)?)))
}

impl FreeAxes {
    /// A shape for each input that is not among `given`.
    pub fn missing_shapes<'a>(
        &self,
        function: &'a Function,
        given: &Inputs,
    ) -> Result<Vec<(&'a TensorInfo, Vec<usize>)>> {
        let mut lengths = HashMap::new();
        for (name, tensor) in given {
            let axes =
                function.inputs().iter().filter(|info| info.name() == name).flat_map(free_axes);
            lengths
                .extend(axes.filter_map(|(axis, name)| Some((name, *tensor.shape().get(axis)?))));
        }
        for (name, len) in &self.dims {
            let mut known: Vec<_> = function
                .inputs()
                .iter()
                .flat_map(free_axes)
                .map(|(_, name)| format!("`{name}`"))
                .collect();
            known.sort();
            known.dedup();
            let expected = if known.is_empty() {
                "it has none".to_owned()
            } else {
                format!("expected {}", known.join(", "))
            };
            ensure!(
                known.contains(&format!("`{name}`")),
                "the model has no free axis `{name}`: {expected}"
            );
            let earlier = lengths.insert(name.clone(), *len).unwrap_or(*len);
            ensure!(
                earlier == *len,
                "`--dim {name}={len}` contradicts the length {earlier} given for it"
            );
        }

        let mut length_of = |info: &TensorInfo, axis: usize| match axis_name(info, axis) {
            None => info.shape()[axis].fixed().unwrap_or(1),
            Some(name) => *lengths.entry(name).or_insert_with_key(|name| {
                eprintln!("note: taking {0}=1; `--dim {0}=N` sets it", crate::display::line(name));
                1
            }),
        };
        let missing = function.inputs().iter().filter(|info| !has(given, info.name()));
        Ok(missing
            .map(|info| (info, (0..info.shape().len()).map(|axis| length_of(info, axis)).collect()))
            .collect())
    }
}

/// Floats spread over 0 to 1, and otherwise ones, which suit both token ids and masks.
pub fn make_up(element: ElementType, shape: &[usize]) -> Result<Tensor> {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    let mut tensor = Tensor::zeros(element, shape)?;
    let mut view = tensor.view_mut();
    for (index, bytes) in view.as_mut_bytes().chunks_exact_mut(element.bits() / 8).enumerate() {
        let value = ((index + 1) as f64 * GOLDEN_RATIO).fract();
        match element {
            ElementType::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
            ElementType::F64 => bytes.copy_from_slice(&value.to_le_bytes()),
            ElementType::F16 => bytes.copy_from_slice(&f16::from_f64(value).to_le_bytes()),
            ElementType::BF16 => bytes.copy_from_slice(&bf16::from_f64(value).to_le_bytes()),
            _ => bytes[0] = 1,
        }
    }
    Ok(tensor)
}

//! A model's inputs, from files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bayplan::{
    Declaration, Function, Model, Strings, Tensor, TensorInfo, TensorView, Value, ValueType, files,
};
use clap::Args;

use crate::display::line;
use crate::image_flags::ImageFlags;

pub type Inputs = Vec<(String, Tensor)>;
type Values = Vec<(String, Value)>;

pub fn views(inputs: &[(String, Tensor)]) -> impl Iterator<Item = (&str, TensorView<'_>)> {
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
    /// One input, from a .npy, ONNX .pb, PNG or JPEG file, or strings from .txt or .csv. Those without a name fill the model's
    /// remaining inputs in order
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    input: Vec<String>,

    /// Inputs by name, from a folder of NAME.npy files, or a .npz or .safetensors file
    #[arg(long, value_name = "DIR|FILE")]
    inputs: Option<PathBuf>,

    #[command(flatten)]
    images: ImageFlags,
}

impl InputFiles {
    /// The files that hold the model's inputs.
    pub fn paths(&self, model: &Model) -> Result<Vec<PathBuf>> {
        let declared = model.inputs();
        let names: Vec<_> = declared.iter().map(Declaration::name).collect();
        let mut paths = input_paths(&self.input, &names)?;
        match &self.inputs {
            Some(folder) if folder.is_dir() => {
                paths.extend(names.iter().map(|name| folder.join(file_name(name))))
            }
            bundle => paths.extend(bundle.clone()),
        }
        Ok(paths)
    }

    pub fn read(&self, function: &Function) -> Result<Inputs> {
        let tensors = self.read_values(function)?.into_iter().map(|(name, value)| match value {
            Value::Tensor(tensor) => Ok((name, tensor)),
            _ => bail!("input `{name}` is no tensor of numbers, which only `run` and `test` take"),
        });
        tensors.collect()
    }

    /// The inputs that were given. One from `--input` replaces its namesake from `--inputs`.
    pub fn read_values(&self, function: &Function) -> Result<Values> {
        ensure!(
            !self.images.are_given() || self.input.iter().any(files::is_image),
            "resizing and normalising apply to PNG and JPEG inputs, and none is given"
        );
        let mut inputs = Values::new();
        let mut unnamed = Vec::new();
        let infos: Vec<_> = function.inputs().iter().chain(function.overridable_inputs()).collect();
        let names: Vec<_> = infos.iter().map(|info| info.name()).collect();
        for argument in &self.input {
            match split_name("input", argument, &names)? {
                Some((position, path)) => {
                    let info = infos[position];
                    inputs.push((info.name().to_owned(), self.read_one(path, info)?))
                }
                None => unnamed.push(argument),
            }
        }
        if let Some(path) = &self.inputs {
            let mut bundle = read_bundle(path, function)?;
            bundle.retain(|(name, _)| !has(&inputs, name));
            inputs.extend(bundle.into_iter().map(|(name, tensor)| (name, tensor.into())));
        }
        for path in unnamed {
            let info = function.inputs().iter().find(|info| !has(&inputs, info.name()));
            let info = info.with_context(|| {
                format!("no input is left for `{path}`: the model has {}", function.inputs().len())
            })?;
            inputs.push((info.name().to_owned(), self.read_one(path, info)?));
        }
        for (name, value) in &mut inputs {
            let is_own = |it: &&&TensorInfo| {
                it.name() == name && matches!(it.value_type().present(), ValueType::Tensor(_))
            };
            if let (Value::Tensor(tensor), Some(info)) = (value, infos.iter().find(is_own)) {
                convert(tensor, info)?;
            }
        }
        Ok(inputs)
    }

    fn read_one(&self, path: &str, info: &TensorInfo) -> Result<Value> {
        match info.value_type() {
            ValueType::Tensor(_) => {}
            ValueType::Strings if !path.to_lowercase().ends_with(".pb") => {
                return read_strings(path, info).with_context(|| format!("`{path}`"));
            }
            other => return Ok(files::read_value(path, other)?),
        }
        let tensor = files::read_input_with(path, info, &self.images.options())?;
        let mut axes = info.shape().iter().zip(tensor.shape());
        if files::is_image(path) && axes.any(|(dim, &len)| dim.fixed().is_some_and(|it| it != len))
        {
            eprintln!("note: `--resize auto` fits an image to its input");
        }
        Ok(tensor.into())
    }
}

/// A `.csv` file is a matrix without a header, whose separator is the one that gives the input's
/// columns. Of any other file, each line that is not empty is one string.
fn read_strings(path: &str, info: &TensorInfo) -> Result<Value> {
    let bytes = std::fs::read(path)?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged, "expected text in UTF-8");
    if path.to_lowercase().ends_with(".csv") {
        let read = |separator| {
            let mut reader = csv::ReaderBuilder::new();
            let reader =
                reader.has_headers(false).delimiter(separator).from_reader(text.as_bytes());
            reader.into_records().collect::<Result<Vec<_>, _>>()
        };
        let columns = info.shape().last().and_then(|it| it.fixed());
        let mut readings = [b',', b';', b'\t'].into_iter().filter_map(|it| read(it).ok());
        let fitting = readings.find(|rows| rows.first().map(csv::StringRecord::len) == columns);
        let rows = fitting.map_or_else(|| read(b','), Ok)?;
        let shape = [rows.len(), rows.first().map_or(0, csv::StringRecord::len)];
        return Ok(Strings::new(&shape, rows.iter().flatten())?.into());
    }
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    let mut shape = vec![lines.len()];
    shape.resize(if info.has_shape() { info.shape().len() } else { 1 }, 1);
    Ok(Strings::new(&shape, lines)?.into())
}

/// Gives floats or integers the width that the input has. Another kind of number is more likely a
/// mistake than a default of whatever saved it, so that is left for the run to refuse.
fn convert(tensor: &mut Tensor, info: &TensorInfo) -> Result<()> {
    let (name, from, to) = (info.name(), tensor.element_type(), info.element_type());
    let same_kind = (from.is_float() && to.is_float()) || (from.is_integer() && to.is_integer());
    if same_kind && from != to {
        *tensor = files::convert(tensor.view(), to)
            .with_context(|| format!("input `{name}` is {from}, and cannot be converted"))?;
        eprintln!("note: converted input `{}` from {from} to {to}", line(name));
    }
    Ok(())
}

pub fn has<T>(inputs: &[(String, T)], name: &str) -> bool {
    inputs.iter().any(|(own, _)| own == name)
}

/// Splits `NAME=FILE` into a position among `names` and a path. Either part may have a `=` of its
/// own, so the model's names decide.
pub fn split_name<'a>(
    role: &str,
    argument: &'a str,
    names: &[&str],
) -> Result<Option<(usize, &'a str)>> {
    let path_after = |name| argument.strip_prefix(name)?.strip_prefix('=');
    let named = names.iter().enumerate().filter_map(|(at, name)| Some((at, path_after(name)?)));
    // An output need not exist yet, but its folder must.
    let is_path = |name: &str| {
        Path::new(argument).exists()
            || name.contains('/') && Path::new(argument).parent().is_some_and(Path::exists)
    };
    match (named.min_by_key(|(_, path)| path.len()), argument.split_once('=')) {
        (None, Some((name, _))) if !is_path(name) => {
            bail!("the model has no {role} `{name}`: expected `{}`", names.join("`, `"))
        }
        (found, _) => Ok(found),
    }
}

/// The file of each `[NAME=]FILE`.
fn input_paths(arguments: &[String], names: &[&str]) -> Result<Vec<PathBuf>> {
    let path = |it| Ok(split_name("input", it, names)?.map_or(it, |(_, path)| path).into());
    arguments.iter().map(String::as_str).map(path).collect()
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

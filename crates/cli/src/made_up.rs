//! Inputs that `bench` and `plan` make up where no file gives them.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use bayplan::{Dim, ElementType, Function, Tensor, TensorInfo, ValueType, bf16, f16};
use clap::Args;

use crate::display::line;
use crate::inputs::{Inputs, has};

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct FreeAxes {
    /// The length of a free axis, for inputs that no file gives [default: as in the given inputs,
    /// or what the model requires, or 1]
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

        for info in function.inputs().iter().filter(|info| !has(given, info.name())) {
            let is_tensor = matches!(info.value_type().present(), ValueType::Tensor(_));
            ensure!(
                is_tensor && info.has_shape(),
                "the input {} cannot be made up: give it with `--input`",
                line(&info.to_string())
            );
        }
        let known = function.inputs().iter().map(|info| {
            let shape: Vec<_> = match given.iter().find(|(name, _)| name == info.name()) {
                Some((_, tensor)) => tensor.shape().iter().copied().map(Some).collect(),
                None => (0..info.shape().len())
                    .map(|axis| lengths.get(&axis_name(info, axis)?).copied())
                    .collect(),
            };
            (info.name(), shape)
        });
        let all = function.inputs().iter().zip(function.complete_shapes(known)?);
        let missing: Vec<_> = all.filter(|(info, _)| !has(given, info.name())).collect();
        for (info, shape) in &missing {
            for (axis, name) in free_axes(info) {
                lengths.entry(name).or_insert_with_key(|name| {
                    eprintln!(
                        "note: taking {0}={1}; `--dim {0}=N` sets it",
                        line(name),
                        shape[axis]
                    );
                    shape[axis]
                });
            }
        }
        Ok(missing)
    }
}

/// The name and shape of each input, whether it is given or missing.
pub fn all_shapes<'a>(
    given: &'a Inputs,
    missing: &'a [(&TensorInfo, Vec<usize>)],
) -> impl Iterator<Item = (&'a str, &'a [usize])> {
    let given = given.iter().map(|(name, tensor)| (name.as_str(), tensor.shape()));
    given.chain(missing.iter().map(|(info, shape)| (info.name(), &shape[..])))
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

//! `bayplan run`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bayplan::{Outputs, TensorView, files};

use super::tcu::error_table;
use crate::arguments::{CompileArguments, ModelArgument};
use crate::display::{line, number};
use crate::inputs::{InputFiles, file_name, views};
use crate::profile::kernel_table;
use crate::trace_flag::TraceFlag;

/// An output with more elements than this is summarised, not listed.
const LISTED_ELEMENTS: usize = 16;
const LISTED_KERNELS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArgument,

    /// Save the outputs as NAME.npy in a folder, or in one .npz file, and print nothing
    #[arg(short, long, value_name = "DIR|FILE.npz")]
    output: Option<PathBuf>,

    /// Seed the model's random operators [default: a new seed each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// With a .tarch target, also print each layer's error against f32, and its saturations
    #[arg(long)]
    layer_errors: bool,

    #[command(flatten)]
    trace: TraceFlag,

    #[command(flatten)]
    files: InputFiles,

    #[command(flatten)]
    compile: CompileArguments,
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let function = self.trace.record(|| self.model.compile(&self.compile))?;
        let inputs = self.files.read(&function)?;
        let mut context = function.context();
        self.seed.into_iter().for_each(|seed| context.seed(seed));
        let outputs = self.trace.record(|| function.run(&mut context, views(&inputs)))?;
        self.trace.save()?;
        if self.trace.is_given() {
            eprintln!("{}", kernel_table(&self.trace.recorded.profile(), LISTED_KERNELS));
        }
        if self.layer_errors {
            writeln!(out, "{}\n", error_table(&function.tcu_layer_errors(views(&inputs))?))?;
        }
        match &self.output {
            Some(path) => save(path, &outputs),
            None => outputs.views().try_for_each(|(name, tensor)| summarise(out, name, tensor)),
        }
    }
}

fn save(path: &Path, outputs: &Outputs) -> Result<()> {
    let ends_in =
        |extension| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
    if ends_in("npz") {
        return Ok(files::write_npz(path, outputs.views())?);
    }
    if ends_in("npy") {
        let count = outputs.len();
        ensure!(
            count == 1,
            "a .npy file cannot hold the {count} outputs: use a .npz file or a folder"
        );
        return Ok(files::write_npy(path, outputs[0].view())?);
    }
    std::fs::create_dir_all(path)
        .with_context(|| format!("cannot make the folder `{}`", path.display()))?;
    Ok(outputs
        .views()
        .try_for_each(|(name, tensor)| files::write_npy(path.join(file_name(name)), tensor))?)
}

fn summarise(out: &mut dyn Write, name: &str, tensor: TensorView<'_>) -> Result<()> {
    writeln!(out, "{}: {}{:?}", line(name), tensor.element_type(), tensor.shape())?;
    let values = tensor.to_f64_vec();
    let numbers = || values.iter().copied().enumerate().filter(|(_, value)| !value.is_nan());
    // Of equal values `min_by` keeps the first, so the order is reversed to find the first maximum.
    if let Some((position, largest)) = numbers().min_by(|(_, a), (_, b)| b.total_cmp(a)) {
        let smallest = numbers().fold(largest, |smallest, (_, value)| smallest.min(value));
        let mean = numbers().map(|(_, value)| value).sum::<f64>() / numbers().count() as f64;
        let [largest, smallest, mean] = [largest, smallest, mean].map(number);
        writeln!(out, "  largest {largest} at index {position}, smallest {smallest}, mean {mean}")?;
    }
    if let nans @ 1.. = values.len() - numbers().count() {
        writeln!(out, "  {nans} of {} are NaN", values.len())?;
    }
    if (1..=LISTED_ELEMENTS).contains(&values.len()) {
        writeln!(out, "  {}", values.iter().copied().map(number).collect::<Vec<_>>().join(" "))?;
    }
    Ok(())
}

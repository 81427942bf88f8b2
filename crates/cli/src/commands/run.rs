//! `bayplan run`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bayplan::{Model, Tensor, Value, files};

use super::tcu::error_table;
use crate::arguments::{CompileArguments, ModelArgument};
use crate::inputs::{InputFiles, file_name, views};
use crate::output_files::OutputFiles;
use crate::profile::kernel_table;
use crate::summary::{decoded, summarise};
use crate::trace_flag::TraceFlag;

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
        let model = self.trace.record(|| self.model.load())?;
        let saved = self.output.as_deref().map(|path| saved_files(path, &model)).transpose()?;
        OutputFiles::of(&model)
            .sparing("the architecture", self.compile.architecture())
            .sparing("an input", self.files.paths(&model)?)
            .claim(self.trace.path())?
            .claim(saved.unwrap_or_default())?;
        let options = self.compile.options(&model)?;
        let function = self.trace.record(|| model.compile(&options))?;

        let inputs = self.files.read_values(&function)?;
        // Before the run, which fails if a layer saturates.
        if self.layer_errors {
            writeln!(
                out,
                "{}\n",
                error_table(&function.tcu_layer_errors(views(&self.files.read(&function)?))?)
            )?;
        }
        let mut context = function.context();
        self.seed.into_iter().for_each(|seed| context.seed(seed));
        let inputs = inputs.iter().map(|(name, value)| (name, value.view()));
        let outputs = self.trace.record(|| function.run_values(&mut context, inputs))?;
        self.trace.save()?;
        if self.trace.is_given() {
            eprintln!("{}", kernel_table(&self.trace.recorded.profile(), LISTED_KERNELS));
        }
        match &self.output {
            Some(path) => {
                let tensors = outputs
                    .into_vec()
                    .into_iter()
                    .map(|(name, it)| Ok((name.clone(), numbers(&name, it)?)));
                save(path, &tensors.collect::<Result<Vec<_>>>()?)
            }
            None => outputs.iter().try_for_each(|(name, value)| summarise(out, name, value)),
        }
    }
}

fn ends_in(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The files that [`save`] will write.
fn saved_files(path: &Path, model: &Model) -> Result<Vec<PathBuf>> {
    let names: BTreeSet<_> = model.outputs().iter().map(|it| file_name(it.name())).collect();
    let count = names.len();
    ensure!(
        count == 1 || !ends_in(path, "npy"),
        "a .npy file cannot hold the {count} outputs: use a .npz file or a folder"
    );
    if ends_in(path, "npy") || ends_in(path, "npz") {
        return Ok(vec![path.to_owned()]);
    }
    ensure!(
        path.is_dir() || !path.exists(),
        "`{}` is a file: expected a folder, or a name that ends in .npz or .npy",
        path.display()
    );
    Ok(names.iter().map(|name| path.join(name)).collect())
}

fn save(path: &Path, outputs: &[(String, Tensor)]) -> Result<()> {
    if ends_in(path, "npz") {
        return Ok(files::write_npz(path, views(outputs))?);
    }
    if ends_in(path, "npy") {
        return Ok(files::write_npy(path, outputs[0].1.view())?);
    }
    std::fs::create_dir_all(path)
        .with_context(|| format!("cannot make the folder `{}`", path.display()))?;
    // Where the file system ignores letter case, two names prove to be one only once that exists.
    let mut written = OutputFiles::default();
    for (name, tensor) in views(outputs) {
        let file = path.join(file_name(name));
        written = written.claim([&file])?;
        files::write_npy(file, tensor)?;
    }
    Ok(())
}

/// Maps are saved as their values, in their keys' order.
fn numbers(name: &str, value: Value) -> Result<Tensor> {
    match value {
        Value::Tensor(tensor) => Ok(tensor),
        Value::Small(ty, codes) => decoded(ty, &codes),
        Value::Map(both) | Value::Maps(both) => {
            let [_, values] = *both;
            numbers(name, values)
        }
        other => bail!(
            "output `{name}` is of the type `{}`, which cannot be saved: leave out `--output`",
            other.view().value_type()
        ),
    }
}

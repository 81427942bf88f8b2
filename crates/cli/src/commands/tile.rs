//! `bayplan tile`.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use bayplan::{Declaration, TileProgress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::{CompileArguments, ModelArgument};
use crate::inputs::split_name;
use crate::output_files::OutputFiles;
use crate::tile_flags::TileFlags;
use crate::trace_flag::TraceFlag;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArgument,

    /// One input: .tif, .zarr, .npy, .png or .jpg. Those without a name fill the model's remaining
    /// inputs in order
    #[arg(short, long, value_name = "[NAME=]FILE", required = true)]
    input: Vec<String>,

    /// One output, in any of those formats. If the model has others, it needs its name
    #[arg(short, long, value_name = "[NAME=]FILE", required = true)]
    output: Vec<String>,

    /// Under mpirun, do not share the tiles with other ranks, which have files of their own
    #[arg(long)]
    alone: bool,

    /// Go on with a run into Zarr that was stopped, if there was one
    #[arg(long)]
    resume: bool,

    #[command(flatten)]
    trace: TraceFlag,

    #[command(flatten)]
    compile: CompileArguments,

    #[command(flatten)]
    flags: TileFlags,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let model = self.model.load()?;
        let declared = model.outputs();
        let names: Vec<_> = declared.iter().map(Declaration::name).collect();
        let outputs = assign("output", &self.output, &names)?;
        let declared = model.inputs();
        let names: Vec<_> = declared.iter().map(Declaration::name).collect();
        let inputs = assign("input", &self.input, &names)?;
        OutputFiles::of(&model)
            .sparing("the architecture", self.compile.architecture())
            .sparing("an input", inputs.iter().map(|(_, path)| path))
            .claim(self.trace.path())?
            // A Zarr is a folder, which the run itself checks.
            .claim(outputs.iter().map(|(_, path)| path).filter(|it| !Path::new(it).is_dir()))?;
        // An output that is not wanted must not keep the others from being split.
        let options = self.compile.options(&model)?.outputs(outputs.iter().map(|(name, _)| *name));
        let function = self.trace.record(|| model.compile(&options))?;
        drop(model);

        let run = self.flags.apply(function.tiled().alone(self.alone).resume(self.resume));
        let run = inputs.into_iter().fold(run, |run, (name, it)| run.input(name, it));
        let run = outputs.into_iter().fold(run, |run, (name, path)| run.output(name, path));

        // Ending between two tiles lets the unfinished files be removed.
        ctrlc::set_handler(|| {
            if IS_INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::abort();
            }
        })?;
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} tiles {msg}, {eta} left")?;
        let mut bar = None;
        let report = |progress: &TileProgress| {
            if progress.node == 0 {
                let bar = bar.get_or_insert_with(|| {
                    notes(progress).for_each(|note| eprintln!("note: {note}"));
                    ProgressBar::new(progress.tiles as u64)
                        .with_style(style.clone())
                        .with_message(format!("of up to {:?}", progress.tile_shape))
                        .with_finish(ProgressFinish::AndClear)
                });
                bar.set_position(progress.done as u64);
            }
            if IS_INTERRUPTED.load(Ordering::Relaxed) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let TileProgress { tiles, tile_shape, node, .. } =
            self.trace.record(|| run.run_with_progress(report))?;
        drop(bar);
        if node == 0 {
            let plural = if tiles == 1 { "" } else { "s" };
            eprintln!("ran {tiles} tile{plural} of up to {tile_shape:?}");
            self.trace.save()?;
        }
        Ok(())
    }
}

/// What is worth knowing before the first tile.
fn notes(progress: &TileProgress) -> impl Iterator<Item = String> {
    let TileProgress { tiles, resumed, work_ratio, .. } = progress;
    let padding = progress
        .padded_shape
        .as_ref()
        .map(|shape| format!("the input is padded to {shape:?}, and the results are cropped back"));
    let repeats = progress.suggested_limit.map(|bytes| {
        format!(
            "the tiles overlap so much that they take {work_ratio:.1}x the work: `--memory-limit {}MiB` would end most of that",
            bytes.div_ceil(1 << 20)
        )
    });
    let resumption = (*resumed > 0).then(|| format!("{resumed} of {tiles} tiles are done already"));
    [padding, repeats, resumption].into_iter().flatten()
}

/// Pairs each `[NAME=]FILE` with one of `names`.
fn assign<'a>(
    role: &str,
    arguments: &'a [String],
    names: &[&'a str],
) -> Result<Vec<(&'a str, &'a str)>> {
    let (mut pairs, mut unnamed) = (Vec::new(), Vec::new());
    for argument in arguments {
        match split_name(role, argument, names)? {
            Some((position, path)) => pairs.push((names[position], path)),
            None => unnamed.push(argument.as_str()),
        }
    }
    ensure!(
        unnamed.is_empty() || arguments.len() >= names.len() || role == "input",
        "the model has the {role}s `{}`: say which you want, as NAME=FILE",
        names.join("`, `")
    );
    for path in unnamed {
        let name = names.iter().find(|name| pairs.iter().all(|(taken, _)| taken != *name));
        let none_left = || format!("no {role} is left for `{path}`: the model has {}", names.len());
        pairs.push((name.with_context(none_left)?, path));
    }
    Ok(pairs)
}

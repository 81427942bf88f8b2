//! `bayplan tune`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use bayplan::gpu::{TunedLayer, Tuner};
use bayplan::{Function, Target};
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use crate::arguments::{CompileArguments, ModelArgument};
use crate::inputs::{InputFiles, views};
use crate::made_up::{FreeAxes, all_shapes, make_up};

#[derive(clap::Args)]
#[command(mut_arg("target", |target| target.default_value("gpu")))]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArgument,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    files: InputFiles,

    #[command(flatten)]
    axes: FreeAxes,

    #[command(flatten)]
    compile: CompileArguments,
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let model = self.model.load()?;
        let tuner = Tuner::new(&self.compile.options(&model)?)?;
        let function = model.compile(tuner.options())?;
        if let Target::Gpu(gpu) = function.target()
            && gpu.adapter().has_tensor_cores()
            && let Err(cause) = gpu.check_tensor_cores()
        {
            eprintln!("note: tensor cores are not used: {cause}");
        }
        self.lay_out(function)?;
        let layers = tuner.tune()?;
        for layer in &layers {
            for tile in &layer.wrong {
                let (kernel, sizes) = (&layer.kernel, describe_extent(layer));
                eprintln!("warning: the tile {tile} gave a wrong result for {kernel}, {sizes}");
            }
        }
        let total = |time: fn(&TunedLayer) -> Duration| -> f64 {
            layers.iter().fold(0.0, |sum, it| sum + it.steps as f64 * milliseconds(time(it)))
        };
        let (untuned_ms, tuned_ms) = (total(|it| it.untuned_time), total(|it| it.time));
        if self.json {
            let layers = Value::from_iter(layers.iter().map(to_json));
            let all = json!({ "untuned_ms": untuned_ms, "tuned_ms": tuned_ms, "layers": layers });
            return Ok(writeln!(out, "{all}")?);
        }
        if layers.is_empty() {
            return Ok(writeln!(out, "no step takes tiles for these shapes")?);
        }
        writeln!(out, "{}\n", layer_table(&layers))?;
        Ok(writeln!(out, "these steps take {tuned_ms:.3} ms, and took {untuned_ms:.3} ms untuned")?)
    }

    /// Has the function note its products. It is dropped then, to leave its memory to the tuning.
    fn lay_out(&self, function: Function) -> Result<()> {
        let mut inputs = self.files.read(&function)?;
        let missing = self.axes.missing_shapes(&function, &inputs)?;
        if function.plan(all_shapes(&inputs, &missing))?.is_complete {
            return Ok(());
        }
        for (info, shape) in missing {
            inputs.push((info.name().to_owned(), make_up(info.element_type(), &shape)?));
        }
        let values = views(&inputs).map(|(name, tensor)| (name, tensor.into()));
        Ok(function.run_values(&mut function.context(), values).map(drop)?)
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn describe_extent(layer: &TunedLayer) -> String {
    let [matrices, rows, depth, columns] = layer.extent;
    let one = format!("{rows}x{depth} by {depth}x{columns}");
    if matrices == 1 { one } else { format!("{matrices} of {one}") }
}

fn to_json(layer: &TunedLayer) -> Value {
    let [matrices, rows, depth, columns] = layer.extent;
    json!({
        "kernel": layer.kernel, "matrices": matrices, "rows": rows, "depth": depth,
        "columns": columns, "steps": layer.steps, "winner": layer.winner,
        "tuned_ms": milliseconds(layer.time), "untuned_ms": milliseconds(layer.untuned_time),
        "candidates": layer.candidates, "wrong": layer.wrong,
    })
}

fn layer_table(layers: &[TunedLayer]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["kernel", "matrices", "steps", "tried", "untuned ms", "tuned ms", "tile"]);
    for layer in layers {
        table.add_row([
            layer.kernel.clone(),
            describe_extent(layer),
            layer.steps.to_string(),
            layer.candidates.to_string(),
            format!("{:.4}", milliseconds(layer.untuned_time)),
            format!("{:.4}", milliseconds(layer.time)),
            layer.winner.clone(),
        ]);
    }
    table
        .column_iter_mut()
        .skip(2)
        .take(4)
        .for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

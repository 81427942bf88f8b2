//! `bayplan plan`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bayplan::{MemoryPlan, Site};
use bayplan_tensor::files::write_whole;
use comfy_table::{CellAlignment, Table, presets};

use super::tcu::strategy_table;
use crate::arguments::{CompileArguments, ModelArgument};
use crate::display::{bytes, line};
use crate::inputs::InputFiles;
use crate::made_up::{FreeAxes, all_shapes};
use crate::output_files::OutputFiles;
use crate::trace_flag::TraceFlag;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArgument,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Draw the plan in one self-contained page, in place of the table of steps
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    trace: TraceFlag,

    #[command(flatten)]
    files: InputFiles,

    #[command(flatten)]
    axes: FreeAxes,

    #[command(flatten)]
    compile: CompileArguments,
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let model = self.trace.record(|| self.model.load())?;
        OutputFiles::of(&model)
            .sparing("the architecture", self.compile.architecture())
            .sparing("an input", self.files.paths(&model)?)
            .claim(self.trace.path())?
            .claim(&self.html)?;
        let options = self.compile.options(&model)?;
        let function = self.trace.record(|| model.compile(&options))?;
        let given = self.files.read(&function)?;
        let made_up = self.axes.missing_shapes(&function, &given)?;
        let plan = self.trace.record(|| function.plan(all_shapes(&given, &made_up)))?;
        self.trace.save()?;
        if !plan.is_complete {
            eprintln!(
                "note: a run needs more than this: the plan ends where a size first depends on \
                 data, and leaves out the bodies of branches and loops; `bench` measures it all"
            );
        }
        if let Some(path) = &self.html {
            let page = plan.to_html(&self.model.title());
            write_whole(path, |file| file.write_all(page.as_bytes()))
                .with_context(|| format!("`{}`", path.display()))?;
        }
        if self.json {
            return Ok(writeln!(out, "{}", plan.to_json())?);
        }
        if self.html.is_none() {
            let elsewhere = if plan.strategies.is_empty() { "output" } else { "local" };
            writeln!(out, "{}\n", step_table(&plan, elsewhere))?;
        }
        writeln!(out, "{}", summary(&plan))?;
        if !plan.strategies.is_empty() {
            writeln!(out, "\n{}", strategy_table(&plan.strategies))?;
        }
        Ok(())
    }
}

fn summary(plan: &MemoryPlan) -> String {
    format!(
        "constants  {}, shared by all callers\narena      {} for each caller\nlive peak  {}{}",
        bytes(plan.constants_bytes),
        bytes(plan.arena_bytes),
        bytes(plan.live_peak_bytes),
        partition(plan),
    )
}

/// How the steps are shared between a GPU and the CPU, if they are.
fn partition(plan: &MemoryPlan) -> String {
    let count = |site| plan.steps.iter().filter(|step| step.site == site).count();
    if count(Site::Target) == plan.steps.len() {
        return String::new();
    }
    format!(
        "\nhost       {} for each caller\nsteps      {} on the GPU, {} on the CPU{}\n\
         crossing   {} to the GPU, {} back",
        bytes(plan.host_bytes),
        count(Site::Target),
        count(Site::Host),
        arithmetic(plan),
        bytes(plan.copied_bytes(Site::Upload)),
        bytes(plan.copied_bytes(Site::Download)),
    )
}

/// The GPU's share of the multiply-adds, if there are any. It is rounded down, so 100% means all.
fn arithmetic(plan: &MemoryPlan) -> String {
    let (on_gpu, on_cpu) = (plan.flops(Site::Target), plan.flops(Site::Host));
    if on_gpu + on_cpu == 0.0 {
        return String::new();
    }
    let percent = (on_gpu / (on_gpu + on_cpu) * 1000.0).floor() / 10.0;
    format!("\nproducts   {percent:.1}% of {:.3} GFLOP on the GPU", (on_gpu + on_cpu) / 1e9)
}

/// `elsewhere` says where a result is that the arena does not hold.
fn step_table(plan: &MemoryPlan, elsewhere: &str) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(["step", "group", "kernel", "result", "offset", "held", "live", "node"]);
    for (index, step) in plan.steps.iter().enumerate() {
        let place = match step.offset {
            Some(offset) if step.in_place => format!("in place, {offset}"),
            Some(offset) => offset.to_string(),
            None if step.site != Site::Target => "host".to_owned(),
            None => elsewhere.to_owned(),
        };
        let kernel = match step.site {
            Site::Host => format!("on the CPU: {}", step.kernel),
            Site::Upload | Site::Download => {
                format!("{} {}", step.kernel, bytes(step.copied_bytes))
            }
            _ => step.kernel.clone(),
        };
        table.add_row([
            index.to_string(),
            step.group.map(|group| group.to_string()).unwrap_or_default(),
            kernel,
            step.result.clone(),
            place,
            bytes(step.held_bytes),
            bytes(step.live_bytes),
            line(&step.node),
        ]);
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        if matches!(index, 0 | 1 | 4..=6) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

//! `bayplan bench`.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bayplan::{Context, Function, Model, Outputs, ValueType};

use super::devices::resident_run;
use crate::arguments::{CompileArguments, ModelArgument};
use crate::display::bytes;
use crate::inputs::{InputFiles, Inputs, views};
use crate::made_up::{FreeAxes, all_shapes, make_up};
use crate::output_files::OutputFiles;
use crate::profile::{self, kernel_table, step_table};
use crate::trace_flag::TraceFlag;

/// The most runs that are traced, after those that are timed.
const TRACED_RUNS: usize = 25;

/// A run on inputs that are on a GPU, which waits for its outputs and leaves them there.
pub type ResidentRun = dyn Fn(&mut Context) -> bayplan::Result<()> + Sync;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArgument,

    /// Threads that call the model at once, each with its own context
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    callers: u16,

    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "3", value_parser = parse_seconds)]
    seconds: Duration,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Keep the inputs and outputs on the GPU, so that no copies are timed
    #[arg(long)]
    on_device: bool,

    /// Also show the time of each kind of kernel and each step
    #[arg(long)]
    profile: bool,

    #[command(flatten)]
    trace: TraceFlag,

    #[command(flatten)]
    files: InputFiles,

    #[command(flatten)]
    axes: FreeAxes,

    #[command(flatten)]
    compile: CompileArguments,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let path = self.model.path()?;
        let load = || {
            let model = Model::load(path)?;
            if self.trace.is_given() {
                OutputFiles::of(&model)
                    .sparing("the architecture", self.compile.architecture())
                    .sparing("an input", self.files.paths(&model)?)
                    .claim(self.trace.path())?;
            }
            anyhow::Ok(model.compile(&self.compile.options(&model)?)?)
        };
        let (function, load_ms) = timed(|| self.trace.record(load))?;
        let mut inputs = self.files.read(&function)?;
        let missing = self.axes.missing_shapes(&function, &inputs)?;
        if self.compile.plans_memory() {
            // Inputs that are too large are refused before they are made up.
            function.plan(all_shapes(&inputs, &missing))?;
        }
        for (info, shape) in missing {
            inputs.push((info.name().to_owned(), make_up(info.element_type(), &shape)?));
        }

        let resident = self.on_device.then(|| resident_run(&function, &inputs)).transpose()?;
        let mut callers: Vec<_> = (0..self.callers)
            .map(|_| Caller::warm_up(&function, &inputs, resident.as_deref()))
            .collect::<Result<_>>()?;
        let (first_ms, context_bytes) = (callers[0].first_ms, callers[0].context.memory_bytes());
        let timings = at_once(&mut callers, |caller| {
            caller.repeat(&function, &inputs, self.seconds, usize::MAX)
        })?;
        if self.profile || self.trace.is_given() {
            let (trace, runs) = (&self.trace.recorded, TRACED_RUNS.div_ceil(callers.len()));
            at_once(&mut callers, |caller| {
                trace.record(|| caller.repeat(&function, &inputs, self.seconds, runs))
            })?;
            self.trace.save()?;
        }
        let profile = self.profile.then(|| self.trace.recorded.profile());

        let runs_per_s: f64 =
            timings.iter().map(|own| 1e3 * own.len() as f64 / own.iter().sum::<f64>()).sum();
        let mut all = timings.concat();
        all.sort_by(f64::total_cmp);
        let (runs, min_ms, median_ms, p90_ms) =
            (all.len(), all[0], all[all.len() / 2], all[all.len() * 9 / 10]);
        if self.json {
            let mut figures = serde_json::json!({
                "median_ms": median_ms, "min_ms": min_ms, "p90_ms": p90_ms,
                "runs_per_s": runs_per_s, "load_ms": load_ms, "first_ms": first_ms, "runs": runs,
                "context_bytes": context_bytes,
            });
            if let Some(profile) = &profile {
                figures["profile"] = profile::to_json(profile);
            }
            writeln!(out, "{figures}")?;
        } else {
            writeln!(out, "load       {load_ms:.3} ms\nfirst run  {first_ms:.3} ms")?;
            writeln!(
                out,
                "median     {median_ms:.3} ms (least {min_ms:.3}, 90th percentile {p90_ms:.3})"
            )?;
            writeln!(out, "rate       {runs_per_s:.1} runs/s over {runs} runs")?;
            writeln!(
                out,
                "memory     {} for each caller, besides the weights",
                bytes(context_bytes)
            )?;
            if let Some(profile) = &profile {
                writeln!(
                    out,
                    "\n{}\n\n{}",
                    kernel_table(profile, usize::MAX),
                    step_table(profile)
                )?;
            }
        }
        Ok(())
    }
}

fn run_for_values(
    function: &Function,
    context: &mut Context,
    inputs: &Inputs,
) -> bayplan::Result<()> {
    function
        .run_values(context, views(inputs).map(|(name, tensor)| (name, tensor.into())))
        .map(drop)
}

struct Caller<'a> {
    context: Context,
    resident: Option<&'a ResidentRun>,
    /// To be filled again. There are none if some are no tensors.
    outputs: Option<Outputs>,
    first_ms: f64,
}

impl<'a> Caller<'a> {
    fn warm_up(
        function: &Function,
        inputs: &Inputs,
        resident: Option<&'a ResidentRun>,
    ) -> Result<Self> {
        let mut context = function.context();
        let are_tensors =
            function.outputs().iter().all(|it| matches!(it.value_type(), ValueType::Tensor(_)));
        let (outputs, first_ms) = timed(|| match are_tensors {
            true => function.run(&mut context, views(inputs)).map(Some),
            false => run_for_values(function, &mut context, inputs).map(|()| None),
        })?;
        Ok(Self { context, resident, outputs, first_ms })
    }

    /// The milliseconds of each run, of which there is at least one.
    fn repeat(
        &mut self,
        function: &Function,
        inputs: &Inputs,
        duration: Duration,
        most_runs: usize,
    ) -> Result<Vec<f64>> {
        // An output whose shape depends on data may not fit its last one.
        let late = function.outputs().iter().filter(|info| info.depends_on_data());
        let late: Vec<_> = late.map(|info| info.name()).collect();
        let (start, mut timings) = (Instant::now(), Vec::new());
        while timings.is_empty() || (start.elapsed() < duration && timings.len() < most_runs) {
            let lent = self
                .outputs
                .as_mut()
                .map(|all| all.views_mut().filter(|(name, _)| !late.contains(name)));
            let ((), time) = timed(|| match (self.resident, lent) {
                (Some(run), _) => run(&mut self.context),
                (_, Some(lent)) => {
                    function.run_into(&mut self.context, views(inputs), lent).map(drop)
                }
                (_, None) => run_for_values(function, &mut self.context, inputs),
            })?;
            timings.push(time);
        }
        Ok(timings)
    }
}

/// Does `work` for each caller, on a thread of its own.
fn at_once<T: Send>(
    callers: &mut [Caller],
    work: impl Fn(&mut Caller) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let spawn = |caller| std::thread::Builder::new().spawn_scoped(scope, move || work(caller));
        let threads: Vec<_> = callers.iter_mut().map(spawn).collect::<Result<_, _>>()?;
        threads.into_iter().map(|thread| thread.join().ok().context("a caller panicked")?).collect()
    })
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64), E> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64() * 1e3))
}

//! The command line that `wave_sim` and `rsim` share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use bayplan::files;
use bayplan::queue::{self, Buffer, Counters, Options, Queue};
use bytesize::ByteSize;
use serde_json::json;

#[derive(clap::Args, Debug)]
pub struct Common {
    /// Devices, each with its own memory
    #[arg(long, value_name = "N", default_value = "1")]
    devices: NonZeroUsize,
    /// Run on the best GPU, or on the adapter with this number or name
    #[arg(long, value_name = "ADAPTER")]
    gpu: Option<Option<String>>,
    /// The most that the devices may hold together, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    memory_budget: Option<ByteSize>,
    /// Save the result
    #[arg(long, value_name = "FILE.npy")]
    out: Option<PathBuf>,
    /// Save a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Save the task, command and instruction graphs for Graphviz
    #[arg(long, value_name = "DIR")]
    dot: Option<PathBuf>,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

impl Common {
    /// Runs what `submit` submits, and saves the buffer that it names. Node 0 reports on itself.
    pub fn run(
        &self,
        submit: impl FnOnce(&mut Queue) -> queue::Result<Buffer<f32, 2>>,
    ) -> Result<()> {
        let options = match &self.gpu {
            Some(adapter) => on_gpus(adapter.as_deref(), self.devices.get())?,
            None => Options::new().devices(self.devices.get()),
        };
        let options = options
            .memory_budget(self.memory_budget.map_or(usize::MAX, |size| size.as_u64() as usize))
            .record(self.trace.is_some() || self.dot.is_some());
        let (mut queue, start) = (Queue::new(&options)?, Instant::now());
        let result = submit(&mut queue)?;
        queue.barrier()?;
        let seconds = start.elapsed().as_secs_f64();

        if let Some(path) = &self.out {
            files::write_buffer(&mut queue, path, &result)?;
        }
        if queue.node() > 0 {
            return Ok(());
        }
        if let Some(path) = &self.trace {
            queue.record()?.write_trace(path)?;
        }
        if let Some(folder) = &self.dot {
            let record = queue.record()?;
            let save = |name, dot| std::fs::write(folder.join(name), dot);
            std::fs::create_dir_all(folder)
                .and_then(|()| save("tasks.dot", record.tasks().to_dot()))
                .and_then(|()| save("commands.dot", record.commands().to_dot()))
                .and_then(|()| save("instructions.dot", record.instructions().to_dot()))
                .with_context(|| format!("`{}`", folder.display()))?;
        }
        self.report(queue.counters(), seconds);
        Ok(())
    }

    fn report(&self, counters: Counters, seconds: f64) {
        let Counters { allocations, resizes, resize_bytes, peak_bytes, .. } = counters;
        if self.json {
            let report = json!({
                "allocations": allocations, "resizes": resizes, "resize_bytes": resize_bytes,
                "peak_bytes": peak_bytes, "seconds": seconds,
            });
            println!("{report}");
        } else {
            let (copied, peak) = (ByteSize(resize_bytes), ByteSize(peak_bytes));
            println!("{seconds:.3} s, with at most {peak} on the devices");
            println!("{allocations} allocations, and {resizes} resizes that copied {copied}");
        }
    }
}

/// Without an `adapter`, the devices take turns among those that are as good as the best.
#[cfg(feature = "gpu")]
fn on_gpus(adapter: Option<&str>, devices: usize) -> Result<Options> {
    use bayplan::gpu::Adapter;

    anyhow::ensure!(devices <= 64, "the number of GPUs is {devices}, and must be from 1 to 64");
    let mut adapters = vec![adapter.map_or_else(Adapter::best, Adapter::find)?];
    if adapter.is_none() {
        let best = adapters.remove(0);
        adapters = Adapter::all();
        // One card can be listed once for each API.
        adapters.retain(|other| other.kind() == best.kind() && other.api() == best.api());
    }
    let open = |(device, adapter): (usize, &Adapter)| {
        eprintln!("device {device} runs on {adapter}");
        adapter.open()
    };
    let gpus = (0..devices).zip(adapters.iter().cycle()).map(open);
    Ok(Options::new().gpus(gpus.collect::<bayplan::Result<Vec<_>>>()?))
}

#[cfg(not(feature = "gpu"))]
fn on_gpus(_adapter: Option<&str>, _devices: usize) -> Result<Options> {
    anyhow::bail!("this program was built without GPUs\nhelp: build it with `--features gpu`")
}

pub fn exit(outcome: Result<()>) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

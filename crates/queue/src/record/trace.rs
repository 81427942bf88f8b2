//! The instructions that have run, in Chrome's trace format.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use bayplan_tensor::files::write_whole;
use serde_json::json;

use super::Record;
use crate::{Error, ErrorKind, Result};

impl Record {
    /// Writes when each instruction ran, and on which thread, as JSON that Perfetto opens.
    pub fn write_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let runs =
            self.instructions.0.iter().filter_map(|entry| Some((entry, entry.run.as_ref()?)));
        let lanes = Vec::from_iter(BTreeSet::from_iter(runs.clone().map(|(_, (lane, _))| &**lane)));
        let process = self.node + 1;
        let names = lanes.iter().zip(1..).map(|(lane, thread)| {
            json!({ "name": "thread_name", "ph": "M", "pid": process, "tid": thread, "args": { "name": lane } })
        });
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let slices = runs.map(|(entry, (lane, time))| {
            let (name, details) = entry.describe();
            json!({
                "name": name, "cat": format!("{:?}", entry.kind), "ph": "X",
                "pid": process, "tid": lanes.partition_point(|other| *other < &**lane) + 1,
                "ts": microseconds(time.start), "dur": microseconds(time.end - time.start),
                "args": { "instruction": entry.id, "task": &*entry.task_name, "where": details },
            })
        });
        let trace = json!({ "traceEvents": Vec::from_iter(names.chain(slices)) });
        let path = path.as_ref();
        write_whole(path, |file| Ok(serde_json::to_writer(file, &trace)?))
            .map_err(|cause| Error::new(ErrorKind::Io, format!("`{}`: {cause}", path.display())))
    }
}

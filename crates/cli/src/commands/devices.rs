//! `bayplan devices`, and the choice among what it lists.

use std::io::Write;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use bayplan::gpu::{Adapter, AdapterKind, Gpu};
use bayplan::{Function, Target};
use comfy_table::{Table, presets};
use serde_json::{Value, json};

use super::bench::ResidentRun;
use crate::display::{bytes, line};
use crate::inputs::{Inputs, views};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let adapters = Adapter::all();
        if self.json {
            return Ok(writeln!(out, "{}", Value::from_iter(adapters.iter().map(to_json)))?);
        }
        Adapter::best()?;
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(["", "name", "kind", "API", "driver", "largest tensor", "has"]);
        for (position, adapter) in adapters.iter().enumerate() {
            let features = [
                (adapter.has_subgroups(), "subgroups"),
                (adapter.has_f16(), "f16"),
                (adapter.has_tensor_cores(), "tensor cores"),
            ];
            let features = features.iter().filter_map(|&(has, name)| has.then_some(name));
            table.add_row([
                position.to_string(),
                line(adapter.name()),
                adapter.kind().to_string(),
                adapter.api().to_owned(),
                line(adapter.driver()),
                bytes(adapter.binding_limit()),
                Vec::from_iter(features).join(", "),
            ]);
        }
        Ok(writeln!(out, "{}", table.trim_fmt())?)
    }
}

fn to_json(adapter: &Adapter) -> Value {
    json!({
        "name": adapter.name(), "kind": adapter.kind().to_string(), "api": adapter.api(),
        "driver": adapter.driver(), "binding_limit": adapter.binding_limit(),
        "buffer_limit": adapter.buffer_limit(), "has_subgroups": adapter.has_subgroups(),
        "has_f16": adapter.has_f16(), "has_tensor_cores": adapter.has_tensor_cores(),
    })
}

/// The adapter that is `wanted`, or else the best. All of a command's models share the device.
pub fn target(wanted: Option<&str>) -> Result<Target> {
    static OPENED: OnceLock<bayplan::Result<Gpu>> = OnceLock::new();
    let open = || {
        let adapter = wanted.map_or_else(Adapter::best, Adapter::find)?;
        if adapter.kind() == AdapterKind::Software {
            eprintln!(
                "note: `{}` is a software adapter, and its times are not a GPU's",
                adapter.name()
            );
        }
        adapter.open()
    };
    Ok(Target::Gpu(OPENED.get_or_init(open).clone()?))
}

pub fn resident_run(function: &Function, inputs: &Inputs) -> Result<Box<ResidentRun>> {
    let Target::Gpu(gpu) = function.target().clone() else {
        bail!("`--on-device` needs `--target gpu`")
    };
    let inputs = views(inputs).map(|(name, view)| Ok((name.to_owned(), gpu.upload(view)?)));
    let (inputs, function) = (inputs.collect::<Result<Vec<_>>>()?, function.clone());
    Ok(Box::new(move |context| {
        function.run_resident(context, inputs.iter().map(|(name, tensor)| (name, tensor)))?;
        gpu.wait()
    }))
}

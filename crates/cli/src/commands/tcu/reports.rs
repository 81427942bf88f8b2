//! What `plan` and `run` add for the TCU.

use anyhow::Result;
use bayplan::tcu::{Compiler, LayerError};
use bayplan::{Model, Options, Strategy};
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use super::table::thousands;
use crate::arguments::StrategyName;
use crate::display::{line, number};

/// Each strategy, with its cycles if it fits, and the least local memory that it would.
pub struct Strategies(Vec<(Strategy, Option<u64>, usize)>);

impl Strategies {
    pub fn compare(model: &Model, options: &Options) -> Result<Self> {
        let compiler = Compiler::new(model, options)?;
        let rows = StrategyName::value_variants().iter().map(|&name| name.into()).map(|strategy| {
            let cycles = compiler.compile(strategy).ok().map(|program| program.cycles());
            (strategy, cycles, compiler.least_local_depth(strategy))
        });
        Ok(Self(rows.collect()))
    }

    pub fn add_to(&self, mut plan: Value) -> Value {
        let rows = self.0.iter().map(|(strategy, cycles, least)| {
            let strategy = strategy.to_string();
            json!({ "strategy": strategy, "cycles": cycles, "least_local_depth": least })
        });
        plan["strategies"] = rows.collect();
        plan
    }

    pub fn table(&self) -> String {
        let rows = self.0.iter().map(|&(strategy, cycles, least)| {
            [
                cycles.map_or("does not fit".into(), thousands),
                thousands(least as u64),
                strategy.to_string(),
            ]
        });
        table(["cycles", "least local_depth", "strategy"], rows)
    }
}

pub fn error_table(layers: &[LayerError]) -> String {
    let rows = layers.iter().map(|layer| {
        let [peak, max, rms] = [layer.peak, layer.max_error, layer.rms_error].map(number);
        [peak, max, rms, thousands(layer.saturations), line(&layer.node)]
    });
    table(["largest value", "largest error", "RMS error", "saturations", "layer"], rows)
}

/// All columns but the last hold numbers.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().take(N - 1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

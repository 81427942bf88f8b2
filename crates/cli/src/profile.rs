//! A profile as tables and as JSON.

use bayplan::{Profile, ProfiledCost};
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

use crate::display::line;

const FIGURES: [&str; 4] = ["ms", "share", "GFLOP/s", "calls"];

/// The slowest `count` kinds of kernel, and the total of all.
pub fn kernel_table(profile: &Profile, count: usize) -> String {
    let kinds = profile.kernels.iter().take(count).map(|kernel| (&*kernel.kind, kernel.cost));
    let rows = kinds.chain([("total", profile.total)]);
    table(profile, ["kernel"], rows.map(|(kind, cost)| (cost, [kind])))
}

pub fn step_table(profile: &Profile) -> String {
    let steps = profile.steps.iter();
    let rows = steps.map(|step| (step.cost, [&*step.kernel, &step.result, &step.node]));
    table(profile, ["kernel", "result", "node"], rows)
}

fn table<'a, const TEXTS: usize>(
    profile: &Profile,
    headings: [&str; TEXTS],
    rows: impl Iterator<Item = (ProfiledCost, [&'a str; TEXTS])>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(FIGURES.into_iter().chain(headings));
    for (cost, texts) in rows {
        let figures = [
            format!("{:.3}", milliseconds(cost)),
            format!("{:.1}%", 100.0 * share(cost, profile)),
            gflops_per_s(cost).map(|rate| format!("{rate:.1}")).unwrap_or_default(),
            cost.calls.to_string(),
        ];
        table.add_row(figures.into_iter().chain(texts.map(line)));
    }
    for column in table.column_iter_mut().take(FIGURES.len()) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

pub fn to_json(profile: &Profile) -> Value {
    let with_cost = |mut entry: Value, cost: ProfiledCost| {
        entry["ms"] = milliseconds(cost).into();
        entry["share"] = share(cost, profile).into();
        entry["flops"] = cost.flops.into();
        entry["gflops_per_s"] = gflops_per_s(cost).into();
        entry["calls"] = cost.calls.into();
        entry
    };
    let kernels = profile.kernels.iter().map(|it| with_cost(json!({ "kind": it.kind }), it.cost));
    let steps = profile.steps.iter().map(|it| {
        with_cost(json!({ "node": it.node, "kernel": it.kernel, "result": it.result }), it.cost)
    });
    json!({
        "runs": profile.runs, "total": with_cost(json!({}), profile.total),
        "kernels": kernels.collect::<Value>(), "steps": steps.collect::<Value>(),
    })
}

fn milliseconds(cost: ProfiledCost) -> f64 {
    cost.time.as_nanos() as f64 / 1e6
}

fn share(cost: ProfiledCost, profile: &Profile) -> f64 {
    if cost.time.is_zero() { 0.0 } else { cost.time.div_duration_f64(profile.total.time) }
}

fn gflops_per_s(cost: ProfiledCost) -> Option<f64> {
    Some(cost.flops / cost.time.as_nanos() as f64).filter(|rate| rate.is_normal())
}

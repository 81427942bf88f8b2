//! A plan as JSON, and as a page that draws that JSON.

use serde_json::{Value, json};

use super::{BufferRole, MemoryPlan, Site};

/// In order. Each uses only what those before it define.
const SCRIPTS: [&str; 5] = [
    include_str!("page/text.js"),
    include_str!("page/plan.js"),
    include_str!("page/chart.js"),
    include_str!("page/panels.js"),
    include_str!("page/main.js"),
];

impl MemoryPlan {
    /// The JSON object that `bayplan plan --json` prints. Later releases may add keys.
    pub fn to_json(&self) -> String {
        self.to_value().to_string()
    }

    /// A page that draws each buffer as a box over steps and addresses. It needs no other file and no
    /// network.
    pub fn to_html(&self, title: &str) -> String {
        // Only a `<` could end the element that holds the data.
        let data = json!({ "title": title, "plan": self.to_value() }).to_string();
        format!(
            include_str!("page/page.html"),
            style = include_str!("page/page.css"),
            data = data.replace('<', "\\u003c"),
            script = SCRIPTS.join("\n"),
        )
    }

    fn to_value(&self) -> Value {
        let inputs =
            self.inputs.iter().map(|(name, shape)| json!({ "name": name, "shape": shape }));
        let steps = self.steps.iter().map(|step| {
            json!({
                "node": step.node, "kernel": step.kernel, "result": step.result,
                "offset": step.offset, "in_place": step.in_place,
                "scratch_bytes": step.scratch_bytes, "live_bytes": step.live_bytes,
                "held_bytes": step.held_bytes, "group": step.group, "site": site_name(step.site),
                "copied_bytes": step.copied_bytes, "flops": step.flops,
            })
        });
        let buffers = self.buffers.iter().map(|buffer| {
            json!({
                "node": buffer.node, "role": role_name(buffer.role), "step": buffer.step,
                "first_step": buffer.live.start, "end_step": buffer.live.end,
                "offset": buffer.offset, "bytes": buffer.bytes, "is_local": buffer.is_local,
            })
        });
        let strategies = self.strategies.iter().map(|it| {
            json!({
                "strategy": it.strategy.to_string(), "is_chosen": it.is_chosen, "cycles": it.cycles,
                "hardware_cycles": it.hardware_cycles,
                "least_local_depth": it.least_local_depth,
                "plan": it.plan.as_ref().map(Self::to_value),
            })
        });
        json!({
            "constants_bytes": self.constants_bytes, "arena_bytes": self.arena_bytes,
            "live_peak_bytes": self.live_peak_bytes, "is_complete": self.is_complete,
            "host_bytes": self.host_bytes, "uploaded_bytes": self.copied_bytes(Site::Upload),
            "downloaded_bytes": self.copied_bytes(Site::Download),
            "target_flops": self.flops(Site::Target), "host_flops": self.flops(Site::Host),
            "inputs": Value::from_iter(inputs), "steps": Value::from_iter(steps),
            "buffers": Value::from_iter(buffers), "strategies": Value::from_iter(strategies),
        })
    }
}

fn site_name(site: Site) -> &'static str {
    match site {
        Site::Host => "host",
        Site::Upload => "upload",
        Site::Download => "download",
        _ => "target",
    }
}

fn role_name(role: BufferRole) -> &'static str {
    match role {
        BufferRole::Scratch => "scratch",
        BufferRole::Input => "input",
        BufferRole::Output => "output",
        BufferRole::Constants => "constants",
        _ => "value",
    }
}

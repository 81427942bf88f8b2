//! The WGSL around a user's kernel: its accessors and its entry point.
//!
//! An access outside its region only notes a code in a private variable, and writes nothing. The
//! entry point reports that once, at its end, so the way of a correct kernel has no atomics.

use bayplan_queue::device::{Accessor, Interface, MAX_AXES};

use super::arguments::{self, AccessWords, BOX_WORDS, COLUMNS, RANGE, REPORT, ROWS, TWO};
use super::grid::Group;
use super::reduction;
use super::stream::LOOP_FAULT;

pub(super) const ENTRY_POINT: &str = "bayplan_entry";

/// What the code depends on besides the [`Interface`]. All else comes as uniforms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub group: Group,
    /// For each access, unless its region is empty.
    pub reaches: Vec<Option<Reach>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Reach {
    /// The position among the bound allocations, which count up in the order of their first use.
    pub binding: usize,
    pub is_one_box: bool,
}

impl Variant {
    /// For each bound allocation, one of its accessors: one that writes, if any does.
    pub fn bindings<'a>(&self, interface: &'a Interface) -> Vec<&'a Accessor> {
        let mut bindings = Vec::new();
        for (reach, accessor) in self.reaches.iter().zip(&interface.accessors) {
            match reach.map(|reach| bindings.get_mut(reach.binding)) {
                Some(None) => bindings.push(accessor),
                Some(Some(first)) if accessor.writes => *first = accessor,
                _ => {}
            }
        }
        bindings
    }
}

/// The user's source comes first, so that the compiler's line numbers are its own. The bindings are
/// the uniforms, the status buffer, the allocations, and the results of reductions.
pub(super) fn source(interface: &Interface, variant: &Variant, are_loops_limited: bool) -> String {
    let accessors = interface.accessors.iter().zip(&variant.reaches).enumerate();
    let accessors = accessors.map(|(access, (it, reach))| accessor(access, it, *reach));
    let extension = if interface.uses_f64() { "enable wgpu_f64; " } else { "" };
    let reducers = reduction::declarations(interface, 2 + variant.bindings(interface).len());
    [format!("{extension}{}", interface.source), declarations(interface, variant), reducers]
        .into_iter()
        .chain(accessors)
        .chain([call(interface.rank, are_loops_limited), entry(interface, variant.group)])
        .fold(String::new(), |all, part| all + &part + "\n")
}

/// What the user's source must define.
pub(super) fn signature(rank: usize) -> String {
    format!("fn kernel({})", typed_indices(rank).join(", "))
}

fn declarations(interface: &Interface, variant: &Variant) -> String {
    let parameters = interface.parameters.iter().map(|(name, it)| format!("    {name}: {it},\n"));
    let parameters: String = parameters.collect();
    let words =
        arguments::UNIFORM_BYTES / 4 - arguments::parameter_words(interface.parameter_words());
    let vectors = words / 4;
    let data = variant.bindings(interface).into_iter().enumerate().map(|(binding, accessor)| {
        let (mode, scalar) = (if accessor.writes { "read_write" } else { "read" }, accessor.scalar);
        let number = binding + 2;
        format!(
            "@group(0) @binding({number}) var<storage, {mode}> bayplan_data{binding}: array<{scalar}>;\n"
        )
    });
    let data: String = data.collect();
    format!(
        "struct bayplan_Parameters {{
{parameters}    bayplan: array<vec4<u32>, {vectors}>,
}}
@group(0) @binding(0) var<uniform> params: bayplan_Parameters;
@group(0) @binding(1) var<storage, read_write> bayplan_status: array<atomic<u32>>;
{data}var<private> bayplan_fault: u32;
fn bayplan_word(at: u32) -> u32 {{ return params.bayplan[at / 4u][at % 4u]; }}"
    )
}

fn accessor(access: usize, accessor: &Accessor, reach: Option<Reach>) -> String {
    let Accessor { name, scalar, rank, writes } = accessor;
    let (at, code) = (AccessWords::of(access), access + 1);
    let (indices, typed) = (indices(*rank).join(", "), typed_indices(*rank).join(", "));
    let (mut text, fault) = (String::new(), format!("bayplan_fault = {code}u;"));
    let (get, set) = match reach {
        None => (format!("{fault}\n    return {scalar}();"), fault),
        Some(Reach { binding, is_one_box }) => {
            text += &membership(access, *rank, is_one_box);
            let terms = (0..*rank).map(|axis| match axis + 1 == *rank {
                true => format!(" + i{axis}"),
                false => format!(" + i{axis} * {}", word(at.strides + axis)),
            });
            let (origin, terms) = (word(at.origin), String::from_iter(terms));
            let element = format!("bayplan_data{binding}[{origin}{terms}]");
            let is_declared = format!("bayplan_declares{access}({indices})");
            // A stray read needs no guard: WebGPU keeps it within the binding, and the task fails.
            (
                format!("if !{is_declared} {{ {fault} }}\n    return {element};"),
                format!("if {is_declared} {{ {element} = value; }} else {{ {fault} }}"),
            )
        }
    };
    text += &format!("fn {name}({typed}) -> {scalar} {{\n    {get}\n}}\n");
    if *writes {
        let typed = [typed_indices(*rank), vec![format!("value: {scalar}")]].concat().join(", ");
        text += &format!("fn set_{name}({typed}) {{\n    {set}\n}}\n");
    }
    if *rank > 0 {
        let shape = Vec::from_iter((0..*rank).map(|axis| word(at.shape + axis))).join(", ");
        let array = format!("array<u32, {rank}>");
        text += &format!("fn {name}_shape() -> {array} {{ return {array}({shape}); }}\n");
    }
    text
}

/// The function that says whether an index is in the region of `access`.
fn membership(access: usize, rank: usize, is_one_box: bool) -> String {
    // Below the start the difference wraps, so one comparison tests both ends.
    let is_in_box = |word: &dyn Fn(usize) -> String| {
        let on_axis = |axis| format!(" & ((i{axis} - {}) < {})", word(axis), word(MAX_AXES + axis));
        format!("true{}", String::from_iter((0..rank).map(on_axis)))
    };
    let (at, typed) = (AccessWords::of(access), typed_indices(rank).join(", "));
    let is_in_core = is_in_box(&|offset| word(at.core + offset));
    let body = if is_one_box {
        format!("return {is_in_core};")
    } else {
        let is_in_other = is_in_box(&|offset| format!("bayplan_word(at + {offset}u)"));
        let (first, end) = (word(at.others), word(at.others + 1));
        format!(
            "var is_in = {is_in_core};
    for (var at = {first}; !is_in & (at < {end}); at += {BOX_WORDS}u) {{ is_in = {is_in_other}; }}
    return is_in;"
        )
    };
    format!("fn bayplan_declares{access}({typed}) -> bool {{\n    {body}\n}}\n")
}

/// The functions that run one index and give its fault, and that report a fault.
fn call(rank: usize, are_loops_limited: bool) -> String {
    let (indices, typed) = (indices(rank).join(", "), typed_indices(rank).join(", "));
    // Once such an adapter has cut one loop short, it leaves every later one after one turn.
    let probe = format!(
        "var turns = 0u;
    loop {{ turns += 1u; if turns >= {} {{ break; }} }}
    if turns != 2u {{ return {LOOP_FAULT}u; }}",
        word(TWO)
    );
    let (probe, report) = (if are_loops_limited { &probe } else { "" }, word(REPORT));
    let store =
        |axis| format!("\n        atomicStore(&bayplan_status[at + {}u], i{axis});", axis + 2);
    let stores = String::from_iter((0..rank).map(store));
    format!(
        "fn bayplan_run({typed}) -> u32 {{
    bayplan_fault = 0u;
    kernel({indices});
    {probe}
    return bayplan_fault;
}}
fn bayplan_report(fault: u32, {typed}) {{
    let at = {report};
    if fault != 0u && atomicExchange(&bayplan_status[at], 1u) == 0u {{
        atomicStore(&bayplan_status[at + 1u], fault);{stores}
    }}
}}"
    )
}

fn entry(interface: &Interface, Group { width, height, indices: count }: Group) -> String {
    let (rank, [before, after]) = (interface.rank, reduction::statements(interface));
    let (last, columns, rows) = (rank.saturating_sub(1), word(COLUMNS), word(ROWS));
    // Only a range with three or more axes divides, and then once for each invocation.
    let outer =
        (0..last).rev().map(|axis| match (word(RANGE + axis), word(RANGE + MAX_AXES + axis)) {
            (start, _) if axis == 0 => format!("let i0 = {start} + row;\n    "),
            (start, len) => {
                format!("let i{axis} = {start} + row % {len};\n    row /= {len};\n    ")
            }
        });
    let (outer, start) = (String::from_iter(outer), word(RANGE + last));
    let index = |step: &str| {
        let innermost = (rank > 0).then(|| format!("{start} + column + {step} * {width}u"));
        Vec::from_iter(indices(last).into_iter().chain(innermost)).join(", ")
    };
    let run_alone = |step| format!("bayplan_report(bayplan_run({0}), {0});", index(step));
    let body = if count == 1 {
        run_alone("0u")
    } else {
        // With no branch between the calls, the compiler can start all their loads at once.
        let each = |line: &dyn Fn(usize, String) -> String| {
            String::from_iter((0..count).map(|step| line(step, index(&format!("{step}u")))))
        };
        let runs =
            each(&|step, index| format!("let fault{step} = bayplan_run({index});\n        "));
        let any = each(&|step, _| format!(" | fault{step}"));
        let reports = each(&|step, index| format!(" bayplan_report(fault{step}, {index});"));
        let (reach, run) = ((count - 1) * width, run_alone("turn"));
        format!(
            "if column + {reach}u < {columns} {{
        {runs}if (0u{any}) != 0u {{{reports} }}
    }} else {{
        for (var turn = 0u; column + turn * {width}u < {columns}; turn += 1u) {{ {run} }}
    }}"
        )
    };
    let group_columns = width * count;
    format!(
        "@compute @workgroup_size({width}, {height})
fn {ENTRY_POINT}(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_id) local: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {{
    let column = group.x * {group_columns}u + local.x;
    var row = group.y * {height}u + local.y;
    {before}if (column < {columns}) & (row < {rows}) {{
    {outer}{body}
    }}{after}
}}"
    )
}

fn word(position: usize) -> String {
    format!("params.bayplan[{}][{}]", position / 4, position % 4)
}

fn indices(rank: usize) -> Vec<String> {
    (0..rank).map(|axis| format!("i{axis}")).collect()
}

fn typed_indices(rank: usize) -> Vec<String> {
    (0..rank).map(|axis| format!("i{axis}: u32")).collect()
}

//! Reductions in a kernel.
//!
//! Each invocation folds its own values, and each workgroup those of its invocations, as a tree. The
//! host folds the workgroups' results in their order. No atomics take part, so every run gives the
//! same bits.

use std::ops::Range;

use bayplan_queue::device::{Interface, Reducer};

use super::grid::GROUP_SIZE;
use crate::device::BINDING_ALIGNMENT;

/// The most workgroups of a dispatch whose results fit into so many bytes.
pub(super) fn most_groups(interface: &Interface, bytes: usize) -> usize {
    let per_group: usize = interface.reducers.iter().map(|it| it.scalar.bytes()).sum();
    let gaps = interface.reducers.len().saturating_sub(1) * BINDING_ALIGNMENT;
    bytes.saturating_sub(gaps).checked_div(per_group).map_or(usize::MAX, |groups| groups.max(1))
}

/// For each reduction, where the results of so many workgroups are in the staging buffer.
pub(super) fn result_ranges(interface: &Interface, groups: usize) -> Vec<Range<usize>> {
    let mut end = 0_usize;
    let place = |reducer: &Reducer| {
        let start = end.next_multiple_of(BINDING_ALIGNMENT);
        end = start + groups * reducer.scalar.bytes();
        start..end
    };
    interface.reducers.iter().map(place).collect()
}

/// Their bindings are numbered from `first_binding`.
pub(super) fn declarations(interface: &Interface, first_binding: usize) -> String {
    let declare = |(at, Reducer { name, scalar, operation }): (usize, &Reducer)| {
        let binding = first_binding + at;
        format!(
            "@group(0) @binding({binding}) var<storage, read_write> bayplan_results{at}: array<{scalar}>;
var<private> bayplan_total{at}: {scalar};
var<workgroup> bayplan_totals{at}: array<{scalar}, {GROUP_SIZE}>;
fn bayplan_fold{at}(a: {scalar}, b: {scalar}) -> {scalar} {{ return {operation}; }}
fn combine_{name}(value: {scalar}) {{ bayplan_total{at} = bayplan_fold{at}(bayplan_total{at}, value); }}
"
        )
    };
    interface.reducers.iter().enumerate().map(declare).collect()
}

/// The statements before an invocation's indices, and those after them.
pub(super) fn statements(interface: &Interface) -> [String; 2] {
    let each =
        |line: &dyn Fn(usize) -> String| String::from_iter((0..interface.reducers.len()).map(line));
    let before = each(&|at| format!("bayplan_total{at} = params.bayplan_identity{at};\n    "));
    if before.is_empty() {
        return [before, String::new()];
    }
    let mut after = each(&|at| format!("\n    bayplan_totals{at}[lane] = bayplan_total{at};"));
    // It is unrolled, since a software adapter counts the turns of all loops against one limit.
    for half in (0..GROUP_SIZE.ilog2()).rev().map(|level| 1 << level) {
        let folds = each(&|at| {
            format!(
                " bayplan_totals{at}[lane] = bayplan_fold{at}(bayplan_totals{at}[lane], bayplan_totals{at}[lane + {half}u]);"
            )
        });
        after += &format!("\n    workgroupBarrier();\n    if lane < {half}u {{{folds} }}");
    }
    let stores = each(&|at| {
        format!(" bayplan_results{at}[group.y * groups.x + group.x] = bayplan_totals{at}[0];")
    });
    [before, format!("{after}\n    if lane == 0u {{{stores} }}")]
}

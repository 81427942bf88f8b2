//! What a product's shaders touch for some lines of its result.

use super::PARTS_THREADS;
use crate::shader::{Footprint, Span};

/// The lines whose parts some workgroups add up.
pub(super) fn lines_of_parts(footprint: &Footprint<'_>, groups: Span) -> Span {
    let [matrices, rows, columns, lines_per_matrix] =
        ["matrices", "rows", "columns", "lines_per_matrix"].map(|name| footprint.number(name));
    let all = (groups.runs_of(PARTS_THREADS as i64) / ((columns + 3) / 4)).within(matrices * rows);
    if lines_per_matrix > 0 { all } else { all % rows }
}

pub(super) fn touch_rows(footprint: &mut Footprint<'_>, lines: Span) {
    let along = Span::below(footprint.number("depth")) * footprint.number("lhs_step");
    footprint.touch("lhs", footprint.walk("lhs", lines) + along);
}

pub(super) fn touch_matrices(footprint: &mut Footprint<'_>, lines: Span) {
    let [down, across] = [("depth", "rhs_row_step"), ("columns", "rhs_column_step")]
        .map(|(len, step)| Span::below(footprint.number(len)) * footprint.number(step));
    let starts = footprint.walk("rhs", lines / footprint.number("rows"));
    footprint.touch("rhs", starts + down + across);
}

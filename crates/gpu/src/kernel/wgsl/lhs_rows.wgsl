// A left operand that is a strided matrix.

struct Given {
    lhs: Walk,
    lhs_step: u32,
}

alias LhsRow = u32;

fn lhs_row(matrix: u32, row: u32) -> LhsRow {
    return walk_lhs(matrix * given.rows + row);
}

// Four terms from `k` on, with zeros from `end` on.
fn fetch_lhs(row: LhsRow, k: u32, end: u32) -> vec4f {
    var terms = vec4f();
    if LHS_HAS_QUADS {
        if k < end {
            terms = lhs_quad(row + k);
        }
        return terms;
    }
    for (var lane = 0u; lane < LANES; lane++) {
        if k + lane < end {
            terms[lane] = lhs(row + (k + lane) * given.lhs_step);
        }
    }
    return terms;
}

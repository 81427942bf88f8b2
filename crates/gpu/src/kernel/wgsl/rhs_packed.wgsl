// A right operand that was packed into rows of whole quads.

alias RhsColumn = u32;

fn rhs_column(matrix: u32, quad: u32) -> RhsColumn {
    return matrix * given.depth * column_quads() + quad;
}

// A quad of row `k`, or zeros from `end` on.
fn fetch_rhs(column: RhsColumn, k: u32, end: u32) -> vec4f {
    var terms = vec4f();
    if k < end {
        terms = rhs_quad((column + k * column_quads()) * 4u);
    }
    return terms;
}

// A right operand that is read where it is. A convolution's has its taps, not its channels, together.

struct Given {
    rhs: Walk,
    rhs_row_step: u32,
    rhs_column_step: u32,
    rhs_rows_per_tap: u32,
}

alias RhsColumn = vec4u;

fn rhs_column(matrix: u32, quad: u32) -> RhsColumn {
    let columns = min(quad * 4u + vec4u(0u, 1u, 2u, 3u), vec4u(given.columns - 1u));
    return walk_rhs(matrix) + columns * given.rhs_column_step;
}

// A quad of row `k`, or zeros from `end` on.
fn fetch_rhs(column: RhsColumn, k: u32, end: u32) -> vec4f {
    var terms = vec4f();
    let at = column + (k % given.rhs_rows_per_tap * given.rhs_row_step + k / given.rhs_rows_per_tap);
    if k < end {
        terms = vec4f(rhs(at.x), rhs(at.y), rhs(at.z), rhs(at.w));
    }
    return terms;
}

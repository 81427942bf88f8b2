// Two rows of any right operand, which are rounded to `f16` for tensor cores.

alias RhsPair = mat2x4f;

fn fetch_rhs_pair(column: RhsColumn, k: u32, end: u32) -> RhsPair {
    return RhsPair(fetch_rhs(column, k, end), fetch_rhs(column, k + 1u, end));
}

fn row_of_pair(pair: RhsPair, row: u32) -> vec4h {
    return vec4h(pair[row]);
}

fn column_scales(quad: u32) -> vec4f {
    return vec4f(1.0);
}

// Two rows of `f16` weights, which share their words and go to tensor cores as they are. A scale for
// each column is applied to the sums, so that no weight is rounded again.

alias RhsPair = vec4u;

fn fetch_rhs_pair(column: RhsColumn, k: u32, end: u32) -> RhsPair {
    var words = vec4u();
    if k < end {
        words = rhs_words(((column.x + k) / 2u * column_quads() + column.y) * 4u);
    }
    return words;
}

fn row_of_pair(pair: RhsPair, row: u32) -> vec4h {
    let near = vec2f(unpack2x16float(pair.x)[row], unpack2x16float(pair.y)[row]);
    return vec4h(vec4f(near, unpack2x16float(pair.z)[row], unpack2x16float(pair.w)[row]));
}

fn column_scales(quad: u32) -> vec4f {
    if HAS_GRID {
        return bitcast<vec4f>(rhs_words(given.rhs_grid_start + (column_quads() + quad) * 4u));
    }
    return vec4f(1.0);
}

// Where the sums of attention for a few queries go. A line is one query of one head.

struct Given {
    parts: u32,
    lines: u32,
}

fn width_quads() -> u32 {
    return (given.width + 3u) / 4u;
}

// In scratch, a part has a quad with its highest score and its total weight, and then its sums.
fn part_start(line: u32, part: u32) -> u32 {
    return (line * given.parts + part) * (1u + width_quads()) * 4u;
}

fn store_means(sums: vec4f, total: f32, line: u32, column: u32) {
    let is_zeroed = select(ZEROES_FULLY_MASKED, ZEROES_NAN, is_nan(total));
    let instead = select(nan(), 0.0, is_zeroed || given.keys == 0u);
    let means = select(sums / total, vec4f(instead), is_nan(total) || total == 0.0);
    let at = walk_result_matrix(line / given.queries) + line % given.queries * given.result_row_step + column;
    if HAS_QUADS {
        set_result_quad(at, means);
        return;
    }
    for (var lane = 0u; lane < LANES; lane++) {
        if column + lane < given.width {
            set_result(at + lane, means[lane]);
        }
    }
}

// Where the sums of a stack of products go. Its matrices follow each other in the result, or, as the
// groups of a convolution, stand side by side.

struct Given {
    matrices: u32,
    rows: u32,
    // Those of one panel of the weights.
    columns: u32,
    first_channel: u32,
    // The sums are cut into so many parts along the depth, which meet in scratch.
    parts: u32,
    lines_per_matrix: u32,
    channels_per_matrix: u32,
}

fn column_quads() -> u32 {
    return (given.columns + 3u) / 4u;
}

fn line_of(matrix: u32, row: u32) -> u32 {
    return matrix * given.lines_per_matrix + row;
}

fn channel_of(matrix: u32, quad: u32) -> u32 {
    return given.first_channel + matrix * given.channels_per_matrix + quad * 4u;
}

fn count_in(quad: u32) -> u32 {
    return min(given.columns - quad * 4u, 4u);
}

fn place_in_scratch(part: u32, matrix: u32, row: u32, quad: u32) -> u32 {
    return (((part * given.matrices + matrix) * given.rows + row) * column_quads() + quad) * 4u;
}

// What every shader of attention is given.

struct Given {
    queries: u32,
    keys: u32,
    depth: u32,
    width: u32,
    result_matrix: Walk,
    result_row_step: u32,
}

fn is_within(key: u32, span: vec2u) -> bool {
    return key >= span.x && key < span.y;
}

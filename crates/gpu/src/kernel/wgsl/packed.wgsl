// Packed weights, a quad of columns at a time. A word holds the codes of PER_WORD rows of one column.

struct Given {
    // The columns of the weights that this panel has.
    packed_first_column: u32,
    packed_columns: u32,
    // The words in a row.
    packed_width: u32,
    packed_block_len: u32,
    packed_grid_start: u32,
}

const PER_WORD = 32u / BITS;

// The words with the rows from `number * PER_WORD` on.
fn packed_codes(number: u32, quad: u32) -> vec4u {
    return packed_at(number * given.packed_width + quad * 4u);
}

// What the codes at `place` in their words stand for, before zero points and scales.
fn unpacked(codes: vec4u, place: u32) -> vec4f {
    return decode((codes >> vec4u(place * BITS)) & vec4u(0xffffffffu >> (32u - BITS)));
}

// Each block of rows has a row of zero points, and then one of scales.
fn packed_grid(row: u32, quad: u32, part: u32) -> vec4f {
    let line = row / given.packed_block_len * 2u + part;
    return bitcast<vec4f>(packed_at(given.packed_grid_start + line * given.packed_width + quad * 4u));
}

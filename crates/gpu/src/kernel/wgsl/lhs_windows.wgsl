// The left operand of a convolution. A row is a window: each tap's channels, one tap after another.

struct Given {
    group_channels: u32,
}

alias LhsRow = Anchor;

fn lhs_row(matrix: u32, row: u32) -> LhsRow {
    let anchor = anchor_of(row);
    return Anchor(anchor.corner, anchor.offset + matrix * given.group_channels);
}

// Four terms from `k` on, with zeros in the padding and from `end` on.
fn fetch_lhs(row: LhsRow, k: u32, end: u32) -> vec4f {
    var terms = vec4f();
    for (var lane = 0u; lane < LANES; lane++) {
        if lane == 0u || !LHS_HAS_QUADS {
            let tap = (k + lane) / given.group_channels;
            let shift = shift_of(tap);
            let at = row.offset + (distance_of(shift) + k + lane - tap * given.group_channels);
            if (k + lane < end) & is_inside(row.corner + shift) {
                if LHS_HAS_QUADS {
                    terms = lhs_quad(at);
                } else {
                    terms[lane] = lhs(at);
                }
            }
        }
    }
    return terms;
}

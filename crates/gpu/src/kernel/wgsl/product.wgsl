// A tile of a matrix product. The workgroup takes the depth a slice at a time through its own memory,
// and fetches the next slice while it multiplies. Each thread sums ROWS rows of QUADS quads.

const DOWN = THREADS / ACROSS;
const TILE_ROWS = ROWS * DOWN;
const TILE_QUADS = QUADS * ACROSS;
const SLICE = SLICE_QUADS * 4u;
// One quad more keeps neighbouring rows in different banks.
const PITCH = SLICE_QUADS + 1u;
const RHS_START = TILE_ROWS * PITCH;
const SLICE_ROOM = RHS_START + SLICE * TILE_QUADS;

var<workgroup> slices: array<vec4f, SLICE_ROOM * BUFFERS>;

fn work(group: u32, thread: u32) {
    let share = share_of(group);

    // What lies past the last row or column is read from that one, and is never stored.
    let lhs_place = vec2u(thread % SLICE_QUADS, thread / SLICE_QUADS);
    let rhs_place = vec2u(thread % TILE_QUADS, thread / TILE_QUADS);
    let column = rhs_column(share.matrix, min(share.first_quad + rhs_place.x, column_quads() - 1u));
    var rows: array<LhsRow, LHS_FETCHES>;
    var lhs_next: array<vec4f, LHS_FETCHES>;
    var rhs_next: array<vec4f, RHS_FETCHES>;
    for (var i = 0u; i < LHS_FETCHES; i++) {
        rows[i] = lhs_row(share.matrix, min(share.first_row + lhs_place.y + i * (THREADS / SLICE_QUADS), given.rows - 1u));
    }
    for (var i = 0u; i < LHS_FETCHES; i++) {
        lhs_next[i] = fetch_lhs(rows[i], share.begin + lhs_place.x * 4u, share.end);
    }
    for (var i = 0u; i < RHS_FETCHES; i++) {
        rhs_next[i] = fetch_rhs(column, share.begin + rhs_place.y + i * (THREADS / TILE_QUADS), share.end);
    }

    let own = seat(thread, ACROSS);
    var sums: array<array<vec4f, QUADS>, ROWS>;
    var room = 0u;
    for (var k = share.begin; k < share.end; k += SLICE) {
        for (var i = 0u; i < LHS_FETCHES; i++) {
            let row = lhs_place.y + i * (THREADS / SLICE_QUADS);
            if TILE_ROWS * SLICE_QUADS >= THREADS || row < TILE_ROWS {
                slices[room + row * PITCH + lhs_place.x] = lhs_next[i];
            }
        }
        for (var i = 0u; i < RHS_FETCHES; i++) {
            slices[room + RHS_START + thread + i * THREADS] = rhs_next[i];
        }
        workgroupBarrier();
        for (var i = 0u; i < LHS_FETCHES; i++) {
            lhs_next[i] = fetch_lhs(rows[i], k + SLICE + lhs_place.x * 4u, share.end);
        }
        for (var i = 0u; i < RHS_FETCHES; i++) {
            rhs_next[i] = fetch_rhs(column, k + SLICE + rhs_place.y + i * (THREADS / TILE_QUADS), share.end);
        }

        let lhs_start = room + own.y * PITCH;
        let rhs_start = room + RHS_START + own.x;
        for (var turn = 0u; turn < SLICE_QUADS / UNROLLED; turn++) {
            for (var step = 0u; step < UNROLLED; step++) {
                let quad = turn * UNROLLED + step;
                var left: array<vec4f, ROWS>;
                for (var r = 0u; r < ROWS; r++) {
                    left[r] = slices[lhs_start + r * DOWN * PITCH + quad];
                }
                for (var lane = 0u; lane < LANES; lane++) {
                    for (var c = 0u; c < QUADS; c++) {
                        let right = slices[rhs_start + (quad * 4u + lane) * TILE_QUADS + c * ACROSS];
                        for (var r = 0u; r < ROWS; r++) {
                            let sum = fma(vec4f(left[r][lane]), right, sums[r][c]);
                            let is_padding = SKIPS_PADDING && bitcast<u32>(left[r][lane]) == SIGN_BIT;
                            sums[r][c] = select(sum, sums[r][c], is_padding);
                        }
                    }
                }
            }
        }
        if BUFFERS == 1u {
            workgroupBarrier();
        } else {
            room = SLICE_ROOM - room;
        }
    }

    let row = share.first_row + own.y;
    let quad = share.first_quad + own.x;
    if given.parts > 1u {
        for (var r = 0u; r < ROWS; r++) {
            for (var c = 0u; c < QUADS; c++) {
                if row + r * DOWN < given.rows && quad + c * ACROSS < column_quads() {
                    set_scratch_quad(place_in_scratch(share.part, share.matrix, row + r * DOWN, quad + c * ACROSS), sums[r][c]);
                }
            }
        }
        return;
    }
    // No branch or store comes between the reads of the addends, so they can be under way together.
    var starts: array<u32, ROWS>;
    for (var r = 0u; r < ROWS; r++) {
        starts[r] = residual_start(line_of(share.matrix, min(row + r * DOWN, given.rows - 1u)));
    }
    for (var c = 0u; c < QUADS; c++) {
        let read = min(quad + c * ACROSS, column_quads() - 1u);
        for (var r = 0u; r < ROWS; r++) {
            sums[r][c] = with_addends(sums[r][c], starts[r], channel_of(share.matrix, read), count_in(read));
        }
    }
    for (var r = 0u; r < ROWS; r++) {
        for (var c = 0u; c < QUADS; c++) {
            let written = quad + c * ACROSS;
            if row + r * DOWN < given.rows && written < column_quads() {
                store(sums[r][c], line_of(share.matrix, row + r * DOWN), channel_of(share.matrix, written), count_in(written));
            }
        }
    }
}

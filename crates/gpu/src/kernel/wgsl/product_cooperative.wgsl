// A tile of a matrix product on tensor cores. The workgroup takes the depth a slice at a time through
// its own memory as `f16`, and fetches the next slice while it multiplies. Each of its first WORKERS
// subgroups sums ROWS by COLUMNS fragments. Any further subgroups only fetch and store.

const WORKERS = ACROSS * DOWN;
const TILE_ROWS = DOWN * ROWS * SIDE;
const TILE_QUADS = ACROSS * COLUMNS * SIDE / 4u;
const SLICE = STEPS * SIDE;
const SLICE_QUADS = SLICE / 4u;
// 16 bytes more keep neighbouring rows in different banks.
const LHS_PITCH = SLICE + 8u;
const RHS_PITCH = TILE_QUADS * 4u + 8u;
const SUMS_PITCH = SIDE + 4u;
const RHS_START = TILE_ROWS * LHS_PITCH;
const SLICE_LEN = RHS_START + SLICE * RHS_PITCH;

var<workgroup> halves: array<f16, SLICE_LEN * BUFFERS>;
// A fragment of each worker, on its way out.
var<workgroup> floats: array<f32, WORKERS * SIDE * SUMS_PITCH>;

// The first column and row of a worker's fragments in the tile.
fn corner_of(worker: u32) -> vec2u {
    return vec2u(worker % ACROSS * COLUMNS, worker / ACROSS * ROWS) * SIDE;
}

fn work(group: u32, thread: u32) {
    let share = share_of(group);

    // What lies past the last row or column is read from that one, and is never stored.
    let lhs_place = vec2u(thread % SLICE_QUADS * 4u, thread / SLICE_QUADS);
    let rhs_place = vec2u(thread % TILE_QUADS, thread / TILE_QUADS * 2u);
    let column = rhs_column(share.matrix, min(share.first_quad + rhs_place.x, column_quads() - 1u));
    var rows: array<LhsRow, LHS_FETCHES>;
    var lhs_next: array<vec4f, LHS_FETCHES>;
    var rhs_next: array<RhsPair, RHS_FETCHES>;
    for (var i = 0u; i < LHS_FETCHES; i++) {
        rows[i] = lhs_row(share.matrix, min(share.first_row + lhs_place.y + i * (THREADS / SLICE_QUADS), given.rows - 1u));
    }
    for (var i = 0u; i < LHS_FETCHES; i++) {
        lhs_next[i] = fetch_lhs(rows[i], share.begin + lhs_place.x, share.end);
    }
    for (var i = 0u; i < RHS_FETCHES; i++) {
        rhs_next[i] = fetch_rhs_pair(column, share.begin + rhs_place.y + i * (THREADS / TILE_QUADS * 2u), share.end);
    }

    let is_worker = subgroup.own < WORKERS;
    let corner = corner_of(subgroup.own);
    var sums: array<Sums, FRAGMENTS>;
    var start = 0u;
    for (var k = share.begin; k < share.end; k += SLICE) {
        for (var i = 0u; i < LHS_FETCHES; i++) {
            let row = lhs_place.y + i * (THREADS / SLICE_QUADS);
            if TILE_ROWS * SLICE_QUADS >= THREADS || row < TILE_ROWS {
                set_halves(start + row * LHS_PITCH + lhs_place.x, vec4h(lhs_next[i]));
            }
        }
        for (var i = 0u; i < RHS_FETCHES; i++) {
            let row = rhs_place.y + i * (THREADS / TILE_QUADS * 2u);
            if SLICE / 2u * TILE_QUADS >= THREADS || row < SLICE {
                let at = start + RHS_START + row * RHS_PITCH + rhs_place.x * 4u;
                set_halves(at, row_of_pair(rhs_next[i], 0u));
                set_halves(at + RHS_PITCH, row_of_pair(rhs_next[i], 1u));
            }
        }
        workgroupBarrier();
        for (var i = 0u; i < LHS_FETCHES; i++) {
            lhs_next[i] = fetch_lhs(rows[i], k + SLICE + lhs_place.x, share.end);
        }
        for (var i = 0u; i < RHS_FETCHES; i++) {
            rhs_next[i] = fetch_rhs_pair(column, k + SLICE + rhs_place.y + i * (THREADS / TILE_QUADS * 2u), share.end);
        }

        if is_worker {
            for (var turn = 0u; turn < STEPS / UNROLLED; turn++) {
                for (var step = 0u; step < UNROLLED; step++) {
                    let depth = (turn * UNROLLED + step) * SIDE;
                    var left: array<Left, ROWS>;
                    for (var r = 0u; r < ROWS; r++) {
                        left[r] = load_left(start + (corner.y + r * SIDE) * LHS_PITCH + depth, LHS_PITCH);
                    }
                    for (var c = 0u; c < COLUMNS; c++) {
                        let right = load_right(start + RHS_START + depth * RHS_PITCH + corner.x + c * SIDE, RHS_PITCH);
                        for (var r = 0u; r < ROWS; r++) {
                            sums[r * COLUMNS + c] = multiply_add(left[r], right, sums[r * COLUMNS + c]);
                        }
                    }
                }
            }
        }
        if BUFFERS == 1u {
            workgroupBarrier();
        } else {
            start = SLICE_LEN - start;
        }
    }

    // This loop is not unrolled, so that the shader has the epilogue once and not for each fragment.
    for (var fragment = 0u; fragment < ROWS * COLUMNS; fragment++) {
        for (var i = 0u; i < FRAGMENTS; i++) {
            if is_worker && i == fragment {
                store_sums(sums[i], subgroup.own * SIDE * SUMS_PITCH, SUMS_PITCH);
            }
        }
        workgroupBarrier();
        for (var i = 0u; i < STORES; i++) {
            let place = vec2u(thread % 4u, (thread + i * THREADS) / 4u);
            let origin = corner_of(place.y / SIDE) + vec2u(fragment % COLUMNS, fragment / COLUMNS) * SIDE;
            let row = share.first_row + origin.y + place.y % SIDE;
            let quad = share.first_quad + origin.x / 4u + place.x;
            if row < given.rows && quad < column_quads() {
                finish(floats_quad(place.y * SUMS_PITCH + place.x * 4u) * column_scales(quad), share.part, share.matrix, row, quad);
            }
        }
        workgroupBarrier();
    }
}

fn finish(sums: vec4f, part: u32, matrix: u32, row: u32, quad: u32) {
    if given.parts > 1u {
        set_scratch_quad(place_in_scratch(part, matrix, row, quad), sums);
        return;
    }
    let line = line_of(matrix, row);
    let channel = channel_of(matrix, quad);
    store(with_addends(sums, residual_start(line), channel, count_in(quad)), line, channel, count_in(quad));
}

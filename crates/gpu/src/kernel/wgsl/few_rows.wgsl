// A product of a few rows, whose time is that of reading its weights once.
//
// A workgroup takes ROWS rows and `across` quads of columns through the whole depth. It computes a
// chunk of the rows into its own memory, and its threads share that out in runs of WORDS words of
// codes. A run lies in one block, so its sum is scaled once.

struct Given {
    rows: u32,
    depth: u32,
    across: u32,
    row_blocks: u32,
}

const RUN = RUN_QUADS * 4u;
// A quad after each run keeps the threads of neighbouring runs in different banks.
const RUN_PITCH = RUN_QUADS + u32(RUN_QUADS > 1u);
const ROW_PITCH = CHUNK / RUN * RUN_PITCH;

// The chunk, and then the threads' sums.
var<workgroup> staged: array<vec4f, max(ROWS * ROW_PITCH, THREADS)>;

// Four terms of a row from `k` on, with zeros past its end.
fn terms_at(row: u32, k: u32, statistics: vec2f) -> vec4f {
    var terms = vec4f();
    for (var i = 0u; i < LANES; i++) {
        let own = min(k + i, given.depth - 1u);
        terms[i] = select(0.0, normalized(lhs(row * given.depth + own), own, statistics), k + i < given.depth);
    }
    return terms;
}

fn work(group: u32, thread: u32) {
    let first_row = group % given.row_blocks * ROWS;
    let rows = min(given.rows - first_row, ROWS);
    let own_quad = group / given.row_blocks * given.across + thread % given.across;
    let quad = min(own_quad, given.packed_width / 4u - 1u);
    let seat = thread / given.across;
    let down = THREADS / given.across;
    let last_word = (given.depth - 1u) / PER_WORD;

    var statistics: array<vec2f, ROWS>;
    for (var r = 0u; r < rows; r++) {
        statistics[r] = statistics_of(first_row + r, thread);
    }
    var sums: array<vec4f, ROWS>;
    for (var first = 0u; first < given.depth; first += CHUNK) {
        let runs = (min(given.depth - first, CHUNK) + RUN - 1u) / RUN;
        for (var r = 0u; r < rows; r++) {
            for (var at = thread; at < runs * RUN_QUADS; at += THREADS) {
                let place = r * ROW_PITCH + at / RUN_QUADS * RUN_PITCH + at % RUN_QUADS;
                staged[place] = terms_at(first_row + r, first + at * 4u, statistics[r]);
            }
        }
        workgroupBarrier();
        for (var run = seat; run < runs; run += down) {
            let k = first + run * RUN;
            var codes: array<vec4u, WORDS>;
            for (var i = 0u; i < WORDS; i++) {
                let number = k / PER_WORD + i;
                codes[i] = select(vec4u(), packed_codes(min(number, last_word), quad), number <= last_word);
            }
            let zero = zero_points(k, quad);
            let factor = scales(k, quad);
            var left: array<vec4f, ROWS>;
            var parts: array<vec4f, ROWS>;
            for (var r = 0u; r < ROWS; r++) {
                parts[r] = vec4f();
            }
            for (var q = 0u; q < RUN_QUADS; q++) {
                for (var r = 0u; r < ROWS; r++) {
                    left[r] = staged[r * ROW_PITCH + run * RUN_PITCH + q];
                }
                for (var i = 0u; i < LANES; i++) {
                    let right = unpacked(codes[(q * 4u + i) / PER_WORD], (q * 4u + i) % PER_WORD) - zero;
                    for (var r = 0u; r < ROWS; r++) {
                        parts[r] = fma(vec4f(left[r][i]), right, parts[r]);
                    }
                }
            }
            for (var r = 0u; r < ROWS; r++) {
                sums[r] = fma(parts[r], factor, sums[r]);
            }
        }
        workgroupBarrier();
    }

    for (var r = 0u; r < ROWS; r++) {
        finish_row(sums[r], first_row + r, own_quad, thread);
    }
}

// Adds up the sums of the threads that share a quad, and stores them.
fn finish_row(sums: vec4f, row: u32, quad: u32, thread: u32) {
    staged[thread] = sums;
    workgroupBarrier();
    for (var half = THREADS / 2u; half >= given.across; half /= 2u) {
        if thread < half {
            staged[thread] += staged[thread + half];
        }
        workgroupBarrier();
    }
    if thread < given.across && row < given.rows && quad * 4u < given.packed_columns {
        let channel = given.packed_first_column + quad * 4u;
        let count = min(given.packed_columns - quad * 4u, 4u);
        store(with_addends(staged[thread], residual_start(row), channel, count), row, channel, count);
    }
}

// Attention for a block of queries. It goes through the keys a block at a time, and rescales its sums
// whenever a block raises the highest score, so it never holds a matrix of scores.
//
// A thread has ROWS queries. It scores four keys of a block, and sums QUADS quads of the values.

const ACROSS = 8u;
const DOWN = THREADS / ACROSS;
const KEYS = ACROSS * 4u;
const PITCH = ACROSS + 1u;
const VALUE_QUADS = ACROSS * QUADS;

// A slice of the queries, and then the weights.
var<workgroup> near: array<vec4f, ROWS * DOWN * PITCH>;
// A slice of the keys, and then the values.
var<workgroup> far: array<vec4f, KEYS * max(PITCH, VALUE_QUADS)>;
// What each thread has to say about its queries.
var<workgroup> shares: array<vec4f, DOWN * PITCH>;
// The keys from `x` up to `y` that any of the queries sees, and from `z` up to `w` that all of them do.
var<workgroup> block_keys: vec4u;

fn keys_of_block(mask_starts: MaskStarts, first_query: u32) -> vec4u {
    var keys = vec4u(given.keys, 0u, 0u, given.keys);
    for (var row = first_query; row < min(first_query + ROWS * DOWN, given.queries); row++) {
        let own = visible_keys(mask_starts, row);
        keys = vec4u(min(keys.x, own.x), max(keys.y, own.y), max(keys.z, own.x), min(keys.w, own.y));
    }
    return keys;
}

fn sum_of(x: vec4f) -> f32 {
    return x.x + x.y + x.z + x.w;
}

fn work(group: u32, thread: u32) {
    let block = block_of(group);
    let first_column = block.x * VALUE_QUADS * 4u;
    let first_query = block.y * ROWS * DOWN;
    let matrix = block.z;
    let starts = vec3u(walk_query(matrix), walk_key(matrix), walk_value(matrix));
    let mask_starts = mask_starts_of(matrix);
    let place = vec2u(thread % ACROSS, thread / ACROSS);
    let own = seat(thread, ACROSS);

    var sums: array<array<vec4f, QUADS>, ROWS>;
    // These have a lane for each of the thread's queries.
    var tops = vec4f(LOWEST);
    var totals = vec4f();
    var visible: array<vec2u, ROWS>;
    for (var r = 0u; r < ROWS; r++) {
        let row = min(first_query + own.y + r * DOWN, given.queries - 1u);
        visible[r] = visible_keys(mask_starts, row);
        if HAS_SINKS {
            let score = sink(mask_starts, row);
            tops[r] = max(score, LOWEST);
            // The totals of a query's threads are added at the end, so only one counts the sink.
            totals[r] = select(0.0, exp(score - tops[r]), own.x == 0u);
        }
    }
    var seen = vec4u(0u, given.keys, 0u, given.keys);
    if HAS_LIMITS {
        if thread == 0u {
            block_keys = keys_of_block(mask_starts, first_query);
        }
        seen = workgroupUniformLoad(&block_keys);
    }
    for (var first_key = seen.x; first_key < seen.y; first_key += KEYS) {
        var values: array<vec4f, VALUE_FETCHES>;
        for (var i = 0u; i < VALUE_FETCHES; i++) {
            let at = thread + i * THREADS;
            let column = first_column + at % VALUE_QUADS * 4u;
            values[i] = fetch_value(starts.z, first_key + at / VALUE_QUADS, seen.y, column, given.width);
        }
        var scores: array<vec4f, ROWS>;
        for (var r = 0u; r < ROWS; r++) {
            scores[r] = vec4f();
        }
        for (var first = 0u; first < given.depth; first += ACROSS * 4u) {
            let column = first + place.x * 4u;
            var fetched: array<vec4f, ROWS + KEY_FETCHES>;
            for (var i = 0u; i < ROWS; i++) {
                fetched[i] = fetch_query(starts.x, first_query + place.y + i * DOWN, given.queries, column, given.depth);
            }
            for (var i = 0u; i < KEY_FETCHES; i++) {
                fetched[ROWS + i] = fetch_key(starts.y, first_key + place.y + i * DOWN, given.keys, column, given.depth);
            }
            workgroupBarrier();
            for (var i = 0u; i < ROWS; i++) {
                near[(place.y + i * DOWN) * PITCH + place.x] = fetched[i];
            }
            for (var i = 0u; i < KEY_FETCHES; i++) {
                far[(place.y + i * DOWN) * PITCH + place.x] = fetched[ROWS + i];
            }
            workgroupBarrier();
            for (var quad = 0u; quad < KEYS / 4u; quad++) {
                var keys: mat4x4f;
                for (var c = 0u; c < LANES; c++) {
                    keys[c] = far[(own.x + c * ACROSS) * PITCH + quad];
                }
                for (var r = 0u; r < ROWS; r++) {
                    let terms = near[(own.y + r * DOWN) * PITCH + quad];
                    for (var lane = 0u; lane < LANES; lane++) {
                        let column = vec4f(keys[0][lane], keys[1][lane], keys[2][lane], keys[3][lane]);
                        scores[r] = fma(vec4f(terms[lane]), column, scores[r]);
                    }
                }
            }
        }

        let columns = first_key + own.x + vec4u(0u, 1u, 2u, 3u) * ACROSS;
        var highest = tops;
        for (var r = 0u; r < ROWS; r++) {
            let row = min(first_query + own.y + r * DOWN, given.queries - 1u);
            for (var c = 0u; c < LANES; c++) {
                let score = masked(scores[r][c], mask_starts, row, min(columns[c], given.keys - 1u));
                scores[r][c] = select(LOWEST, score, is_within(columns[c], visible[r]));
                highest[r] = max(highest[r], scores[r][c]);
            }
        }
        shares[own.y * PITCH + own.x] = highest;
        workgroupBarrier();
        for (var other = 0u; other < KEYS / 4u; other++) {
            highest = max(highest, shares[own.y * PITCH + other]);
        }
        let fading = exp(tops - highest);
        tops = highest;
        totals *= fading;
        for (var r = 0u; r < ROWS; r++) {
            let is_seen = (columns >= vec4u(visible[r].x)) & (columns < vec4u(visible[r].y));
            let weights = select(vec4f(), exp(scores[r] - highest[r]), is_seen);
            totals[r] += sum_of(weights);
            near[(own.y + r * DOWN) * PITCH + own.x] = weights;
            for (var c = 0u; c < QUADS; c++) {
                sums[r][c] *= fading[r];
            }
        }
        for (var i = 0u; i < VALUE_FETCHES; i++) {
            far[thread + i * THREADS] = values[i];
        }
        workgroupBarrier();
        if HAS_LIMITS && (first_key < seen.z || min(first_key + KEYS, seen.y) > seen.w) {
            // A weight of zero would not hide a NaN in a value that only other queries see.
            for (var key = 0u; key < min(KEYS, seen.y - first_key); key++) {
                for (var r = 0u; r < ROWS; r++) {
                    let weight = near[(own.y + r * DOWN) * PITCH + key % ACROSS][key / ACROSS];
                    let is_seen = is_within(first_key + key, visible[r]);
                    for (var c = 0u; c < QUADS; c++) {
                        let terms = far[key * VALUE_QUADS + own.x + c * ACROSS];
                        sums[r][c] = select(sums[r][c], fma(vec4f(weight), terms, sums[r][c]), is_seen);
                    }
                }
            }
            continue;
        }
        for (var quad = 0u; quad < KEYS / 4u; quad++) {
            var weights: array<vec4f, ROWS>;
            for (var r = 0u; r < ROWS; r++) {
                weights[r] = near[(own.y + r * DOWN) * PITCH + quad];
            }
            for (var lane = 0u; lane < LANES; lane++) {
                for (var c = 0u; c < QUADS; c++) {
                    let terms = far[(quad + lane * ACROSS) * VALUE_QUADS + own.x + c * ACROSS];
                    for (var r = 0u; r < ROWS; r++) {
                        sums[r][c] = fma(vec4f(weights[r][lane]), terms, sums[r][c]);
                    }
                }
            }
        }
    }

    shares[own.y * PITCH + own.x] = totals;
    workgroupBarrier();
    totals = vec4f();
    for (var other = 0u; other < KEYS / 4u; other++) {
        totals += shares[own.y * PITCH + other];
    }
    let start = walk_result_matrix(matrix);
    for (var r = 0u; r < ROWS; r++) {
        let row = first_query + own.y + r * DOWN;
        let is_void = is_nan(totals[r]) || totals[r] == 0.0;
        let is_zeroed = select(ZEROES_FULLY_MASKED, ZEROES_NAN, is_nan(totals[r]));
        let instead = select(nan(), 0.0, is_zeroed || given.keys == 0u);
        for (var c = 0u; c < QUADS; c++) {
            let column = first_column + (own.x + c * ACROSS) * 4u;
            let means = select(sums[r][c] / totals[r], vec4f(instead), is_void);
            let at = start + row * given.result_row_step + column;
            if HAS_QUADS {
                if row < given.queries && column < given.width {
                    set_result_quad(at, means);
                }
            } else {
                for (var lane = 0u; lane < LANES; lane++) {
                    if row < given.queries && column + lane < given.width {
                        set_result(at + lane, means[lane]);
                    }
                }
            }
        }
    }
}

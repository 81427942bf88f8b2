// Attention for a block of queries, with both products on tensor cores. Like the plain shader, it goes
// through the keys a block at a time, and rescales its sums whenever a block raises the highest score.
//
// Each of the first WORKERS subgroups holds 16 queries as fragments. A shader cannot see a fragment's
// rows, so each product passes through `floats`, where a thread has OWN_QUADS quads of one query's row.

const WORKERS = 4u;
const QUERIES = WORKERS * SIDE;
// The keys of a block, the depth of a slice, and the columns of the values that are summed at once.
const BLOCK = 2u * SIDE;
const BLOCK_QUADS = BLOCK / 4u;
// 16 bytes more keep neighbouring rows in different banks.
const WEIGHT_PITCH = BLOCK + 8u;
const KEY_PITCH = SLICES * BLOCK + 8u;
const VALUE_PITCH = VALUE_BLOCKS * BLOCK + 8u;
const FLOAT_PITCH = BLOCK + 4u;
const VALUE_START = max(QUERIES * WEIGHT_PITCH, BLOCK * KEY_PITCH);
const WEIGHT_FACTOR = 0x1p15f;

// A slice of the queries, the keys or the weights, and after them the values.
var<workgroup> halves: array<f16, VALUE_START + BLOCK * VALUE_PITCH>;
var<workgroup> floats: array<f32, QUERIES * FLOAT_PITCH>;
// What each thread has to say about its query.
var<workgroup> shares: array<f32, THREADS>;
// The keys that any of the queries sees.
var<workgroup> first_seen: atomic<u32>;
var<workgroup> last_seen: atomic<u32>;
// Whether a value so far was infinite or NaN.
var<workgroup> has_outlier: atomic<u32>;

fn keys_of_block(thread: u32, visible: vec2u) -> vec2u {
    if thread == 0u {
        atomicStore(&first_seen, given.keys);
        atomicStore(&last_seen, 0u);
        atomicStore(&has_outlier, 0u);
    }
    workgroupBarrier();
    atomicMin(&first_seen, visible.x);
    atomicMax(&last_seen, visible.y);
    workgroupBarrier();
    return vec2u(atomicLoad(&first_seen), atomicLoad(&last_seen));
}

// A quad of one query's weighted values, without the keys that it does not see. A weight of zero would
// not hide a NaN in those.
fn sum_of_visible(query: u32, column: u32, first_key: u32, visible: vec2u) -> vec4f {
    var sums = vec4f();
    for (var key = max(first_key, visible.x); key < min(first_key + BLOCK, visible.y); key++) {
        let at = VALUE_START + (key - first_key) * VALUE_PITCH + column;
        let terms = vec4f(vec4h(halves[at], halves[at + 1u], halves[at + 2u], halves[at + 3u]));
        sums += f32(halves[query * WEIGHT_PITCH + key - first_key]) * terms;
    }
    return sums;
}

fn work(group: u32, thread: u32) {
    let block = block_of(group);
    let first_column = block.x * VALUE_BLOCKS * BLOCK;
    let first_query = block.y * QUERIES;
    let matrix = block.z;
    let starts = vec3u(walk_query(matrix), walk_key(matrix), walk_value(matrix));
    let mask_starts = mask_starts_of(matrix);
    let place = vec2u(thread % BLOCK_QUADS * 4u, thread / BLOCK_QUADS);
    let own = vec2u(thread / QUERIES * OWN_QUADS * 4u, thread % QUERIES);
    let row = min(first_query + own.y, given.queries - 1u);
    let is_worker = subgroup.own < WORKERS;
    let worker_row = subgroup.own * SIDE;

    var queries: array<array<Left, 2>, SLICES>;
    for (var slice = 0u; slice < SLICES; slice++) {
        for (var i = 0u; i < OWN_QUADS; i++) {
            let query = place.y + i * (THREADS / BLOCK_QUADS);
            let terms = fetch_query(starts.x, first_query + query, given.queries, slice * BLOCK + place.x, given.depth);
            set_halves(query * WEIGHT_PITCH + place.x, vec4h(terms));
        }
        workgroupBarrier();
        if is_worker {
            for (var step = 0u; step < PAIR; step++) {
                queries[slice][step] = load_left(worker_row * WEIGHT_PITCH + step * SIDE, WEIGHT_PITCH);
            }
        }
        workgroupBarrier();
    }

    var sums: array<array<vec4f, OWN_QUADS>, VALUE_BLOCKS>;
    var top = LOWEST;
    var total = 0.0;
    if HAS_SINKS {
        let score = sink(mask_starts, row);
        top = max(score, LOWEST);
        // The totals of a query's threads are added at the end, so only one counts the sink.
        total = select(0.0, exp(score - top), own.x == 0u);
    }
    let visible = visible_keys(mask_starts, row);
    var seen = vec2u(0u, given.keys);
    if HAS_LIMITS {
        seen = keys_of_block(thread, visible);
    }
    for (var first_key = seen.x; first_key < seen.y; first_key += BLOCK) {
        var keys: array<array<vec4f, SLICES>, BLOCK_FETCHES>;
        var values: array<array<vec4f, VALUE_BLOCKS>, BLOCK_FETCHES>;
        for (var i = 0u; i < BLOCK_FETCHES; i++) {
            let key = first_key + place.y + i * (THREADS / BLOCK_QUADS);
            for (var slice = 0u; slice < SLICES; slice++) {
                keys[i][slice] = fetch_key(starts.y, key, seen.y, slice * BLOCK + place.x, given.depth);
            }
            for (var c = 0u; c < VALUE_BLOCKS; c++) {
                values[i][c] = fetch_value(starts.z, key, seen.y, first_column + c * BLOCK + place.x, given.width);
            }
        }
        for (var i = 0u; i < BLOCK_FETCHES; i++) {
            let key = place.y + i * (THREADS / BLOCK_QUADS);
            for (var slice = 0u; slice < SLICES; slice++) {
                set_halves(key * KEY_PITCH + slice * BLOCK + place.x, vec4h(keys[i][slice]));
            }
            for (var c = 0u; c < VALUE_BLOCKS; c++) {
                set_halves(VALUE_START + key * VALUE_PITCH + c * BLOCK + place.x, vec4h(values[i][c]));
                // These are the bits of 65504, the largest `f16`.
                if HAS_LIMITS && any((bitcast<vec4u>(values[i][c]) & vec4u(~SIGN_BIT)) > vec4u(0x477fe000u)) {
                    atomicStore(&has_outlier, 1u);
                }
            }
        }
        workgroupBarrier();
        if is_worker {
            for (var side = 0u; side < PAIR; side++) {
                var products = Sums();
                for (var slice = 0u; slice < SLICES; slice++) {
                    for (var step = 0u; step < PAIR; step++) {
                        let right = load_right_by_columns(side * SIDE * KEY_PITCH + slice * BLOCK + step * SIDE, KEY_PITCH);
                        products = multiply_add(queries[slice][step], right, products);
                    }
                }
                store_sums(products, worker_row * FLOAT_PITCH + side * SIDE, FLOAT_PITCH);
            }
        }
        workgroupBarrier();

        var scores: array<vec4f, OWN_QUADS>;
        var highest = top;
        for (var i = 0u; i < OWN_QUADS; i++) {
            scores[i] = floats_quad(own.y * FLOAT_PITCH + own.x + i * 4u);
            for (var lane = 0u; lane < LANES; lane++) {
                let key = first_key + own.x + i * 4u + lane;
                let score = masked(scores[i][lane], mask_starts, row, min(key, given.keys - 1u));
                scores[i][lane] = select(LOWEST, score, is_within(key, visible));
                highest = max(highest, scores[i][lane]);
            }
        }
        shares[thread] = highest;
        workgroupBarrier();
        for (var other = 0u; other < THREADS / QUERIES; other++) {
            highest = max(highest, shares[other * QUERIES + own.y]);
        }
        let fading = exp(top - highest);
        top = highest;
        total *= fading;
        for (var i = 0u; i < OWN_QUADS; i++) {
            let columns = first_key + own.x + i * 4u + vec4u(0u, 1u, 2u, 3u);
            let is_seen = (columns >= vec4u(visible.x)) & (columns < vec4u(visible.y));
            // The factor cancels in the end. It keeps small weights, which add up, from underflowing.
            let weights = vec4h(select(vec4f(), exp(scores[i] - highest), is_seen) * WEIGHT_FACTOR);
            total += dot(vec4f(weights), vec4f(1.0 / WEIGHT_FACTOR));
            set_halves(own.y * WEIGHT_PITCH + own.x + i * 4u, weights);
        }
        workgroupBarrier();

        let is_careful = HAS_LIMITS && atomicLoad(&has_outlier) != 0u;
        for (var c = 0u; c < VALUE_BLOCKS; c++) {
            if is_worker {
                var weights: array<Left, 2>;
                for (var step = 0u; step < PAIR; step++) {
                    weights[step] = load_left(worker_row * WEIGHT_PITCH + step * SIDE, WEIGHT_PITCH);
                }
                for (var side = 0u; side < PAIR; side++) {
                    var products = Sums();
                    for (var step = 0u; step < PAIR; step++) {
                        let right = load_right(VALUE_START + step * SIDE * VALUE_PITCH + c * BLOCK + side * SIDE, VALUE_PITCH);
                        products = multiply_add(weights[step], right, products);
                    }
                    store_sums(products, worker_row * FLOAT_PITCH + side * SIDE, FLOAT_PITCH);
                }
            }
            workgroupBarrier();
            for (var i = 0u; i < OWN_QUADS; i++) {
                var terms = floats_quad(own.y * FLOAT_PITCH + own.x + i * 4u);
                if is_careful {
                    terms = sum_of_visible(own.y, c * BLOCK + own.x + i * 4u, first_key, visible);
                }
                sums[c][i] = fma(sums[c][i], vec4f(fading), terms);
            }
            workgroupBarrier();
        }
    }

    shares[thread] = total;
    workgroupBarrier();
    total = 0.0;
    for (var other = 0u; other < THREADS / QUERIES; other++) {
        total += shares[other * QUERIES + own.y];
    }
    if first_query + own.y >= given.queries {
        return;
    }
    let start = walk_result_matrix(matrix) + row * given.result_row_step;
    let is_void = is_nan(total) || total == 0.0;
    let is_zeroed = select(ZEROES_FULLY_MASKED, ZEROES_NAN, is_nan(total));
    let instead = select(nan(), 0.0, is_zeroed || given.keys == 0u);
    for (var c = 0u; c < VALUE_BLOCKS; c++) {
        for (var i = 0u; i < OWN_QUADS; i++) {
            let column = first_column + c * BLOCK + own.x + i * 4u;
            let means = select(sums[c][i] / (total * WEIGHT_FACTOR), vec4f(instead), is_void);
            if HAS_QUADS {
                if column < given.width {
                    set_result_quad(start + column, means);
                }
            } else {
                for (var lane = 0u; lane < LANES; lane++) {
                    if column + lane < given.width {
                        set_result(start + column + lane, means[lane]);
                    }
                }
            }
        }
    }
}

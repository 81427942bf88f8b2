// Attention of one query to one part of the keys, a block of THREADS keys at a time. Each thread scores
// one key. Then `across` threads share the columns of a value, and the rest share the block's values.
//
// Neighbouring workgroups take neighbouring heads, so those that share keys find them in the cache.

struct Given {
    part_keys: u32,
    across: u32,
    column_blocks: u32,
}

var<workgroup> scores: array<f32, THREADS>;
var<workgroup> shares: array<vec4f, THREADS>;
var<workgroup> own_keys: vec2u;

fn work(group: u32, thread: u32) {
    let line = group % given.lines;
    let part = group / given.lines / given.column_blocks;
    let column = (group / given.lines % given.column_blocks * given.across + thread % given.across) * 4u;
    let matrix = line / given.queries;
    let row = line % given.queries;
    let starts = vec3u(walk_query(matrix), walk_key(matrix), walk_value(matrix));
    let mask_starts = mask_starts_of(matrix);
    let seat = thread / given.across;
    let down = THREADS / given.across;
    if thread == 0u {
        let visible = visible_keys(mask_starts, row);
        own_keys = vec2u(max(visible.x, part * given.part_keys), min(visible.y, (part + 1u) * given.part_keys));
    }
    let span = workgroupUniformLoad(&own_keys);

    var top = LOWEST;
    var total = 0.0;
    var sums = vec4f();
    if HAS_SINKS && part == 0u {
        let score = sink(mask_starts, row);
        top = max(score, LOWEST);
        // The totals of all seats are added at the end, so only one counts the sink.
        total = select(0.0, exp(score - top), seat == 0u);
    }
    for (var first = span.x; first < span.y; first += THREADS) {
        let count = min(span.y - first, THREADS);
        let key = first + min(thread, count - 1u);
        var products = vec4f();
        for (var k = 0u; k < given.depth; k += 4u * AT_ONCE) {
            for (var i = 0u; i < AT_ONCE; i++) {
                let terms = fetch_query(starts.x, row, given.queries, k + 4u * i, given.depth);
                products = fma(terms, fetch_key(starts.y, key, given.keys, k + 4u * i, given.depth), products);
            }
        }
        scores[thread] = masked(dot(products, vec4f(1.0)), mask_starts, row, key);
        workgroupBarrier();

        var highest = top;
        for (var other = 0u; other < count; other++) {
            highest = max(highest, scores[other]);
        }
        let fading = exp(top - highest);
        top = highest;
        total *= fading;
        sums *= fading;
        for (var own = seat; own < count; own += down * AT_ONCE) {
            var values: array<vec4f, AT_ONCE>;
            for (var i = 0u; i < AT_ONCE; i++) {
                values[i] = fetch_value(starts.z, first + own + i * down, first + count, column, given.width);
            }
            for (var i = 0u; i < AT_ONCE; i++) {
                let weight = select(0.0, exp(scores[min(own + i * down, count - 1u)] - top), own + i * down < count);
                total += weight;
                sums = fma(vec4f(weight), values[i], sums);
            }
        }
        workgroupBarrier();
    }

    scores[thread] = total;
    shares[thread] = sums;
    workgroupBarrier();
    if seat > 0u || column >= given.width {
        return;
    }
    for (var other = thread + given.across; other < THREADS; other += given.across) {
        total += scores[other];
        sums += shares[other];
    }
    if given.parts == 1u {
        store_means(sums, total, line, column);
        return;
    }
    set_scratch_quad(part_start(line, part) + 4u + column, sums);
    if column == 0u {
        set_scratch_quad(part_start(line, part), vec4f(top, total, 0.0, 0.0));
    }
}

// Sets each of `count` elements to `element(position)`, at `destination(position)` in the result.

struct Given {
    count: u32,
}

fn work(group: u32, thread: u32) {
    let first = group * THREADS * EACH + thread;
    // All are read before any is written, so that the reads can be under way together.
    var values: array<f32, EACH>;
    for (var i = 0u; i < EACH; i++) {
        values[i] = element(min(first + i * THREADS, given.count - 1u));
    }
    for (var i = 0u; i < EACH; i++) {
        if first + i * THREADS < given.count {
            set_result(destination(first + i * THREADS), values[i]);
        }
    }
}

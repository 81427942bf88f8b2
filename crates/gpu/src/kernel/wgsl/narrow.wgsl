// Sets each of `count` 16-bit floats to `element(position)`, at `destination(position)` in the result.
// A thread takes both of each of its words.

struct Given {
    count: u32,
}

fn work(group: u32, thread: u32) {
    let first = (group * THREADS * EACH + thread) * 2u;
    // All are read before any is written, so that the reads can be under way together.
    var words: array<u32, EACH>;
    for (var i = 0u; i < EACH; i++) {
        let at = min(first + i * THREADS * 2u + vec2u(0u, 1u), vec2u(given.count - 1u));
        words[i] = narrowed(element(at.x)) | (narrowed(element(at.y)) << 16u);
    }
    for (var i = 0u; i < EACH; i++) {
        if first + i * THREADS * 2u < given.count {
            set_result_word(destination(first + i * THREADS * 2u) / 2u, words[i]);
        }
    }
}

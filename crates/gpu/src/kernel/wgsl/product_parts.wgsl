// Adds up the parts of a product whose depth was cut, and finishes it.

fn work(group: u32, thread: u32) {
    let number = group * THREADS + thread;
    let quad = number % column_quads();
    let row = number / column_quads() % given.rows;
    let matrix = number / column_quads() / given.rows;
    if matrix >= given.matrices {
        return;
    }
    var sums = vec4f();
    for (var first = 0u; first < given.parts; first += AT_ONCE) {
        var read: array<vec4f, AT_ONCE>;
        for (var i = 0u; i < AT_ONCE; i++) {
            read[i] = scratch_quad(place_in_scratch(min(first + i, given.parts - 1u), matrix, row, quad));
        }
        for (var i = 0u; i < AT_ONCE; i++) {
            sums += select(vec4f(), read[i], first + i < given.parts);
        }
    }
    let line = line_of(matrix, row);
    let channel = channel_of(matrix, quad);
    store(with_addends(sums, residual_start(line), channel, count_in(quad)), line, channel, count_in(quad));
}

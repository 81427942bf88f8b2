// Joins the parts of attention for a few queries, each weighted by how high its scores go. A thread
// takes one quad of a line.

fn work(group: u32, thread: u32) {
    let line = (group * THREADS + thread) / width_quads();
    let column = (group * THREADS + thread) % width_quads() * 4u;
    if line >= given.lines {
        return;
    }
    var top = LOWEST;
    for (var part = 0u; part < given.parts; part++) {
        top = max(top, scratch(part_start(line, part)));
    }
    var total = 0.0;
    var sums = vec4f();
    for (var part = 0u; part < given.parts; part++) {
        let head = scratch_quad(part_start(line, part));
        let fading = exp(head.x - top);
        total = fma(fading, head.y, total);
        sums = fma(vec4f(fading), scratch_quad(part_start(line, part) + 4u + column), sums);
    }
    store_means(sums, total, line, column);
}

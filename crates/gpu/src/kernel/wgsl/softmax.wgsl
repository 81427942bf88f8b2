// The softmax of each row, or its logarithm. A workgroup takes a row.

struct Given {
    width: u32,
}

fn work(row: u32, thread: u32) {
    let start = row * given.width;
    var top = LOWEST;
    for (var column = thread; column < given.width; column += THREADS) {
        top = max(top, x(start + column));
    }
    top = across_group(top, thread, true);
    var total = 0.0;
    for (var column = thread; column < given.width; column += THREADS) {
        total += exp(x(start + column) - top);
    }
    total = across_group(total, thread, false);
    store_row(start, thread, vec3f(top, total, log_of(total)));
}

fn finished(start: u32, column: u32, statistics: vec3f) -> f32 {
    let lowered = x(start + column) - statistics.x;
    return select(exp(lowered) / statistics.y, lowered - statistics.z, IS_LOG);
}

// The layer or RMS norm of each row. A workgroup takes a row.

struct Given {
    width: u32,
}

fn work(row: u32, thread: u32) {
    let start = row * given.width;
    var mean = 0.0;
    if CENTERS {
        for (var column = thread; column < given.width; column += THREADS) {
            mean += x(start + column);
        }
        mean = quotient(across_group(mean, thread, false), f32(given.width));
    }
    var squares = 0.0;
    for (var column = thread; column < given.width; column += THREADS) {
        let centered = x(start + column) - mean;
        squares += centered * centered;
    }
    let factor = inverseSqrt(across_group(squares, thread, false) / f32(given.width) + epsilon());
    store_row(start, thread, vec3f(mean, factor, 0.0));
}

fn finished(start: u32, column: u32, statistics: vec3f) -> f32 {
    return (x(start + column) - statistics.x) * statistics.y * norm_scale(column) + norm_bias(column);
}

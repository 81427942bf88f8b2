// The layer or RMS norm of the left operand of a product of a few rows. Each workgroup computes it.

// The row's mean, and the factor that gives it a mean square of 1.
fn statistics_of(row: u32, thread: u32) -> vec2f {
    let start = row * given.depth;
    var mean = 0.0;
    if CENTERS {
        for (var k = thread; k < given.depth; k += THREADS) {
            mean += lhs(start + k);
        }
        mean = quotient(across_group(mean, thread, false), f32(given.depth));
    }
    var squares = 0.0;
    for (var k = thread; k < given.depth; k += THREADS) {
        let centered = lhs(start + k) - mean;
        squares += centered * centered;
    }
    return vec2f(mean, inverseSqrt(across_group(squares, thread, false) / f32(given.depth) + epsilon()));
}

fn normalized(x: f32, k: u32, statistics: vec2f) -> f32 {
    return (x - statistics.x) * statistics.y * norm_scale(k) + norm_bias(k);
}

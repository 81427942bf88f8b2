// What is done to a quad of sums, at `channel` of a `line` of the result. Only the first `count` of
// the four exist.

struct Given {
    channels: u32,
}

fn with_addends(sums: vec4f, residual_start: u32, channel: u32, count: u32) -> vec4f {
    let channels = channel + min(vec4u(0u, 1u, 2u, 3u), vec4u(count - 1u));
    return sums * scale() + bias_at(channels) + residual_at(residual_start, channels);
}

fn store(totals: vec4f, line: u32, channel: u32, count: u32) {
    let values = vec4f(activate(totals.x), activate(totals.y), activate(totals.z), activate(totals.w));
    let at = line * given.channels + channel;
    if HAS_QUADS {
        set_result_quad(at, values);
        return;
    }
    for (var lane = 0u; lane < LANES; lane++) {
        if lane < count {
            set_result(at + lane, values[lane]);
        }
    }
}

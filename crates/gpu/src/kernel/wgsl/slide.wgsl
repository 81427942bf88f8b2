// Pools and depthwise convolutions. A thread takes the window of one pixel, for a quad of channels.

struct Given {
    pixels: u32,
    after: vec4i,
}

fn work(group: u32, thread: u32) {
    let quads = (given.channels + 3u) / 4u;
    let pixel = (group * THREADS + thread) / quads;
    let channel = (group * THREADS + thread) % quads * 4u;
    if pixel >= given.pixels {
        return;
    }
    let count = min(given.channels - channel, 4u);
    let lanes = min(vec4u(0u, 1u, 2u, 3u), vec4u(count - 1u));
    let anchor = anchor_of(pixel);
    var total = identity();
    var tap = 0u;
    var inside = 0.0;
    var padded = 0.0;
    for (var z = 0; z < select(1, given.kernel.z, HAS_THREE_AXES); z++) {
        for (var y = 0; y < given.kernel.y; y++) {
            for (var across = 0; across < given.kernel.x; across++) {
                let shift = vec3i(across, y, z) * given.dilations.xyz;
                if is_inside(anchor.corner + shift) {
                    let at = anchor.offset + distance_of(shift) + channel + lanes;
                    total = combine(total, x_at(at), tap * quads * 4u + channel);
                    inside += 1.0;
                }
                padded += f32(all(anchor.corner + shift < given.extent.xyz + given.after.xyz));
                tap++;
            }
        }
    }
    let sums = finish(total, inside, padded);
    store(with_addends(sums, residual_start(pixel), channel, count), pixel, channel, count);
}

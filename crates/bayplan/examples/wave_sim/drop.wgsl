// A drop on still water.
fn kernel(y: u32, x: u32) {
    let size = f32(now_shape()[0]);
    let width = size / 8.0;
    let offset = vec2(f32(x), f32(y)) - size / 4.0;
    set_now(y, x, exp(-dot(offset, offset) / (2.0 * width * width)));
    set_past(y, x, 0.0);
}

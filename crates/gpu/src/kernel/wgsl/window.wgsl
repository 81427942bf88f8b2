// A window that slides over a channels-last tensor. Vectors have the innermost spatial axis first.

struct Given {
    extent: vec4i,
    result_extent: vec4i,
    kernel: vec4i,
    strides: vec4i,
    dilations: vec4i,
    before: vec4i,
    // The elements from one pixel to the next on each axis, and then from one image to the next.
    pitches: vec4i,
}

// The first tap of a window, which may lie in the padding.
struct Anchor {
    corner: vec3i,
    offset: u32,
}

// Without a third axis, its arithmetic is compiled away.
fn spatial(vector: vec4i) -> vec3i {
    return vec3i(vector.xy, select(0, vector.z, HAS_THREE_AXES));
}

// The place of `position` among `lengths`, and how many whole boxes come before it.
fn unravel(position: u32, lengths: vec4i) -> vec4i {
    let lens = vec4u(lengths);
    let line = position / lens.x;
    let plane = line / lens.y;
    let boxes = select(plane, plane / lens.z, HAS_THREE_AXES);
    return vec4i(vec4u(position - line * lens.x, line - plane * lens.y, plane - boxes * lens.z, boxes));
}

fn distance_of(shift: vec3i) -> u32 {
    let steps = vec3u(shift) * vec3u(given.pitches.xyz);
    return steps.x + steps.y + steps.z;
}

fn anchor_of(pixel: u32) -> Anchor {
    let place = unravel(pixel, given.result_extent);
    let corner = spatial(place * given.strides - given.before);
    return Anchor(corner, u32(place.w) * u32(given.pitches.w) + distance_of(corner));
}

fn shift_of(tap: u32) -> vec3i {
    return spatial(unravel(tap, given.kernel) * given.dilations);
}

fn is_inside(pixel: vec3i) -> bool {
    return all(vec3u(pixel) < vec3u(given.extent.xyz));
}

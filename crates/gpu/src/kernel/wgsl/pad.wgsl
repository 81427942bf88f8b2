// For each axis, `axes` has the result's length, the operand's stride, the padding before, and how
// many elements are kept.

struct Given {
    padded: Axes,
}

fn wrapped(at: i32, period: i32) -> i32 {
    let rest = i32(u32(select(at, -1 - at, at < 0)) % u32(period));
    return select(rest, period - 1 - rest, at < 0);
}

fn element(position: u32) -> f32 {
    var left = position;
    var offset = given.padded.start;
    var is_kept = true;
    for (var number = 0u; number < given.padded.rank; number++) {
        let axis = given.padded.axes[number];
        let kept = i32(axis.w);
        let at = i32(left % axis.x - axis.z);
        left /= axis.x;
        is_kept = is_kept && at >= 0 && at < kept;
        offset += u32(source_index(at, kept)) * axis.y;
    }
    if FILLS && !is_kept {
        return filling(0u);
    }
    return x(offset);
}

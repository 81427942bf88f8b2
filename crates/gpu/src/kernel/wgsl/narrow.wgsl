// Rounds `f32` to `f16`. A thread takes the two elements of one word.

struct Given {
    count: u32,
}

// By the bits, since WGSL leaves the rounding and the range of its own conversion open.
fn to_half(x: f32) -> u32 {
    let size = bitcast<u32>(x) & ~SIGN_BIT;
    // Just under half a step, and the last bit that is kept, send a tie to the even side.
    let normal = (size - (112u << 23u) + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
    let small = u32(round(min(abs(x), 1.0) * 0x1p24));
    let rounded = select(min(normal, 0x7c00u), small, size < (113u << 23u));
    return select(rounded, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) & SIGN_BIT) >> 16u);
}

fn work(group: u32, thread: u32) {
    let word = group * THREADS + thread;
    if word * 2u < given.count {
        let second = min(word * 2u + 1u, given.count - 1u);
        set_result_word(word, to_half(x(word * 2u)) | (to_half(x(second)) << 16u));
    }
}

// What every shader begins with.

struct Given {
    // A dispatch has the workgroups from the first of these up to the second.
    first_group: Start,
    groups: u32,
}

const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
// Where maxima begin. Metal compiles as if there were no infinities, so finite inputs must meet none.
const LOWEST = -0x1.fffffep127f;

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return from_bits(INFINITY_BITS);
}

fn nan() -> f32 {
    return from_bits(0x7fc00000u);
}

// By the bits, since a driver may take `x != x` to be false.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & ~SIGN_BIT) > INFINITY_BITS;
}

fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & ~SIGN_BIT) < INFINITY_BITS;
}

// WGSL's own `max` and `min` may drop a NaN.
fn greater(a: f32, b: f32) -> f32 {
    return select(max(a, b), nan(), is_nan(a) || is_nan(b));
}

fn lesser(a: f32, b: f32) -> f32 {
    return select(min(a, b), nan(), is_nan(a) || is_nan(b));
}

fn from_half(bits: u32) -> f32 {
    let exponent = (bits >> 10u) & 31u;
    let fraction = bits & 1023u;
    let normal = from_bits(select((exponent + 112u) << 23u, INFINITY_BITS, exponent == 31u) | (fraction << 13u));
    let size = select(normal, f32(fraction) * 0x1p-24, exponent == 0u);
    return from_bits(bitcast<u32>(size) | ((bits << 16u) & SIGN_BIT));
}

fn from_half_quad(words: vec2u) -> vec4f {
    return vec4f(from_half(words.x), from_half(words.x >> 16u), from_half(words.y), from_half(words.y >> 16u));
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

fn to_half_pair(x: vec2f) -> u32 {
    return to_half(x.x) | (to_half(x.y) << 16u);
}

fn from_brain(bits: u32) -> f32 {
    return from_bits(bits << 16u);
}

fn from_brain_quad(words: vec2u) -> vec4f {
    return bitcast<vec4f>((words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
}

fn to_brain(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

fn to_long(x: i32) -> vec2u {
    return bitcast<vec2u>(vec2i(x, x >> 31u));
}

fn from_long(low: u32, high: u32) -> f32 {
    let is_negative = high >= SIGN_BIT;
    let upper = select(high, ~high + u32(low == 0u), is_negative);
    let size = f32(upper) * 0x1p32 + f32(select(low, 0u - low, is_negative));
    return select(size, -size, is_negative);
}

// A thread's column and row among threads that are `across` wide, a multiple of 8. Any four in a row
// share two columns and two rows, which halves the turns that they take at workgroup memory.
fn seat(thread: u32, across: u32) -> vec2u {
    let block = thread / 32u;
    let column = (thread & 1u) | ((thread >> 1u) & 6u);
    let row = ((thread >> 1u) & 1u) | ((thread >> 3u) & 2u);
    return vec2u(block % (across / 8u) * 8u + column, block / (across / 8u) * 4u + row);
}

// Sets each of `count` integers or truths to `element(position)`, which is an `i64` as its low and its
// high word. A thread takes EACH elements, which fill whole words.

struct Given {
    count: u32,
}

fn work(group: u32, thread: u32) {
    let number = group * THREADS + thread;
    if number * EACH >= given.count {
        return;
    }
    if ELEMENT_BYTES == 8u {
        let long = element(number);
        set_result_word(number * 2u, long.x);
        set_result_word(number * 2u + 1u, long.y);
        return;
    }
    var word = 0u;
    for (var i = 0u; i < EACH; i++) {
        let low = element(min(number * EACH + i, given.count - 1u)).x;
        word |= (low & (0xffffffffu >> (32u - 32u / EACH))) << (i * 32u / EACH);
    }
    set_result_word(number, word);
}

fn truth(is_true: bool) -> vec2u {
    return vec2u(u32(is_true), 0u);
}

fn is_true(a: vec2u) -> bool {
    return (a.x | a.y) != 0u;
}

fn is_negative(a: vec2u) -> bool {
    return a.y >= SIGN_BIT;
}

fn long_sum(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}

fn negated(a: vec2u) -> vec2u {
    return vec2u(0u - a.x, ~a.y + u32(a.x == 0u));
}

fn magnitude(a: vec2u) -> vec2u {
    return select(a, negated(a), is_negative(a));
}

fn long_product(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x * b.x, carried(a.x, b.x) + a.x * b.y + a.y * b.x);
}

fn is_less(a: vec2u, b: vec2u) -> bool {
    return bitcast<i32>(a.y) < bitcast<i32>(b.y) || (a.y == b.y && a.x < b.x);
}

// The quotient of a magnitude and a divisor from 1 up to 2^31, and then the remainder.
fn divided(a: vec2u, divisor: u32) -> vec3u {
    if a.y == 0u {
        return vec3u(a.x / divisor, 0u, a.x % divisor);
    }
    var low = 0u;
    var rest = a.y % divisor;
    for (var bit = 32u; bit > 0u; bit--) {
        rest = rest * 2u + ((a.x >> (bit - 1u)) & 1u);
        low = low * 2u + u32(rest >= divisor);
        rest -= select(0u, divisor, rest >= divisor);
    }
    return vec3u(low, a.y / divisor, rest);
}

fn long_quotient(a: vec2u, b: vec2u) -> vec2u {
    let size = divided(magnitude(a), magnitude(b).x).xy;
    return select(size, negated(size), is_negative(a) != is_negative(b));
}

// With the sign of `a`.
fn long_remainder(a: vec2u, b: vec2u) -> vec2u {
    let size = vec2u(divided(magnitude(a), magnitude(b).x).z, 0u);
    return select(size, negated(size), is_negative(a));
}

// With the sign of `b`.
fn long_modulus(a: vec2u, b: vec2u) -> vec2u {
    let rest = long_remainder(a, b);
    return select(rest, long_sum(rest, b), is_true(rest) && is_negative(rest) != is_negative(b));
}

// Rounds towards zero and wraps, by the bits. As on the host, NaN is 0, and from 2^127 on the value
// is the nearest of 128 bits.
fn truncated(x: f32) -> vec2u {
    let bits = bitcast<u32>(x);
    let exponent = (bits >> 23u) & 255u;
    let mantissa = (bits & 0x7fffffu) | 0x800000u;
    let shift = exponent - 150u;
    var size = vec2u();
    if exponent < 150u {
        size.x = mantissa >> min(150u - exponent, 31u);
    } else if shift < 32u {
        size = vec2u(mantissa << shift, (mantissa >> 1u) >> (31u - shift));
    } else if shift < 64u {
        size.y = mantissa << (shift - 32u);
    } else if exponent >= 254u && bits <= INFINITY_BITS {
        size = vec2u(0xffffffffu);
    }
    return select(size, negated(size), bits >= SIGN_BIT);
}

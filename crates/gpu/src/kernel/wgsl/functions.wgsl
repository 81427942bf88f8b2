// Functions of elements. WGSL's own promise few digits near 0 or for large angles, and nothing for
// infinities and NaN.

fn clip(x: f32, low: f32, high: f32) -> f32 {
    return select(min(max(x, low), high), x, is_nan(x));
}

fn relu_of(x: f32) -> f32 {
    return select(max(x, 0.0), x, is_nan(x));
}

fn sign_of(x: f32) -> f32 {
    return select(sign(x), x, is_nan(x));
}

fn with_sign(size: f32, signed: f32) -> f32 {
    return from_bits(bitcast<u32>(size) | (bitcast<u32>(signed) & SIGN_BIT));
}

// A GPU multiplies by a rounded reciprocal. One correction keeps 6 / 3 from being floored to 1.
fn quotient(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0x1p-32, abs(b) > 0x1p96);
    let rough = (a * scale) / (b * scale);
    let better = rough + fma(-rough, b, a) / b;
    // That needs a fused `fma`, which WGSL does not promise. Small whole numbers multiply exactly.
    let whole = round(rough);
    let is_whole = whole * b == a && b == round(b) && abs(a) < 0x1p24;
    return select(rough, select(better, whole, is_whole), is_finite(better) && rough != 0.0);
}

fn sqrt_of(x: f32) -> f32 {
    let rough = sqrt(x);
    let better = rough + fma(-rough, rough, x) / (2.0 * rough);
    return select(select(rough, better, is_finite(better)), nan(), x < 0.0);
}

// 2 atanh(s), which is log((1 + s) / (1 - s)), for s below 1/7.
fn log_series(s: f32) -> f32 {
    let q = s * s;
    return s * (2.0 + q * (2.0 / 3.0 + q * (2.0 / 5.0 + q * (2.0 / 7.0 + q * (2.0 / 9.0)))));
}

fn log_of(x: f32) -> f32 {
    let usual = select(log(x), log_series((x - 1.0) / (x + 1.0)), abs(x - 1.0) < 0.25);
    let bounded = select(select(usual, x, !is_finite(x)), -infinity(), x == 0.0);
    return select(bounded, nan(), x < 0.0);
}

fn log1p_of(x: f32) -> f32 {
    return select(log_of(1.0 + x), log_series(x / (2.0 + x)), abs(x) < 0.25);
}

fn expm1_of(x: f32) -> f32 {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0)));
    return select(exp(x) - 1.0, x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail))), abs(x) < 0.3);
}

fn tanh_of(x: f32) -> f32 {
    let grown = expm1_of(2.0 * min(abs(x), 20.0));
    return select(with_sign(min(grown / (grown + 2.0), 1.0), x), x, is_nan(x));
}

fn sigmoid_of(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(-x));
}

fn silu_of(x: f32) -> f32 {
    return x * sigmoid_of(x);
}

fn softplus_of(x: f32) -> f32 {
    return relu_of(x) + log1p_of(exp(-abs(x)));
}

fn hard_swish_of(x: f32) -> f32 {
    return x * clip(x * (1.0 / 6.0) + 0.5, 0.0, 1.0);
}

// For z from 0 on, by the Chebyshev fit in Numerical Recipes, whose relative error is below 1.2e-7.
fn erfc_of_size(z: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.5 * z);
    let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    let fit = 1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high)));
    return t * exp(t * fit - 1.26551223 - z * z);
}

fn erf_of(x: f32) -> f32 {
    let q = x * x;
    let series = 1.0 + q * (-1.0 / 3.0 + q * (0.1 + q * (-1.0 / 42.0 + q * (1.0 / 216.0 - q * (1.0 / 1320.0)))));
    return select(with_sign(1.0 - erfc_of_size(abs(x)), x), 1.1283791671 * x * series, q < 0.25);
}

fn gelu_of(x: f32) -> f32 {
    let tail = 0.5 * erfc_of_size(abs(x) * 0.7071067812);
    return x * select(1.0 - tail, tail, x < 0.0);
}

fn gelu_tanh_of(x: f32) -> f32 {
    return x * sigmoid_of(1.5957691216 * (x + 0.044715 * x * x * x));
}

// The upper word of a product.
fn carried(a: u32, b: u32) -> u32 {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let crossed = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (crossed >> 16u);
}

// The part of a turn that an angle from 0.5 on leaves over, in units of 2^-32. It is exact for any
// size, since it takes just those bits of 1 / 2 pi that do not make whole turns.
fn phase(size: f32) -> u32 {
    var bits = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    let mantissa = (bitcast<u32>(size) & 0x7fffffu) | 0x800000u;
    let first = clamp(bitcast<u32>(size) >> 23u, 118u, 254u) - 118u;
    let word = first / 32u;
    let shift = first % 32u;
    let upper = (bits[word] << shift) | ((bits[word + 1u] >> 1u) >> (31u - shift));
    let lower = (bits[word + 1u] << shift) | ((bits[word + 2u] >> 1u) >> (31u - shift));
    return mantissa * upper + carried(mantissa, lower);
}

// For up to a quarter turn either way.
fn sine_series(x: f32) -> f32 {
    let q = x * x;
    let tail = -1.0 / 5040.0 + q * (1.0 / 362880.0 + q * (-1.0 / 39916800.0 + q * (1.0 / 6227020800.0)));
    return x * (1.0 + q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * tail)));
}

fn sine_of_phase(phase: u32) -> f32 {
    let is_far = ((phase + 0x40000000u) & SIGN_BIT) != 0u;
    return sine_series(f32(i32(select(phase, SIGN_BIT - phase, is_far))) * (6.283185307 * 0x1p-32));
}

fn sin_of(x: f32) -> f32 {
    let far = sine_of_phase(phase(abs(x)));
    return select(nan(), select(select(far, -far, x < 0.0), sine_series(x), abs(x) < 0.5), is_finite(x));
}

fn cos_of(x: f32) -> f32 {
    let half = sine_series(0.5 * x);
    let far = sine_of_phase(phase(abs(x)) + 0x40000000u);
    return select(nan(), select(far, 1.0 - 2.0 * half * half, abs(x) < 0.5), is_finite(x));
}

fn power(x: f32, y: f32) -> f32 {
    if is_nan(x) || is_nan(y) {
        let is_one = bitcast<u32>(x) == 0x3f800000u || (bitcast<u32>(y) << 1u) == 0u;
        return select(nan(), 1.0, is_one);
    }
    let is_whole = y == floor(y);
    var size = 1.0;
    if is_whole && abs(y) < 32.0 {
        // By squaring, so that small whole powers of whole numbers are exact.
        var square = select(abs(x), quotient(1.0, abs(x)), y < 0.0);
        for (var left = u32(abs(y)); left > 0u; left >>= 1u) {
            size = select(size, size * square, (left & 1u) == 1u);
            square *= square;
        }
    } else if abs(x) != 1.0 {
        size = exp(y * log_of(abs(x)));
    }
    let is_odd = is_whole && abs(y) < 0x1p24 && (u32(abs(y)) & 1u) == 1u;
    return select(select(size, with_sign(size, x), is_odd), nan(), x < 0.0 && is_finite(x) && !is_whole);
}

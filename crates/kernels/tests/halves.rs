//! The conversions of `f16`, for every value.

use bayplan_kernels::cast::{from_half, to_half};

const INFINITY: u16 = 0x7c00;
const SIGN: u16 = 0x8000;

/// By the definition. Infinity's bits give 65536, which is where rounding puts it.
fn value(bits: u16) -> f32 {
    let (exponent, fraction) = (bits >> 10, f32::from(bits & 0x3ff));
    let steps = if exponent == 0 { fraction } else { 1024.0 + fraction };
    steps * (1_u32 << exponent.max(1)) as f32 / (1 << 25) as f32
}

#[test]
fn finite_values_round_to_the_nearest_with_ties_to_even() {
    for bits in 0..INFINITY {
        let (exact, tie) = (value(bits), value(bits).midpoint(value(bits + 1)));
        assert_eq!([bits, bits | SIGN].map(from_half), [exact, -exact]);
        let floats = [exact, tie.next_down(), tie, tie.next_up()];
        let expected = [bits, bits, bits.next_multiple_of(2), bits + 1];
        assert_eq!(floats.map(to_half), expected);
        assert_eq!(floats.map(|x| to_half(-x)), expected.map(|bits| bits | SIGN));
    }
}

#[test]
fn infinities_and_nan_stay_what_they_are() {
    assert_eq!([INFINITY, INFINITY | SIGN].map(from_half), [f32::INFINITY, f32::NEG_INFINITY]);
    assert_eq!([1e5, f32::MAX, f32::INFINITY].map(to_half), [INFINITY; 3]);
    assert!((INFINITY + 1..SIGN).all(|bits| from_half(to_half(from_half(bits))).is_nan()));
}

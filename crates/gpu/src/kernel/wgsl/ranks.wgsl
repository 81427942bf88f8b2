// A candidate of a search is its rank and its index. Ranks are in the order of their floats, with
// NaN highest and both zeros equal.

const NO_CANDIDATE = vec2u(0xffffffffu);

fn rank_of(x: f32) -> u32 {
    let bits = select(bitcast<u32>(x), 0u, (bitcast<u32>(x) << 1u) == 0u);
    return select(select(bits | SIGN_BIT, ~bits, bits >= SIGN_BIT), 0xfffffffeu, is_nan(x));
}

// The rank with which the wanted element is the least.
fn wanted_rank(x: f32) -> u32 {
    return select(rank_of(x), ~rank_of(x), WANTS_GREATEST);
}

fn precedes(a: vec2u, b: vec2u) -> bool {
    return a.x < b.x || (a.x == b.x && a.y < b.y);
}

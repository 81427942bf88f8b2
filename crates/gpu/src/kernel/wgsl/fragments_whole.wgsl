// Fragments on an adapter whose matrices are 16x16.

alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;

fn load_left(at: u32, pitch: u32) -> Left {
    return coopLoadT<Left>(&halves[at], pitch);
}

fn load_right(at: u32, pitch: u32) -> Right {
    return coopLoadT<Right>(&halves[at], pitch);
}

fn load_right_by_columns(at: u32, pitch: u32) -> Right {
    return coopLoad<Right>(&halves[at], pitch);
}

fn multiply_add(left: Left, right: Right, sums: Sums) -> Sums {
    return coopMultiplyAdd(left, right, sums);
}

fn store_sums(sums: Sums, at: u32, pitch: u32) {
    // naga 31 panics if an operand of a store is computed within the call.
    let first = &floats[at];
    coopStoreT(sums, first, pitch);
}

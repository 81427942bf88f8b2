// Fragments on an adapter whose matrices are 8x8. Each is four of those, in row-major order.

alias LeftQuarter = coop_mat8x8<f16, A>;
alias RightQuarter = coop_mat8x8<f16, B>;
alias Left = array<LeftQuarter, 4>;
alias Right = array<RightQuarter, 4>;
alias Sums = array<coop_mat8x8<f32, C>, 4>;

fn load_left(at: u32, pitch: u32) -> Left {
    var left: Left;
    for (var i = 0u; i < QUARTERS; i++) {
        left[i] = coopLoadT<LeftQuarter>(&halves[at + (i / 2u * pitch + i % 2u) * 8u], pitch);
    }
    return left;
}

fn load_right(at: u32, pitch: u32) -> Right {
    var right: Right;
    for (var i = 0u; i < QUARTERS; i++) {
        right[i] = coopLoadT<RightQuarter>(&halves[at + (i / 2u * pitch + i % 2u) * 8u], pitch);
    }
    return right;
}

fn load_right_by_columns(at: u32, pitch: u32) -> Right {
    var right: Right;
    for (var i = 0u; i < QUARTERS; i++) {
        right[i] = coopLoad<RightQuarter>(&halves[at + (i % 2u * pitch + i / 2u) * 8u], pitch);
    }
    return right;
}

fn multiply_add(left: Left, right: Right, sums: Sums) -> Sums {
    var next = sums;
    for (var step = 0u; step < PAIR; step++) {
        for (var i = 0u; i < QUARTERS; i++) {
            next[i] = coopMultiplyAdd(left[i / 2u * 2u + step], right[step * 2u + i % 2u], next[i]);
        }
    }
    return next;
}

fn store_sums(sums: Sums, at: u32, pitch: u32) {
    for (var i = 0u; i < QUARTERS; i++) {
        // naga 31 panics if an operand of a store is computed within the call.
        let quarter = sums[i];
        let first = &floats[at + (i / 2u * pitch + i % 2u) * 8u];
        coopStoreT(quarter, first, pitch);
    }
}

// Gives every thread the greatest or the sum of all their values, with subgroups.

struct Subgroup {
    own: u32,
    count: u32,
    lane: u32,
}

var<private> subgroup: Subgroup;
var<workgroup> shares: array<f32, THREADS>;

fn across_group(value: f32, thread: u32, is_max: bool) -> f32 {
    let share = select(subgroupAdd(value), subgroupMax(value), is_max);
    if subgroup.lane == 0u {
        shares[subgroup.own] = share;
    }
    workgroupBarrier();
    var all = shares[0];
    for (var other = 1u; other < subgroup.count; other++) {
        all = select(all + shares[other], max(all, shares[other]), is_max);
    }
    workgroupBarrier();
    return all;
}

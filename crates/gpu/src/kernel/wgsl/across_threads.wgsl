// Gives every thread the greatest or the sum of all their values, without subgroups.

var<workgroup> shares: array<f32, THREADS>;

fn across_group(value: f32, thread: u32, is_max: bool) -> f32 {
    shares[thread] = value;
    workgroupBarrier();
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        if thread < half {
            let other = shares[thread + half];
            shares[thread] = select(shares[thread] + other, max(shares[thread], other), is_max);
        }
        workgroupBarrier();
    }
    let all = shares[0];
    workgroupBarrier();
    return all;
}

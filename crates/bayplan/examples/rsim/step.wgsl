// The light on one patch: the mean of all it has had, times the mean of its couplings.
fn kernel(at: u32) {
    var light = 0.0;
    for (var time = 0u; time < params.step; time++) {
        light += earlier(time, at);
    }
    let size = coupling_shape()[1];
    var couplings = 0.0;
    for (var other = 0u; other < size; other++) {
        couplings += coupling(at, other);
    }
    set_next(params.step, at, light / f32(params.step) * (couplings / f32(size)));
}

// The index of the greatest or least element of each line. `lanes` threads share a line.

struct Given {
    lines: u32,
    len: u32,
    inner: u32,
    lanes: u32,
}

var<workgroup> bests: array<vec2u, THREADS>;

fn work(group: u32, thread: u32) {
    let number = (group * THREADS + thread) / given.lanes;
    let line = min(number, given.lines - 1u);
    let lane = thread % given.lanes;
    let start = line / given.inner * given.len * given.inner + line % given.inner;
    var best = NO_CANDIDATE;
    for (var index = lane; index < given.len; index += given.lanes) {
        let value = x(start + index * given.inner);
        // Nothing compares with a NaN, so one wins only by being the first element.
        let rank = select(wanted_rank(value), select(NO_CANDIDATE.x, 0u, index == 0u), is_nan(value));
        let own = vec2u(rank, select(index, ~index, WANTS_LAST));
        best = select(best, own, precedes(own, best));
    }
    bests[thread] = best;
    for (var half = given.lanes / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half {
            best = select(best, bests[thread + half], precedes(bests[thread + half], best));
            bests[thread] = best;
        }
    }
    if lane == 0u && number < given.lines {
        set_result_word(line * 2u, select(best.y, ~best.y, WANTS_LAST));
        set_result_word(line * 2u + 1u, 0u);
    }
}

// One pass of a partial sort. A workgroup sorts one block of a line's candidates with a bitonic
// network, and keeps the first. The passes go on until a line is one block.

struct Given {
    candidates: u32,
    // A power of two.
    block_len: u32,
    blocks: u32,
    kept: u32,
    is_first: u32,
    // The candidates in scratch at which this pass reads and writes.
    read_start: u32,
    write_start: u32,
}

var<workgroup> block: array<vec2u, MAX_BLOCK_LEN>;

fn candidate(line: u32, number: u32) -> vec2u {
    let at = line * given.candidates + number;
    if number >= given.candidates {
        return NO_CANDIDATE;
    }
    if given.is_first != 0u {
        return vec2u(wanted_rank(x(at)), number);
    }
    return vec2u(scratch_word((given.read_start + at) * 2u), scratch_word((given.read_start + at) * 2u + 1u));
}

fn work(group: u32, thread: u32) {
    for (var at = thread; at < given.block_len; at += THREADS) {
        block[at] = candidate(group / given.blocks, group % given.blocks * given.block_len + at);
    }
    for (var run = 2u; run <= given.block_len; run *= 2u) {
        for (var distance = run / 2u; distance > 0u; distance /= 2u) {
            workgroupBarrier();
            for (var pair = thread; pair < given.block_len / 2u; pair += THREADS) {
                let low = pair * 2u - (pair & (distance - 1u));
                let a = block[low];
                let b = block[low + distance];
                if precedes(b, a) == ((low & run) == 0u) {
                    block[low] = b;
                    block[low + distance] = a;
                }
            }
        }
    }
    workgroupBarrier();
    for (var at = thread; at < given.kept; at += THREADS) {
        let place = group * given.kept + at;
        if given.blocks == 1u {
            set_result_word(place * 2u, block[at].y);
            set_result_word(place * 2u + 1u, 0u);
        } else {
            set_scratch_word((given.write_start + place) * 2u, block[at].x);
            set_scratch_word((given.write_start + place) * 2u + 1u, block[at].y);
        }
    }
}

// One pass of a reduction. For each of `results`, a thread combines every `parts`th of `terms`.

struct Given {
    results: u32,
    terms: u32,
    parts: u32,
    first_term: Walk,
    next_term: Walk,
    is_first: u32,
    // So many results have neighbouring terms. Neighbouring threads take those, and then their next parts.
    inner: u32,
    // Where in scratch the parts go, unless there is only one.
    start: u32,
    divisor: u32,
}

fn work(group: u32, thread: u32) {
    let number = group * THREADS + thread;
    if number >= given.results * given.parts {
        return;
    }
    let own = number / given.inner / given.parts * given.inner + number % given.inner;
    let part = number / given.inner % given.parts;
    let first = walk_first_term(own);
    var total = identity();
    for (var term = part; term < given.terms; term += given.parts) {
        let at = first + walk_next_term(term);
        if given.is_first != 0u {
            total = combine(total, x(at));
        } else {
            total = combine(total, scratch(at));
        }
    }
    if given.parts > 1u {
        set_scratch(given.start + part * given.results + own, total);
    } else if given.divisor == 1u {
        set_result(own, total);
    } else {
        set_result(own, select(quotient(total, f32(given.divisor)), nan(), given.divisor == 0u));
    }
}

// Sets each of `count` 16-bit floats to `element(position)`. A thread takes the two of one word.

struct Given {
    count: u32,
}

fn work(group: u32, thread: u32) {
    let word = group * THREADS + thread;
    if word * 2u < given.count {
        let second = min(word * 2u + 1u, given.count - 1u);
        set_result_word(word, narrowed(element(word * 2u)) | (narrowed(element(second)) << 16u));
    }
}

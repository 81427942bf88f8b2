// Writes new rows into a cache in place, a word for each thread. With starts, it also saves the rows
// that it replaces in the undo log, and clears the new slots that an entry does not fill.

struct Given {
    // The slots before and after the run.
    past: u32,
    len: u32,
    // The rows at which the parts of the log begin.
    replaced_row: u32,
    header_row: u32,
    count: u32,
    tokens: u32,
    // The words of a row, and of one batch entry in it.
    row_words: u32,
    entry_words: u32,
}

fn work(group: u32, thread: u32) {
    let number = group * THREADS + thread;
    if number >= given.count {
        return;
    }
    let row = number / given.row_words;
    let word = number % given.row_words;
    let entry = word / given.entry_words;
    let start = start_of(entry);
    if row >= given.tokens {
        let slot = given.past + row - given.tokens;
        if (slot + given.len - start) % given.len >= given.tokens {
            set_result_word(slot * given.row_words + word, 0u);
        }
        return;
    }
    let slot = (start + row) % given.len;
    let at = slot * given.row_words + word;
    if HAS_LOG && slot < given.past && row < given.past {
        set_result_word(given.replaced_row * given.row_words + number, result_word(at));
    }
    set_result_word(at, new_word(number));
    if HAS_LOG && row == 0u && word % given.entry_words == 0u {
        for (var i = 0u; i < HEADER_WORDS; i++) {
            set_result_word(given.header_row * given.row_words + entry * HEADER_WORDS + i, select(0u, start + 1u, i == 0u));
        }
    }
}

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bayplan_queue::*;

/// Independent of the environment.
pub fn options(growth: Growth, lookahead: Lookahead) -> Options {
    Options::new().growth(growth).lookahead(lookahead).lookahead_max(16_384).on_warning(|_| ())
}

pub fn defaults() -> Options {
    options(Growth::default(), Lookahead::default())
}

/// Celerity's behaviour.
pub fn exact(lookahead: Lookahead) -> Options {
    options(Growth::Exact, lookahead)
}

pub fn recorded(options: Options, nodes: usize) -> Queue {
    Queue::new(&options.record(true).dry_run(nodes)).unwrap()
}

pub fn count(queue: &Queue, kind: InstructionKind) -> usize {
    queue.record().unwrap().instructions().of_kind(kind).count()
}

/// Submits a kernel of one index that does nothing.
pub fn touch(queue: &mut Queue, accesses: impl Accesses<1>) {
    queue.kernel("touch", [1]).run(accesses, |_, _| ()).unwrap();
}

pub fn with_warnings(options: Options) -> (Options, impl Fn() -> Vec<String>) {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let sink = warnings.clone();
    let options = options.on_warning(move |text| sink.lock().unwrap().push(text.to_owned()));
    (options, move || warnings.lock().unwrap().clone())
}

/// Waits for something that must come about by itself. The limit only turns a hang into a failure.
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
}

/// Appends a row of 4 KiB in each step, and then sums the first column of all rows so far. Row `t`
/// holds `t`. With `is_fenced`, returns each step's sum.
pub fn decode(queue: &mut Queue, steps: usize, is_fenced: bool) -> Result<Vec<Fence<Vec<u32>>>> {
    let cache = queue.buffer::<u32, 2>("cache", [steps, 1024])?;
    let sum = queue.buffer::<u32, 1>("sum", [1])?;
    let mut fences = Vec::new();
    for step in 0..steps {
        let row = cache.discard_write(Mapper::fixed([step..step + 1, 0..1024]));
        queue.kernel("append", [1]).run(row, move |_, mut row| row.fill(step as u32))?;
        let rows = cache.read(Mapper::fixed([0..step + 1, 0..1024]));
        let accesses = (rows, sum.discard_write(Mapper::all()));
        queue.kernel("attend", [1]).run(accesses, move |_, (rows, mut sum)| {
            sum[[0]] = (0..=step).map(|row| rows[[row, 0]]).sum();
        })?;
        if is_fenced {
            fences.push(queue.fence(&sum)?);
        }
    }
    Ok(fences)
}

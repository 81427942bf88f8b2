//! Growth within a budget and within an adapter's limits.

use super::*;

/// A row has 4 KiB.
const WIDTH: usize = 1024;

/// Appends a row to each buffer in turn, and waits, so that lookahead cannot see the end. Each task
/// also declares the rows so far, so they must be in one allocation.
fn append_rows(options: &Options, buffers: usize, rows: usize) -> Result<Counters> {
    let mut queue = Queue::new(options)?;
    let caches =
        (0..buffers).map(|at| queue.buffer::<u32, 2>(format!("cache {at}"), [9999, WIDTH]));
    let caches = caches.collect::<Result<Vec<_>>>()?;
    let source = "fn kernel(y: u32, x: u32) {
        if y == 0 { set_next(y, x, x); } else { set_next(y, x, earlier(y - 1, x) + 1024); }
    }";
    for row in 0..rows {
        for cache in &caches {
            let earlier = Mapper::custom(move |chunk: Chunk<2>| [0..row, chunk.range(1)]);
            let accesses = (cache.read(earlier), cache.discard_write(Mapper::one_to_one()));
            let task = queue.kernel("append", [row..row + 1, 0..WIDTH]).split_2d();
            task.run_wgsl(accesses, Wgsl::new(source, ["earlier", "next"]))?;
        }
        queue.wait()?;
    }
    for cache in &caches {
        assert_counts_up(&queue.fence_part(cache, [0..rows, 0..WIDTH])?.wait()?, rows * WIDTH);
    }
    Ok(queue.counters())
}

#[test]
#[ignore = "needs a GPU adapter"]
fn buffers_grow_to_most_of_the_budget_in_few_resizes() {
    let budget = 200 * WIDTH * 4;
    for (devices, buffers, rows) in [(1, 1, 120), (1, 1, 188), (2, 1, 120), (2, 2, 60)] {
        let counters = append_rows(&on_gpus(devices).memory_budget(budget), buffers, rows).unwrap();
        assert!(counters.peak_bytes <= budget as u64);
        let most = if rows == 188 { 30 } else { 10 * devices * buffers };
        assert!(counters.resizes <= most as u64, "{counters:?}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn growing_past_the_budget_is_an_error() {
    // The rows would just fit, but for the staging.
    let outcome = append_rows(&on_gpus(1).memory_budget(10 * WIDTH * 4), 1, 10);
    let words = ["`append`", "`cache 0`", "memory budget", "for data on its way"];
    assert_fails(outcome, ErrorKind::Resources, &words);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn slack_keeps_to_the_buffer_limit() {
    let options = defaults().gpus([small_gpu(1 << 20, 50 * WIDTH * 4)]);
    assert!(append_rows(&options, 1, 50).unwrap().resizes <= 10);
    let words = ["`cache 0` on device 0", "buffer limit"];
    assert_fails(append_rows(&options, 1, 52), ErrorKind::Resources, &words);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_chunk_past_the_binding_limit_is_cut_if_its_mappers_allow() {
    let mut queue = Queue::new(&defaults().gpus([small_gpu(8 << 10, 1 << 20)])).unwrap();
    let grid = queue.buffer::<u32, 2>("grid", [300, 301]).unwrap();
    // The second task resizes, and so copies many short rows that span several bindings.
    for columns in [0..200, 199..301] {
        number(&mut queue, &grid, [0..300, columns]).unwrap();
        queue.wait().unwrap();
    }
    assert_counts_up(&values(&mut queue, &grid), 300 * 301);

    let kernel = Wgsl::new("fn kernel(at: u32) { _ = whole(at, at); }", ["whole"]);
    queue.kernel("diagonal", [300]).run_wgsl(grid.read(Mapper::all()), kernel).unwrap();
    let words = ["`diagonal`", "`whole`", "binding limit", "8192 bytes", "help:"];
    assert_fails(queue.wait(), ErrorKind::Resources, &words);
}

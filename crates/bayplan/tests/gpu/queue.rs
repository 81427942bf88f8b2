//! GPUs as devices of the queue.

mod doubles;
mod failures;
mod growth;
mod halos;
mod kernels;
mod random_programs;
mod reductions;
mod refusals;
mod simulations;

use std::sync::LazyLock;

use bayplan::gpu::Gpu;
use bayplan::queue::*;

/// Independent of the environment.
fn defaults() -> Options {
    let options = Options::new().growth(Growth::default()).lookahead(Lookahead::default());
    options.lookahead_max(16_384).on_warning(|_| ())
}

/// Up to three devices. Tests share them, and so compile each kernel once.
fn on_gpus(devices: usize) -> Options {
    static OPTIONS: LazyLock<[Options; 3]> = LazyLock::new(|| {
        let gpus = [(); 3].map(|()| Gpu::new().unwrap());
        [1, 2, 3].map(|count| defaults().gpus(&gpus[..count]))
    });
    OPTIONS[devices - 1].clone()
}

/// A device of its own, which claims lower limits than it has.
fn small_gpu(binding_bytes: usize, buffer_bytes: usize) -> bayplan_gpu::Gpu {
    let mut adapter = bayplan_gpu::Adapter::best().unwrap().clone();
    adapter.abilities.binding_bytes = binding_bytes;
    adapter.abilities.buffer_bytes = buffer_bytes;
    bayplan_gpu::Gpu::open(&adapter).unwrap()
}

/// Sets each element of `part` to its position in the whole buffer.
fn number(queue: &mut Queue, grid: &Buffer<u32, 2>, part: impl TaskRange<2>) -> Result<()> {
    let source = "fn kernel(y: u32, x: u32) { set_grid(y, x, y * grid_shape()[1] + x); }";
    let access = grid.discard_write(Mapper::one_to_one());
    queue.kernel("number", part).run_wgsl(access, Wgsl::new(source, ["grid"]))
}

fn values<T: Data, const N: usize>(queue: &mut Queue, buffer: &Buffer<T, N>) -> Vec<T> {
    queue.fence(buffer).unwrap().wait().unwrap()
}

#[track_caller]
fn assert_counts_up(values: &[u32], len: usize) {
    assert_eq!(values.len(), len);
    assert_eq!((0..).zip(values).find(|(expected, found)| expected != *found), None);
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is not in: {error}");
    }
}

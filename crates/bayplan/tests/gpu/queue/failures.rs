//! What goes wrong after a task has been submitted.

use std::sync::mpsc::{Sender, channel};

use super::*;

/// Index 3 also reads column `read` of row 3, and writes column `write` of it.
fn stray(queue: &mut Queue, grid: &Buffer<u32, 2>, read: u32, write: u32) {
    let source = "fn kernel(y: u32) {
        if y == 3 { set_sides(y, params.written, sides(y, params.seen)); }
    }";
    let sides =
        Mapper::custom_boxes(|chunk: Chunk<1>| [[chunk.range(0), 0..2], [chunk.range(0), 5..6]]);
    let kernel = Wgsl::new(source, ["sides"]).parameter("seen", read).parameter("written", write);
    queue.kernel("stray", [6]).run_wgsl(grid.read_write(sides), kernel).unwrap();
}

/// Copies what lies between those two boxes in row 3, but not before the sender is dropped.
fn copy_gap_later(queue: &mut Queue, grid: &Buffer<u32, 2>) -> (Fence<Vec<u32>>, Sender<()>) {
    let (copy, (sender, gate)) = (queue.buffer::<u32, 1>("copy", [3]).unwrap(), channel());
    let hold = queue.once("hold", copy.discard_write(Mapper::all()), move |mut copy| {
        copy.fill(0);
        gate.iter().for_each(drop);
        Ok(())
    });
    hold.unwrap();
    let accesses = (grid.read(Mapper::fixed([3..4, 2..5])), copy.write(Mapper::one_to_one()));
    let kernel = Wgsl::new("fn kernel(x: u32) { set_copy(x, gap(3, x + 2)); }", ["gap", "copy"]);
    queue.kernel("copy", [3]).run_wgsl(accesses, kernel).unwrap();
    (queue.fence(&copy).unwrap(), sender)
}

#[test]
#[ignore = "needs a GPU adapter"]
fn an_access_outside_the_region_fails_its_task_and_no_earlier_one() {
    for (read, write) in [(3, 0), (0, 3), (6, 5), (5, u32::MAX)] {
        // A horizon would make the later tasks wait for the one that is held.
        let mut queue = Queue::new(&on_gpus(1).horizon_step(100)).unwrap();
        let grid = queue.buffer::<u32, 2>("grid", [6, 6]).unwrap();
        number(&mut queue, &grid, [6, 6]).unwrap();
        let (gap, gate) = copy_gap_later(&mut queue, &grid);
        stray(&mut queue, &grid, 1, 5);
        stray(&mut queue, &grid, read, write);
        let words = ["`stray`", "index [3]", "`grid`", "[0..6, 0..2]"];
        let side = queue.fence_part(&grid, [0..6, 0..2]).unwrap();
        assert_fails(side.wait(), ErrorKind::OutsideRegion, &words);
        drop(gate);
        assert_fails(queue.wait(), ErrorKind::OutsideRegion, &words);
        assert_eq!(gap.wait().unwrap(), [20, 21, 22]);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_wait_finds_the_index_that_went_astray() {
    let source = "fn kernel(at: u32) { if at == params.at { _ = nothing(0); } }";
    // In a large chunk, an invocation takes several indices, and fewer at the end.
    for (len, at) in [(10, 7_u32), (1_100_000, 777), (1_100_000, 1_099_999)] {
        let mut queue = Queue::new(&on_gpus(1)).unwrap();
        let line = queue.buffer::<f32, 1>("line", [5]).unwrap();
        let kernel = Wgsl::new(source, ["nothing"]).parameter("at", at);
        queue.kernel("peek", [len]).run_wgsl(line.read(Mapper::fixed(0..0)), kernel).unwrap();
        assert_fails(queue.wait(), ErrorKind::OutsideRegion, &[&format!("index [{at}]"), "`line`"]);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_long_loop_is_right_or_an_error() {
    let source = "fn kernel(at: u32) {
        var state = at;
        for (var turn = 0u; turn < params.turns; turn++) { state = state * 1664525 + turn; }
        set_states(at, state);
    }";
    let most = bayplan_gpu::Adapter::best().unwrap().abilities.iterations;
    for turns in [65_000_u32, 70_000] {
        let mut queue = Queue::new(&on_gpus(1)).unwrap();
        let states = queue.buffer::<u32, 1>("states", [40]).unwrap();
        let kernel = Wgsl::new(source, ["states"]).parameter("turns", turns);
        let access = states.discard_write(Mapper::one_to_one());
        queue.kernel("churn", [40]).run_wgsl(access, kernel).unwrap();
        let next = |state: u32, turn| state.wrapping_mul(1_664_525).wrapping_add(turn);
        match queue.fence(&states).unwrap().wait() {
            Ok(found) => assert!(found.into_iter().eq((0..40).map(|at| (0..turns).fold(at, next)))),
            failure => {
                assert!(turns as usize > most);
                assert_fails(failure, ErrorKind::Device, &["`churn`", "65,535"]);
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_lost_device_fails_the_queue() {
    type Work = fn(&mut Queue, &Buffer<u32, 2>) -> Result<()>;
    let launch: Work = |queue, grid| number(queue, grid, [4, 4]).and_then(|()| queue.wait());
    let download: Work = |queue, grid| queue.fence(grid)?.wait().map(drop);
    let allocate: Work = |queue, grid| number(queue, grid, [8, 8]).and_then(|()| queue.wait());
    let gpu = small_gpu(1 << 20, 1 << 20);
    let options = defaults().gpus([&gpu]);
    let queues = [(launch, 4), (download, 4), (allocate, 8)].map(|(work, side)| {
        let mut queue = Queue::new(&options).unwrap();
        let grid = queue.buffer("grid", [side, side]).unwrap();
        launch(&mut queue, &grid).unwrap();
        (work, queue, grid)
    });
    gpu.lose();
    for (work, mut queue, grid) in queues {
        let outcome = work(&mut queue, &grid);
        let kind = outcome.clone().map_err(|error| bayplan::Error::from(error).kind());
        assert_fails(outcome, ErrorKind::Device, &["was lost", "help:"]);
        assert_eq!(kind, Err(bayplan::ErrorKind::Device));
    }
    assert_fails(Queue::new(&options), ErrorKind::Device, &["was lost"]);
}

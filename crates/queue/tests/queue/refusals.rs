//! What is refused when it is submitted.

use bayplan_queue::ErrorKind::{Argument, OverlappingWrites, UninitializedRead};
use bayplan_queue::*;

use crate::support::*;

fn queue_with_grid(options: Options) -> (Queue, Buffer<f32, 2>) {
    let mut queue = Queue::new(&options).unwrap();
    let grid = queue.buffer("grid", [8, 4]).unwrap();
    (queue, grid)
}

#[test]
fn overlapping_writes_name_the_elements() {
    let words = ["`blur`", "[3..5, 0..4] of buffer `grid`"];
    for (options, oversubscription) in
        [(defaults().devices(2), 1), (defaults().dry_run(2), 1), (defaults(), 2)]
    {
        let (mut queue, grid) = queue_with_grid(options);
        let task = queue.kernel("blur", [8, 4]).oversubscribe(oversubscription);
        assert_fails(
            task.run(grid.discard_write(Mapper::neighborhood([1, 0])), |_, _| ()),
            OverlappingWrites,
            &words,
        );
    }
    let (mut queue, grid) = queue_with_grid(defaults());
    let twice = (
        grid.discard_write(Mapper::fixed([0..5, 0..4])),
        grid.discard_write(Mapper::fixed([3..8, 0..4])),
    );
    assert_fails(queue.once("blur", twice, |_| Ok(())), OverlappingWrites, &words);
}

#[test]
fn an_uninitialised_read_names_the_elements_and_changes_nothing() {
    let (mut queue, grid) = queue_with_grid(defaults());
    queue
        .kernel("top", [6, 4])
        .run(grid.discard_write(Mapper::one_to_one()), |_, mut it| it.fill(1.0))
        .unwrap();
    let words = ["`update`", "[6..8, 0..4] of buffer `grid`", "discard_write"];
    for _ in 0..2 {
        let outcome = queue
            .kernel("update", [8, 4])
            .run(grid.write(Mapper::one_to_one()), |_, mut it| it.fill(2.0));
        assert_fails(outcome, UninitializedRead, &words);
    }
    assert_eq!(queue.fence_part(&grid, [0..6, 0..4]).unwrap().wait().unwrap(), [1.0; 24]);
}

#[test]
fn hints_that_make_no_sense() {
    let (mut queue, _) = queue_with_grid(defaults());
    let run = |task: RangeTask<'_, 2>| task.run((), |_, ()| ());
    assert_fails(run(queue.kernel("k", [8, 4]).split_1d().split_2d()), Argument, &["`k`", "both"]);
    assert_fails(
        run(queue.kernel("k", [8, 4]).constrain_split([1, 3])),
        Argument,
        &["axis 1", "of 3"],
    );
    assert_fails(
        run(queue.kernel("k", [8, 4]).constrain_split([0, 1])),
        Argument,
        &["axis 0", "of 0"],
    );
    assert_fails(run(queue.kernel("k", [8, 4]).oversubscribe(0)), Argument, &["oversubscription"]);
    assert_fails(queue.kernel("k", [8]).split_2d().run((), |_, ()| ()), Argument, &["two axes"]);
}

#[test]
fn accesses_that_make_no_sense() {
    let (mut queue, grid) = queue_with_grid(defaults());
    let (sum, log) = (queue.buffer_from("sum", [1], [0.0_f32]).unwrap(), queue.host_object(0));
    assert_fails(
        queue.once("t", grid.discard_reduce(0.0, f32::max), |_| Ok(())),
        Argument,
        &["32 elements"],
    );
    let both = (sum.reduce(0.0, f32::max), sum.read(Mapper::all()));
    assert_fails(queue.once("t", both, |_| Ok(())), Argument, &["`sum`", "another access"]);
    assert_fails(
        queue.kernel("t", [1]).run(log.side_effect(), |_, _| ()),
        Argument,
        &["only host tasks"],
    );
    assert_fails(
        queue.once("t", (log.side_effect(), log.side_effect()), |_| Ok(())),
        Argument,
        &["twice"],
    );
    let outcome = queue.kernel("t", [8, 4]).run(grid.discard_write(Mapper::slice(2)), |_, _| ());
    assert_fails(outcome, Argument, &["axis 2"]);
    assert_fails(queue.fence_part(&grid, [0..9, 0..4]), Argument, &["[0..9, 0..4]", "[8, 4]"]);
    assert_fails(queue.discard(&grid, [0..8, 0..5]), Argument, &["`grid`"]);

    let (mut other, _) = queue_with_grid(defaults());
    assert_fails(other.fence(&sum), Argument, &["`sum`", "another queue"]);
    assert_fails(other.discard(&sum, 0..1), Argument, &["another queue"]);
    assert_fails(other.fence_object(&log), Argument, &["another queue"]);
}

#[test]
fn a_mapper_that_panics() {
    let (mut queue, grid) = queue_with_grid(defaults());
    let mapper = Mapper::custom(|_| -> Bounds<2> { panic!("no idea") });
    assert_fails(
        queue.once("t", grid.read(mapper), |_| Ok(())),
        ErrorKind::Task,
        &["mapper of task `t`", "no idea"],
    );
    queue.wait().unwrap();
}

#[test]
fn a_mapper_whose_devices_need_more_than_their_node() {
    let (mut queue, grid) = queue_with_grid(defaults().devices(2).dry_run(2));
    let first_row =
        Mapper::custom(|chunk: Chunk<1>| [chunk.start()[0]..chunk.start()[0] + 1, 0..4]);
    let outcome = queue.kernel("t", [8]).run(grid.discard_write(first_row), |_, _| ());
    assert_fails(outcome, Argument, &["[0..1, 0..4] of buffer `grid`", "[2..3, 0..4]"]);
}

#[test]
fn buffers_that_cannot_exist() {
    let (mut queue, _) = queue_with_grid(defaults());
    assert_fails(queue.buffer::<f32, 2>("b", [1 << 31, 1 << 31]), Argument, &["`b`", "addressed"]);
    assert_fails(queue.buffer::<f32, 3>("b", [0, usize::MAX, 2]), Argument, &["addressed"]);
    assert_fails(queue.buffer::<(), 1>("b", [1]), Argument, &["no size"]);
    assert_fails(queue.buffer_from("b", [2, 2], [1_u8; 3]), Argument, &["needs 4", "given 3"]);
}

#[test]
fn options_out_of_range() {
    for (options, word) in [
        (defaults().devices(0), "devices is 0"),
        (defaults().devices(65), "1 to 64"),
        (defaults().threads(2000), "threads"),
        (defaults().horizon_step(0), "horizon step"),
        (defaults().horizon_parallelism(65_537), "65536"),
        (defaults().dry_run(257), "nodes"),
    ] {
        assert_fails(Queue::new(&options), Argument, &[word]);
    }
    assert_fails(simulate(0, &defaults(), |_| Ok(())), Argument, &["nodes"]);
    assert_fails(Queue::new(&defaults()).unwrap().record(), Argument, &["Options::record"]);
    let mut dry = recorded(defaults(), 1);
    let buffer = dry.buffer_from("b", [1], [0_u8]).unwrap();
    assert_fails(dry.fence(&buffer).unwrap().wait(), Argument, &["dry run"]);
}

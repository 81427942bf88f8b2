//! The limits on memory.

use bayplan_queue::*;

use crate::support::*;

fn fill(queue: &mut Queue, name: &str, bytes: usize) -> Buffer<u8, 1> {
    let buffer = queue.buffer::<u8, 1>(name, [bytes]).unwrap();
    queue
        .kernel("fill", [1])
        .run(buffer.discard_write(Mapper::all()), |_, mut it| it.fill(1))
        .unwrap();
    buffer
}

#[test]
fn passing_the_budget_is_an_error_that_lists_the_live_buffers() {
    for growth in [Growth::Exact, Growth::Geometric, Growth::InPlace] {
        let mut queue =
            Queue::new(&options(growth, Lookahead::Auto).memory_budget(1 << 20)).unwrap();
        let _kept = [fill(&mut queue, "small", 1 << 17), fill(&mut queue, "large", 1 << 19)];
        drop(fill(&mut queue, "dropped", 1 << 18));
        queue.wait().unwrap();
        fill(&mut queue, "too much", 1 << 19);
        let list = "live buffers:\n  `large`: 512.0 KiB (524288 bytes)\n  `small`: 128.0 KiB (131072 bytes)";
        assert_fails(
            queue.wait(),
            ErrorKind::Resources,
            &["`fill`", "`too much`", "1048576", list],
        );
    }
}

#[test]
fn the_host_has_its_own_budget() {
    let mut queue = Queue::new(&exact(Lookahead::Auto).host_memory_budget(1000)).unwrap();
    let buffer = fill(&mut queue, "data", 2000);
    assert_eq!(queue.fence_part(&buffer, 0..1000).unwrap().wait().unwrap(), [1; 1000]);
    assert_fails(
        queue.fence(&buffer).unwrap().wait(),
        ErrorKind::Resources,
        &["`data` on the host"],
    );
}

#[test]
fn an_allocation_waits_for_a_free_only_near_the_budget() {
    for (budget, must_wait) in [(1999, true), (2000, false)] {
        let mut queue = recorded(exact(Lookahead::None).memory_budget(budget), 1);
        drop(fill(&mut queue, "first", 1000));
        let _second = fill(&mut queue, "second", 1000);
        let record = queue.record().unwrap();
        let last = |kind| record.instructions().of_kind(kind).last().unwrap();
        let (free, allocation) = (last(InstructionKind::Free), last(InstructionKind::Allocate));
        assert_eq!(record.instructions().precedes(free, allocation), must_wait);
    }
}

#[test]
fn doubling_stops_at_the_budget() {
    // Doubling from 32 rows would need 96 at once.
    let budget = 80 * 4096;
    let mut queue =
        Queue::new(&options(Growth::Geometric, Lookahead::Auto).memory_budget(budget)).unwrap();
    let cache = queue.buffer::<u32, 2>("cache", [1000, 1024]).unwrap();
    for rows in 1..=36 {
        touch(&mut queue, cache.discard_write(Mapper::fixed([rows - 1..rows, 0..1024])));
        touch(&mut queue, cache.read(Mapper::fixed([0..rows, 0..1024])));
        queue.wait().unwrap();
    }
    assert_eq!(queue.counters().live_bytes, 36 * 4096);
}

#[test]
fn more_than_the_machine_has_is_an_error() {
    for growth in [Growth::Exact, Growth::InPlace] {
        let mut queue = Queue::new(&options(growth, Lookahead::None)).unwrap();
        let buffer = queue.buffer::<u8, 1>("vast", [1 << 62]).unwrap();
        touch(&mut queue, buffer.discard_write(Mapper::all()));
        assert_fails(
            queue.wait(),
            ErrorKind::Resources,
            &["`vast` on device 0", "could not allocate"],
        );
    }
}

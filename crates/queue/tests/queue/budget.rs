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

const MIB: usize = 1 << 20;

#[test]
fn stale_copies_make_room() {
    for growth in [Growth::Exact, Growth::Geometric, Growth::InPlace] {
        let mut queue = Queue::new(&options(growth, Lookahead::Auto).memory_budget(MIB)).unwrap();
        let old = fill(&mut queue, "old", MIB);
        queue
            .once("overwrite", old.discard_write(Mapper::all()), |mut it| {
                it.fill(2);
                Ok(())
            })
            .unwrap();
        let new = fill(&mut queue, "new", MIB);
        assert_eq!(queue.fence(&old).unwrap().wait().unwrap(), [2; MIB]);
        assert_eq!(queue.fence(&new).unwrap().wait().unwrap(), [1; MIB]);
        assert_eq!(queue.counters().peak_bytes, MIB as u64);
    }
}

#[test]
fn the_copy_that_a_fence_leaves_makes_room() {
    for growth in [Growth::Exact, Growth::InPlace] {
        let mut queue =
            Queue::new(&options(growth, Lookahead::Auto).host_memory_budget(MIB)).unwrap();
        let buffers = ["a", "b", "c"].map(|name| fill(&mut queue, name, MIB));
        for buffer in buffers.iter().chain(&buffers) {
            assert_eq!(queue.fence(buffer).unwrap().wait().unwrap(), [1; MIB]);
        }
    }
}

/// Each buffer is given to the queue or written on the host, so no device has the only copy of any
/// but the one that is being changed.
#[test]
fn eviction_loses_no_value() {
    const LEN: usize = 1 << 14;
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let growth = [Growth::Exact, Growth::Geometric, Growth::InPlace][seed as usize % 3];
        let budget = 7 * LEN * size_of::<u32>();
        let options = options(growth, Lookahead::Auto).devices(2).memory_budget(budget);
        let mut queue = Queue::new(&options).unwrap();
        let mut expected = Vec::from_iter((0..8).map(|at| vec![at; LEN]));
        let buffers =
            expected.iter().map(|it| queue.buffer_from("line", [LEN], it.clone()).unwrap());
        let buffers = Vec::from_iter(buffers);
        for _ in 0..40 {
            let (from, start) = (rng.usize(..8), rng.usize(..LEN));
            let (to, range) = ((from + rng.usize(1..8)) % 8, start..rng.usize(start + 1..=LEN));
            let accesses = (
                buffers[from].read(Mapper::neighborhood([1])),
                buffers[to].read_write(Mapper::one_to_one()),
            );
            let step = |own: u32, before: u32| own.wrapping_mul(3).wrapping_add(before);
            let task = queue.kernel("mix", range.clone());
            task.run(accesses, move |chunk, (from, mut to)| {
                chunk
                    .range(0)
                    .for_each(|at| to[[at]] = step(to[[at]], from[[at.saturating_sub(1)]]));
            })
            .unwrap();
            for at in range {
                expected[to][at] = step(expected[to][at], expected[from][at.saturating_sub(1)]);
            }
            assert!(
                queue.fence(&buffers[to]).unwrap().wait().unwrap() == expected[to],
                "seed {seed}"
            );
        }
        assert!(queue.counters().peak_bytes <= budget as u64);
    }
}

#[test]
fn the_values_given_to_a_buffer_count_until_they_are_outdated() {
    let mut queue = Queue::new(&exact(Lookahead::Auto).host_memory_budget(1500)).unwrap();
    let first = queue.buffer_from("first", [1000], [0_u8; 1000]).unwrap();
    touch(&mut queue, first.read_write(Mapper::all()));
    let second = queue.buffer_from("second", [1000], [0_u8; 1000]).unwrap();
    touch(&mut queue, second.read(Mapper::all()));
    queue.wait().unwrap();
    assert_eq!(queue.counters().host_peak_bytes, 1000);

    let third = queue.buffer_from("third", [1000], [0_u8; 1000]).unwrap();
    touch(&mut queue, third.read(Mapper::all()));
    assert_fails(queue.wait(), ErrorKind::Resources, &["`buffer_from`", "`second`", "`third`"]);
}

//! The allocations and resizes that Celerity's tests assert, or that its scheduler was measured to
//! make. Those of the examples are tested with them.

use bayplan_queue::*;

use crate::support::*;

/// The device allocations and resizes on node 0.
fn counts(options: Options, program: impl Fn(&mut Queue)) -> (u64, u64) {
    let mut queue = Queue::new(&options.dry_run(1)).unwrap();
    program(&mut queue);
    queue.wait().unwrap();
    (queue.counters().allocations, queue.counters().resizes)
}

#[track_caller]
fn check(
    adjust: impl Fn(Options) -> Options,
    program: impl Fn(&mut Queue),
    [none, automatic, infinite]: [(u64, u64); 3],
) {
    assert_eq!(counts(adjust(exact(Lookahead::None)), &program), none);
    assert_eq!(counts(adjust(exact(Lookahead::Auto)), &program), automatic);
    assert_eq!(counts(adjust(exact(Lookahead::Infinite)), &program), infinite);
    assert_eq!(counts(adjust(defaults()), &program).1, 0);
}

fn one_element_each(queue: &mut Queue) -> Buffer<f32, 1> {
    let buffer = queue.buffer::<f32, 1>("elements", [20]).unwrap();
    (0..20).for_each(|at| touch(queue, buffer.discard_write(Mapper::fixed(at..at + 1))));
    buffer
}

#[test]
fn elements_written_one_by_one_share_an_allocation() {
    check(|it| it, |queue| drop(one_element_each(queue)), [(20, 0), (1, 0), (1, 0)]);
}

#[test]
fn frequent_allocation_warns_once_for_a_buffer() {
    for (lookahead, expected) in [(Lookahead::None, 1), (Lookahead::Auto, 0)] {
        let (options, warnings) = with_warnings(exact(lookahead));
        counts(options, |queue| drop(one_element_each(queue)));
        assert_eq!(warnings().len(), expected);
        assert!(warnings().iter().all(|it| it.contains("`elements` has been allocated 10 times")));
    }
}

#[test]
fn a_fence_or_an_epoch_releases_what_is_held() {
    let fence = |queue: &mut Queue, buffer: &Buffer<f32, 1>| drop(queue.fence(buffer).unwrap());
    let epoch = |queue: &mut Queue, _: &Buffer<f32, 1>| queue.wait().unwrap();
    for release in [fence, epoch] {
        let mut queue = recorded(exact(Lookahead::Auto), 1);
        let buffer = one_element_each(&mut queue);
        assert_eq!(count(&queue, InstructionKind::Kernel), 0);
        release(&mut queue, &buffer);
        assert_eq!(count(&queue, InstructionKind::Kernel), 20);
    }
}

fn growing_prefixes(queue: &mut Queue) {
    let [mut from, mut to] = ["a", "b"].map(|name| queue.buffer::<f32, 1>(name, [10]).unwrap());
    touch(queue, from.discard_write(Mapper::fixed(0..1)));
    for len in 1..10 {
        touch(
            queue,
            (from.read(Mapper::fixed(0..len)), to.discard_write(Mapper::fixed(0..len + 1))),
        );
        std::mem::swap(&mut from, &mut to);
    }
}

#[test]
fn two_growing_buffers_are_held_and_get_their_final_sizes() {
    check(|it| it.horizon_step(2), growing_prefixes, [(10, 0), (2, 0), (2, 0)]);

    let mut queue = recorded(exact(Lookahead::Auto).horizon_step(2), 1);
    growing_prefixes(&mut queue);
    assert_eq!(queue.counters().instructions, 0);
    queue.flush();
    let record = queue.record().unwrap();
    let allocations = record.instructions().of_kind(InstructionKind::Allocate);
    let sizes: Vec<_> =
        allocations.map(|it| (it.buffer().unwrap(), it.boxes()[0][0].clone())).collect();
    assert_eq!(sizes, [("a", 0..9), ("b", 0..10)]);
}

#[test]
fn a_stencil_gets_its_halos_with_its_first_allocation() {
    for (is_2d, oversubscription) in [(false, 1), (false, 4), (true, 1), (true, 4)] {
        let shape = [16_384, 16_384];
        fn start(queue: &mut Queue, shape: [usize; 2], is_2d: bool) -> RangeTask<'_, 2> {
            let task = queue.kernel("stencil", shape);
            if is_2d { task.split_2d() } else { task.split_1d() }
        }
        let stencil = |queue: &mut Queue| {
            let [mut from, mut to] =
                ["a", "b"].map(|name| queue.buffer::<f32, 2>(name, shape).unwrap());
            let first = from.discard_write(Mapper::one_to_one());
            start(queue, shape, is_2d)
                .oversubscribe(oversubscription)
                .run(first, |_, _| ())
                .unwrap();
            for _ in 0..9 {
                let accesses = (
                    from.read(Mapper::neighborhood([1, 1])),
                    to.discard_write(Mapper::one_to_one()),
                );
                start(queue, shape, is_2d)
                    .oversubscribe(oversubscription)
                    .run(accesses, |_, _| ())
                    .unwrap();
                std::mem::swap(&mut from, &mut to);
            }
        };
        check(|it| it.devices(4).horizon_step(2), stencil, [(16, 8), (8, 0), (8, 0)]);
    }
}

#[test]
fn columns_that_grow_by_a_row_are_allocated_once_on_each_device() {
    let radiosity = |queue: &mut Queue| {
        let buffer = queue.buffer::<f32, 2>("rows", [4096, 4096]).unwrap();
        for step in 0..10 {
            let earlier =
                buffer.read(Mapper::custom(move |chunk: Chunk<1>| [0..step, chunk.range(0)]));
            let row = Mapper::custom(move |chunk: Chunk<1>| [step..step + 1, chunk.range(0)]);
            queue
                .kernel("step", [4096])
                .run((earlier, buffer.discard_write(row)), |_, _| ())
                .unwrap();
        }
    };
    check(|it| it.devices(4).horizon_step(2), radiosity, [(40, 32), (4, 0), (4, 0)]);
}

#[test]
fn a_cache_that_grows_is_allocated_once() {
    let program = |queue: &mut Queue| drop(decode(queue, 512, false).unwrap());
    check(|it| it, program, [(1024, 1022), (2, 0), (2, 0)]);
}

#[test]
fn a_fence_in_each_step_defeats_lookahead_but_not_growth_in_place() {
    let program = |queue: &mut Queue| drop(decode(queue, 512, true).unwrap());
    check(|it| it, program, [(1024, 1022), (513, 511), (513, 511)]);
}

#[test]
fn slow_growth_escapes_all_but_infinite_lookahead_and_growth_in_place() {
    let program = |queue: &mut Queue| {
        let buffer = queue.buffer_from("prefix", [10], [0.0_f32; 10]).unwrap();
        touch(queue, buffer.discard_write(Mapper::fixed(0..1)));
        for len in 1..=10 {
            (0..8).for_each(|_| touch(queue, buffer.read_write(Mapper::fixed(0..len))));
        }
    };
    check(|it| it, program, [(10, 9), (10, 9), (1, 0)]);
}

#[test]
fn messages_host_tasks_and_fences_share_one_host_allocation() {
    let host_allocations = |lookahead| {
        let mut queue = recorded(exact(lookahead), 2);
        let buffer = queue.buffer_from("grid", [1024, 1024], vec![0.0_f32; 1 << 20]).unwrap();
        let rows = |row_of: fn(usize) -> usize| {
            Mapper::custom(move |chunk: Chunk<1>| {
                [row_of(chunk.range(0).start)..row_of(chunk.range(0).start) + 1, 0..1024]
            })
        };
        let (own, other) =
            (buffer.discard_write(rows(|node| node)), buffer.read(rows(|node| 1 - node)));
        queue.kernel("write own row", [2]).run(own, |_, _| ()).unwrap();
        queue.kernel("read other row", [2]).run(other, |_, _| ()).unwrap();
        queue.once("read", buffer.read(Mapper::fixed([2..3, 0..1024])), |_| Ok(())).unwrap();
        queue
            .once("write", buffer.discard_write(Mapper::fixed([3..4, 0..1024])), |_| Ok(()))
            .unwrap();
        drop(queue.fence_part(&buffer, [4..5, 0..1024]).unwrap());
        let record = queue.record().unwrap();
        let allocations = record.instructions().of_kind(InstructionKind::Allocate);
        let on_host = allocations.filter(|it| it.memory() == Some(Memory::Host));
        on_host.map(|it| it.boxes()[0].clone()).collect::<Vec<_>>()
    };
    assert_eq!(host_allocations(Lookahead::Auto), [[0..5, 0..1024]]);
    assert_eq!(host_allocations(Lookahead::None).len(), 5);
}

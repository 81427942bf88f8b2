//! When commands are held, and when they are released.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan_queue::*;

use crate::support::*;

fn kernels(queue: &Queue) -> usize {
    count(queue, InstructionKind::Kernel)
}

fn start_chain(options: Options) -> (Queue, impl Fn(&mut Queue, usize)) {
    let mut queue = recorded(options, 1);
    let buffer = queue.buffer::<f32, 1>("element", [1]).unwrap();
    touch(&mut queue, buffer.discard_write(Mapper::all()));
    (queue, move |queue: &mut Queue, tasks| {
        (0..tasks).for_each(|_| touch(queue, buffer.read_write(Mapper::all())))
    })
}

#[test]
fn tasks_without_accesses_are_never_held() {
    for lookahead in [Lookahead::None, Lookahead::Auto, Lookahead::Infinite] {
        let mut queue = recorded(exact(lookahead), 1);
        touch(&mut queue, ());
        assert_eq!(kernels(&queue), 1);
    }
}

#[test]
fn automatic_lookahead_holds_for_two_horizons() {
    let (mut queue, extend) = start_chain(exact(Lookahead::Auto));
    extend(&mut queue, 6);
    assert_eq!(kernels(&queue), 0);
    assert!(queue.record().unwrap().commands().of_kind(CommandKind::Execution).all(Entry::is_held));
    extend(&mut queue, 1);
    assert_eq!(kernels(&queue), 8);
    assert!(!queue.record().unwrap().commands().entries().iter().any(Entry::is_held));
    extend(&mut queue, 1);
    assert_eq!(kernels(&queue), 9, "steady work is not delayed");
}

#[test]
fn infinite_lookahead_holds_until_a_flush() {
    let (mut queue, extend) = start_chain(exact(Lookahead::Infinite));
    extend(&mut queue, 15);
    assert_eq!(queue.record().unwrap().commands().of_kind(CommandKind::Horizon).count(), 4);
    assert_eq!((kernels(&queue), queue.counters().held), (0, 20));
    queue.flush();
    assert_eq!((kernels(&queue), queue.counters().held), (16, 0));
}

#[test]
fn changing_the_lookahead_flushes_and_applies_to_later_tasks() {
    let (mut queue, _) = start_chain(exact(Lookahead::Infinite));
    let buffer = queue.buffer::<f32, 1>("other", [2]).unwrap();
    queue.set_lookahead(Lookahead::None);
    assert_eq!(kernels(&queue), 1);
    touch(&mut queue, buffer.discard_write(Mapper::fixed(0..1)));
    assert_eq!(kernels(&queue), 2);
    queue.set_lookahead(Lookahead::Auto);
    touch(&mut queue, buffer.discard_write(Mapper::fixed(1..2)));
    assert_eq!(kernels(&queue), 2);
}

#[test]
fn no_more_commands_are_held_than_the_limit() {
    let mut queue = recorded(exact(Lookahead::Infinite).lookahead_max(20), 1);
    let buffer = queue.buffer::<f32, 1>("elements", [50]).unwrap();
    let held = (0..50).map(|at| {
        touch(&mut queue, buffer.discard_write(Mapper::fixed(at..at + 1)));
        queue.counters().held
    });
    assert_eq!(held.max(), Some(20));
    assert!(kernels(&queue) >= 30);
}

#[test]
fn a_buffer_that_is_dropped_is_freed_after_its_held_tasks() {
    let (mut queue, extend) = start_chain(exact(Lookahead::Infinite));
    drop(extend);
    assert_eq!(count(&queue, InstructionKind::Free), 0);
    queue.flush();
    let record = queue.record().unwrap();
    let only = |kind| record.instructions().of_kind(kind).next().unwrap();
    assert!(
        record.instructions().precedes(only(InstructionKind::Kernel), only(InstructionKind::Free))
    );
    assert_eq!(queue.counters().live_bytes, 0);
}

#[test]
fn work_starts_without_a_flush_unless_growth_is_exact() {
    for growth in [Growth::Geometric, Growth::InPlace] {
        let mut queue = Queue::new(&options(growth, Lookahead::Auto)).unwrap();
        let buffer = queue.buffer::<f32, 1>("elements", [100]).unwrap();
        let runs = Arc::new(AtomicUsize::new(0));
        for at in 0..3 {
            let (element, counter) =
                (buffer.discard_write(Mapper::fixed(at..at + 1)), runs.clone());
            let count =
                move |_, _: ViewMut<'_, f32, 1>| _ = counter.fetch_add(1, Ordering::Relaxed);
            queue.kernel("count", [1]).run(element, count).unwrap();
            eventually(|| runs.load(Ordering::Relaxed) == at + 1);
        }
    }
}

#[test]
fn horizons_follow_the_longest_path_and_the_width() {
    let horizons = |queue: &Queue| {
        Vec::from_iter(queue.record().unwrap().tasks().of_kind(TaskKind::Horizon).map(Entry::id))
    };
    let (mut queue, extend) = start_chain(defaults().horizon_step(3));
    extend(&mut queue, 6);
    assert_eq!(horizons(&queue), [4, 8]);

    let mut queue = recorded(defaults().horizon_parallelism(5), 1);
    (0..8).for_each(|_| touch(&mut queue, ()));
    assert_eq!(horizons(&queue), [6]);
}

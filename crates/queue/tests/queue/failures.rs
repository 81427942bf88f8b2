//! What goes wrong while tasks run, and how a queue ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan_queue::*;

use crate::support::*;

fn line(options: Options) -> (Queue, Buffer<u32, 1>) {
    let mut queue = Queue::new(&options).unwrap();
    let buffer = queue.buffer_from("line", [8], [1; 8]).unwrap();
    (queue, buffer)
}

#[test]
fn a_panic_reaches_later_fences_and_every_wait() {
    for (devices, threads) in [(1, 1), (1, 3), (4, 1)] {
        let (mut queue, line) = line(defaults().devices(devices).threads(threads));
        let before = queue.fence(&line).unwrap();
        let divide =
            |chunk: Chunk<1>, _: ViewMut<'_, u32, 1>| assert!(!chunk.range(0).contains(&5), "five");
        queue.kernel("divide", [8]).run(line.read_write(Mapper::one_to_one()), divide).unwrap();
        let later = Arc::new(AtomicUsize::new(0));
        for _ in 0..50 {
            let later = later.clone();
            let count = move |_, _: View<'_, u32, 1>| _ = later.fetch_add(1, Ordering::Relaxed);
            queue.kernel("later", [8]).run(line.read(Mapper::all()), count).unwrap();
        }
        let words = ["task `divide` panicked: five"];
        assert_fails(queue.fence(&line).unwrap().wait(), ErrorKind::Task, &words);
        assert_fails(queue.wait(), ErrorKind::Task, &words);
        assert_fails(queue.wait(), ErrorKind::Task, &words);
        assert_eq!(before.wait().unwrap(), [1; 8]);
        assert_eq!(later.load(Ordering::Relaxed), 0);
    }
}

#[test]
fn an_error_that_a_task_returns_can_be_had_back() {
    let (mut queue, _) = line(defaults());
    queue.kernel("parse", [4]).try_run((), |_, ()| Ok("x".parse::<u8>().map(drop)?)).unwrap();
    let error = queue.wait().unwrap_err();
    assert!(error.task_error().unwrap().is::<std::num::ParseIntError>());
    assert_fails(Err::<(), _>(error), ErrorKind::Task, &["task `parse` failed: invalid digit"]);
}

#[test]
fn a_panic_in_a_reduction_is_an_error() {
    let (mut queue, _) = line(defaults().devices(2));
    let sum = queue.buffer_from("sum", [], [u8::MAX]).unwrap();
    let add = sum.reduce(0, |a, b| a.checked_add(b).expect("overflow"));
    queue.kernel("add", [2]).run(add, |_, mut sum| sum.combine(1)).unwrap();
    assert_fails(queue.wait(), ErrorKind::Task, &["reduction", "overflow"]);
}

#[test]
fn touching_what_was_not_declared_names_both_regions() {
    type Touch = fn(&View<'_, u8, 2>) -> u8;
    let cases: [(Touch, &str); 4] = [
        (|it| it[[0, 0]], "[0..1, 0..1]"),
        (|it| it.row([0, 1], 2)[0], "[0..1, 1..3]"),
        (|it| it.row([1, 1], usize::MAX)[0], "[1..2, 1.."),
        (|it| it[[usize::MAX, 1]], "1..2]"),
    ];
    for (touch, touched) in cases {
        let mut queue = Queue::new(&defaults()).unwrap();
        let grid = queue.buffer_from("grid", [3, 3], Vec::from_iter(0..9)).unwrap();
        let stray = move |_, cross: View<'_, u8, 2>| {
            assert_eq!(
                (cross.row([1, 0], 3), cross[[0, 1]], cross[[2, 1]]),
                (&[3, 4, 5][..], 1, 7)
            );
            touch(&cross);
        };
        let cross = grid.read(Mapper::neighborhood_along_axes([1, 1]));
        queue.kernel("stray", [1..2, 1..2]).run(cross, stray).unwrap();
        assert_fails(
            queue.wait(),
            ErrorKind::OutsideRegion,
            &["`stray`", touched, "`grid`", "[1..2, 0..3]"],
        );
    }
}

#[test]
fn dropping_the_queue_finishes_its_work() {
    let (mut queue, line) = line(exact(Lookahead::Infinite));
    let total = Arc::new(AtomicUsize::new(0));
    for _ in 0..100 {
        // A task that holds a buffer's last handle drops it on another thread.
        let (total, held) = (total.clone(), queue.buffer::<u8, 1>("held", [1]).unwrap());
        let add = move |_, line: View<'_, u32, 1>| {
            total.fetch_add(line[[0]] as usize * held.shape()[0], Ordering::Relaxed);
        };
        queue.kernel("add", [1]).run(line.read(Mapper::all()), add).unwrap();
    }
    drop(queue);
    assert_eq!(Arc::into_inner(total).unwrap().into_inner(), 100);
}

#[test]
fn a_failure_that_nobody_waited_for_is_a_warning() {
    for is_awaited in [false, true] {
        let (options, warnings) = with_warnings(defaults());
        let mut queue = Queue::new(&options).unwrap();
        queue.once("save", (), |()| Err("disk full".into())).unwrap();
        if is_awaited {
            queue.wait().unwrap_err();
        }
        drop(queue);
        assert_eq!(warnings().len(), usize::from(!is_awaited));
        assert!(warnings().iter().all(|it| it.contains("`save` failed: disk full")));
    }
}

#[test]
fn a_warning_handler_that_panics_does_not_hang_the_queue() {
    let options = exact(Lookahead::None).on_warning(|text| panic!("{text}"));
    let mut queue = Queue::new(&options).unwrap();
    drop(decode(&mut queue, 20, false).unwrap());
    assert_fails(queue.wait(), ErrorKind::Task, &["`cache` has been allocated"]);
}

#[test]
fn an_index_fails_just_where_its_region_has_no_element() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut range = || {
            let start = rng.usize(..4);
            start..rng.usize(start..=5)
        };
        let boxes = Vec::from_iter((0..=seed % 3).map(|_| [range(), range()]));
        let [y, x] = [(); 2].map(|()| rng.choice([0, 1, 2, 3, 4, 5, usize::MAX]).unwrap());
        let is_declared =
            boxes.iter().any(|[rows, columns]| rows.contains(&y) && columns.contains(&x));
        let mut queue = Queue::new(&defaults().threads(1)).unwrap();
        let grid = queue.buffer_from("grid", [5, 5], Vec::from_iter(0..25_usize)).unwrap();
        let access = grid.read(Mapper::custom_boxes(move |_: Chunk<1>| boxes.clone()));
        let task = queue.kernel("look", [1]);
        task.run(access, move |_, grid| assert_eq!(grid[[y, x]], 5 * y + x)).unwrap();
        let expected = if is_declared { Ok(()) } else { Err(ErrorKind::OutsideRegion) };
        assert_eq!(queue.wait().map_err(|it| it.kind()), expected, "seed {seed}");
    }
}

//! How a range is cut.

use std::ops::Range;

use bayplan_queue::*;

use crate::support::*;

fn chunks(
    devices: usize,
    range: impl TaskRange<2>,
    hint: impl Fn(RangeTask<'_, 2>) -> RangeTask<'_, 2>,
) -> Vec<Vec<Range<usize>>> {
    let mut queue = recorded(defaults().devices(devices), 1);
    hint(queue.kernel("split", range)).run((), |_, ()| ()).unwrap();
    let record = queue.record().unwrap();
    record.instructions().of_kind(InstructionKind::Kernel).map(|it| it.boxes()[0].clone()).collect()
}

#[test]
fn rows_are_dealt_evenly_with_the_larger_chunks_first() {
    assert_eq!(
        chunks(3, [10..18, 0..5], |it| it),
        [[10..13, 0..5], [13..16, 0..5], [16..18, 0..5]]
    );
    assert_eq!(chunks(3, [2, 5], |it| it), [[0..1, 0..5], [1..2, 0..5]]);
    assert_eq!(chunks(2, [12, 5], |it| it.constrain_split([4, 1])), [[0..8, 0..5], [8..12, 0..5]]);
    assert_eq!(chunks(1, [4, 1], |it| it.oversubscribe(2)), [[0..2, 0..1], [2..4, 0..1]]);
    assert_eq!(chunks(2, [4, 0], |it| it).len(), 0);
}

#[test]
fn a_grid_is_as_square_as_it_can_be() {
    let first = |devices, shape: [usize; 2]| chunks(devices, shape, |it| it.split_2d()).remove(0);
    assert_eq!(first(4, [60, 60]), [0..30, 0..30]);
    assert_eq!(first(6, [60, 60]), [0..20, 0..30]);
    assert_eq!(first(6, [60, 120]), [0..30, 0..40]);
    assert_eq!(first(4, [1, 60]), [0..1, 0..15]);
}

#[test]
fn oversubscription_is_ignored_with_a_warning_for_a_reduction() {
    let (options, warnings) = with_warnings(defaults());
    let mut queue = recorded(options, 1);
    let sum = queue.buffer::<u32, 0>("sum", []).unwrap();
    queue
        .kernel("add", [8])
        .oversubscribe(4)
        .run(sum.discard_reduce(0, |a, b| a + b), |_, _| ())
        .unwrap();
    assert_eq!(count(&queue, InstructionKind::Kernel), 1);
    assert!(matches!(&warnings()[..], [only] if only.contains("`add`")));
}

#[test]
fn threads_share_a_kernel() {
    let mut queue = Queue::new(&defaults().threads(3)).unwrap();
    let barrier = std::sync::Barrier::new(3);
    let buffer = queue.buffer::<u32, 1>("met", [3]).unwrap();
    let meet = move |_, mut it: ViewMut<'_, u32, 1>| it.fill(u32::from(barrier.wait().is_leader()));
    queue.kernel("meet", [3]).run(buffer.discard_write(Mapper::one_to_one()), meet).unwrap();
    assert_eq!(queue.fence(&buffer).unwrap().wait().unwrap().iter().sum::<u32>(), 1);
}

#[test]
fn threads_do_not_share_a_kernel_whose_parts_would_write_the_same_elements() {
    let mut queue = Queue::new(&defaults().threads(3)).unwrap();
    let buffer = queue.buffer_from("total", [1], [0_usize]).unwrap();
    let add = |chunk: Chunk<1>, mut total: ViewMut<'_, usize, 1>| {
        total[[0]] += chunk.range(0).len().pow(2)
    };
    queue.kernel("add", [100]).run(buffer.read_write(Mapper::all()), add).unwrap();
    assert_eq!(queue.fence(&buffer).unwrap().wait().unwrap(), [10_000]);
}

#[test]
fn an_undivided_kernel_is_called_once_on_each_device() {
    let mut queue = Queue::new(&Options::new().devices(2).threads(2)).unwrap();
    let (sender, chunks) = std::sync::mpsc::channel();
    let note = move |chunk: Chunk<1>, ()| sender.send(chunk.range(0)).unwrap();
    queue.kernel("note", [100]).undivided().run((), note).unwrap();
    queue.wait().unwrap();
    let mut chunks: Vec<_> = chunks.try_iter().collect();
    chunks.sort_by_key(|chunk| chunk.start);
    assert_eq!(chunks, [0..50, 50..100]);
}

//! Geometric growth, growth in place, strictness, and giving memory back.

use std::sync::Arc;

use bayplan_queue::device::{CpuDevice, Device, Launch, Placed, Region, Storage, queue_on};
use bayplan_queue::*;

use crate::support::*;

fn check_decoding(queue: &mut Queue, steps: usize) {
    for (step, fence) in (0..).zip(decode(queue, steps, true).unwrap()) {
        assert_eq!(fence.wait().unwrap(), [step * (step + 1) / 2]);
    }
}

fn allocations_of(queue: &Queue, buffer: &str) -> Vec<Vec<std::ops::Range<usize>>> {
    let record = queue.record().unwrap();
    let allocations = record.instructions().of_kind(InstructionKind::Allocate);
    let own =
        allocations.filter(|it| it.buffer() == Some(buffer) && it.memory() != Some(Memory::Host));
    own.map(|it| it.boxes()[0].clone()).collect()
}

#[test]
fn a_fenced_cache_doubles() {
    for lookahead in [Lookahead::None, Lookahead::Auto] {
        let (options, warnings) = with_warnings(options(Growth::Geometric, lookahead).record(true));
        let mut queue = Queue::new(&options).unwrap();
        check_decoding(&mut queue, 512);
        let expected = Vec::from_iter((0..10).map(|power| [0..1 << power, 0..1024]));
        assert_eq!(allocations_of(&queue, "cache"), expected);
        assert!(queue.counters().resize_bytes < 2 << 20);
        assert_eq!(warnings(), [""; 0]);
    }
}

#[test]
fn a_fenced_cache_grows_in_place_and_takes_only_its_rows() {
    let mut queue = Queue::new(&defaults()).unwrap();
    check_decoding(&mut queue, 512);
    let Counters { allocations, resize_bytes, peak_bytes, .. } = queue.counters();
    assert_eq!((allocations, resize_bytes), (2, 0));
    assert!((2 << 20..=(2 << 20) + (64 << 10)).contains(&peak_bytes), "{peak_bytes}");
}

#[test]
fn a_halo_does_not_double_an_allocation() {
    let mut queue = recorded(options(Growth::Geometric, Lookahead::None).devices(2), 1);
    let buffer = queue.buffer::<f32, 1>("line", [100]).unwrap();
    queue
        .kernel("write", [100])
        .run(buffer.discard_write(Mapper::one_to_one()), |_, _| ())
        .unwrap();
    queue.kernel("read", [100]).run(buffer.read(Mapper::neighborhood([1])), |_, _| ()).unwrap();
    assert_eq!(allocations_of(&queue, "line"), [[0..50], [50..100], [0..51], [49..100]]);
}

#[test]
fn a_buffer_too_large_to_reserve_grows_geometrically() {
    let mut queue = Queue::new(&defaults().record(true)).unwrap();
    let buffer = queue.buffer::<u64, 1>("endless", [isize::MAX as usize / 8]).unwrap();
    for at in 0..100 {
        let element = buffer.discard_write(Mapper::fixed(at..at + 1));
        queue.kernel("append", [1]).run(element, move |_, mut it| it[[at]] = at as u64).unwrap();
        queue.flush();
    }
    let values = queue.fence_part(&buffer, 0..100).unwrap().wait().unwrap();
    assert_eq!(values, Vec::from_iter(0..100));
    assert_eq!(allocations_of(&queue, "endless"), Vec::from_iter((0..8).map(|it| [0..1 << it])));
}

#[test]
fn a_column_of_a_wide_buffer_does_not_take_a_page_for_each_row() {
    let mut queue = recorded(defaults(), 1);
    let buffer = queue.buffer::<f32, 2>("wide", [100_000, 100_000]).unwrap();
    touch(&mut queue, buffer.discard_write(Mapper::fixed([0..100_000, 7..8])));
    queue.flush();
    assert_eq!(queue.counters().peak_bytes, 400_000);
}

/// Like a GPU, it cannot reserve addresses.
#[derive(Debug)]
struct Discrete(CpuDevice);

impl Device for Discrete {
    fn lanes(&self) -> usize {
        1
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Storage>, TaskError> {
        self.0.allocate(bytes)
    }

    fn copy(&self, from: &Placed, to: &Placed, region: &Region) -> Result<(), TaskError> {
        self.0.copy(from, to, region)
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        for (region, placed) in launch.accesses() {
            let held = placed.unwrap().layout().bounds;
            assert!(region.boxes().iter().all(|part| held.contains(part)), "{}", launch.name());
        }
        assert_eq!(launch.chunk().volume(), 1);
        self.0.launch(launch)
    }
}

#[test]
fn a_device_that_cannot_reserve_grows_geometrically() {
    let device = Arc::new(Discrete(CpuDevice::new(1)));
    let mut queue = queue_on(vec![device], &defaults().record(true)).unwrap();
    check_decoding(&mut queue, 20);
    let rows = Vec::from_iter(allocations_of(&queue, "cache").iter().map(|it| it[0].end));
    assert_eq!(rows, [1, 2, 4, 8, 16, 20]);
}

#[test]
fn a_strict_queue_reports_the_first_resize() {
    let run = |is_fenced| {
        let mut queue = Queue::new(&exact(Lookahead::Auto).strict(true))?;
        drop(decode(&mut queue, 8, is_fenced)?);
        queue.wait()
    };
    run(false).unwrap();
    let words = ["`append`", "`cache`", "device 0", "from [0..1, 0..1024] to [0..2, 0..1024]"];
    assert_fails(run(true), ErrorKind::Resize, &words);
}

#[test]
fn a_sliding_window_needs_only_a_few_tiles() {
    const TILE: usize = 1 << 14;
    for growth in [Growth::Exact, Growth::Geometric, Growth::InPlace] {
        let options = options(growth, Lookahead::Auto).memory_budget(6 * TILE * 4);
        let mut queue = Queue::new(&options).unwrap();
        let tiles = queue.buffer::<u32, 2>("tiles", [1000, TILE]).unwrap();
        let tile = |at: usize| [at..at + 1, 0..TILE];
        queue
            .kernel("first", [1])
            .run(tiles.discard_write(Mapper::fixed(tile(0))), |_, mut it| it.fill(0))
            .unwrap();
        for at in 1..1000 {
            let accesses = (
                tiles.read(Mapper::fixed(tile(at - 1))),
                tiles.discard_write(Mapper::fixed(tile(at))),
            );
            let next = move |_, (last, mut next): (View<'_, u32, 2>, ViewMut<'_, u32, 2>)| {
                next.fill(last[[at - 1, at]] + 1);
            };
            queue.kernel("next", [1]).run(accesses, next).unwrap();
            touch(&mut queue, tiles.read(Mapper::fixed([at - 1..at + 1, 0..TILE])));
            queue.discard(&tiles, tile(at - 1)).unwrap();
        }
        assert_eq!(queue.fence_part(&tiles, tile(999)).unwrap().wait().unwrap(), [999; TILE]);
        let discarded = queue.fence_part(&tiles, tile(998));
        assert_fails(discarded, ErrorKind::UninitializedRead, &["[998..999, 0..16384]", "`tiles`"]);
    }
}

#[test]
fn a_column_that_comes_bit_by_bit_leaves_its_reservation() {
    let mut queue = Queue::new(&defaults().memory_budget(20 << 20)).unwrap();
    let buffer = queue.buffer::<usize, 2>("wide", [50_000, 16_384]).unwrap();
    for first in (0..50_000).step_by(100) {
        let rows = buffer.discard_write(Mapper::one_to_one());
        queue
            .kernel("number", [first..first + 100, 3..4])
            .run(rows, |chunk, mut it| {
                chunk.indices().for_each(|index| it[index] = index[0]);
            })
            .unwrap();
    }
    let column = queue.fence_part(&buffer, [0..50_000, 3..4]).unwrap();
    assert_eq!(column.wait().unwrap(), Vec::from_iter(0..50_000));
    assert!(queue.counters().live_bytes <= 50_000 * 8);
}

#[test]
fn a_strict_queue_makes_no_resize_of_its_own_accord() {
    let mut queue = Queue::new(&options(Growth::Geometric, Lookahead::None).strict(true)).unwrap();
    let buffer = queue.buffer::<u8, 1>("elements", [5]).unwrap();
    (0..5).for_each(|at| touch(&mut queue, buffer.discard_write(Mapper::fixed(at..at + 1))));
    queue.wait().unwrap();
}

/// Each device gets every other stripe, so nothing fuses. In quadratic time, this would not end.
#[test]
fn a_long_batch_on_two_devices_takes_just_its_pages() {
    const TILES: usize = 20_000;
    let mut queue = Queue::new(&defaults().devices(2).dry_run(1)).unwrap();
    let batch = queue.buffer::<u8, 2>("batch", [4 * TILES, 1 << 16]).unwrap();
    for access in [Buffer::discard_write, Buffer::read_write] {
        for first in (0..4 * TILES).step_by(4) {
            let task = queue.kernel("tile", [first..first + 4, 0..1 << 16]);
            task.run(access(&batch, Mapper::one_to_one()), |_, _| ()).unwrap();
        }
    }
    assert_eq!(queue.counters().live_bytes, (4 * TILES as u64) << 16);
}

//! What the process really holds. There is one test, since the measures are the whole process's.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bayplan_queue::*;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every request on. The default `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn memory_stays_flat() -> Result<()> {
    let options = Options::new().growth(Growth::InPlace).lookahead(Lookahead::Auto).threads(1);
    over_a_million_tasks(&mut Queue::new(&options)?)?;
    #[cfg(target_os = "linux")]
    while_a_window_slides(&mut Queue::new(&options)?)?;
    Ok(())
}

/// It never waits, so only horizons and the limits on running ahead keep the graphs short.
fn over_a_million_tasks(queue: &mut Queue) -> Result<()> {
    let (ring, one) =
        (queue.buffer_from("ring", [16], [0_u32; 16])?, queue.buffer_from("one", [], [1])?);
    for task in 0..1_000_000 {
        let at = task % 16;
        let accesses = (ring.read_write(Mapper::one_to_one()), one.read(Mapper::all()));
        queue
            .kernel("add", at..at + 1)
            .run(accesses, move |_, (mut ring, one)| ring[[at]] += one[[]])?;
        if task % 50 == 0 {
            let (buffer, object) = (queue.buffer_from("brief", [1], [0_u8])?, queue.host_object(0));
            queue.once("brief", (buffer.read(Mapper::all()), object.side_effect()), |_| Ok(()))?;
        }
    }
    assert_eq!(queue.fence(&ring)?.wait()?, [62_500; 16]);
    queue.wait()?;
    // The first allows for the tasks in flight, and the second for the room that they took.
    assert!(PEAK.load(Relaxed) < 32 << 20, "{PEAK:?}");
    assert!(LIVE.load(Relaxed) < 4 << 20, "{LIVE:?}");
    Ok(())
}

#[cfg(target_os = "linux")]
fn while_a_window_slides(queue: &mut Queue) -> Result<()> {
    let resident_kib = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let (tiles, before) = (queue.buffer::<u8, 2>("tiles", [1 << 20, 1_000_000])?, resident_kib());
    for at in 0..200 {
        let tile = [at..at + 1, 0..1_000_000];
        queue
            .kernel("fill", tile.clone())
            .run(tiles.discard_write(Mapper::one_to_one()), |_, mut it| it.fill(1))?;
        queue.discard(&tiles, tile)?;
    }
    queue.wait()?;
    assert!(resident_kib() < before + 16 * 1024);
    Ok(())
}

//! Reports panics, and ends the process on a hang or a runaway allocation.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{panic, process, thread};

/// What a decoded image may take, and as much again. The corpus itself is a few percent of it.
const MAX_HEAP_BYTES: usize = 1 << 30;

static TRIAL: AtomicU64 = AtomicU64::new(0);
static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn begin_trial(number: u64) {
    TRIAL.store(number, Relaxed);
}

pub fn install(patience: Duration) {
    let seen = Mutex::new(HashSet::new());
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(ToString::to_string);
        if seen.lock().is_ok_and(|mut seen| seen.insert(place)) {
            eprintln!("trial {} {panic}", TRIAL.load(Relaxed));
        }
    }));
    thread::spawn(move || {
        loop {
            let trial = TRIAL.load(Relaxed);
            thread::sleep(patience);
            if TRIAL.load(Relaxed) == trial {
                give_up("hangs");
            }
        }
    });
}

fn give_up(finding: &str) -> ! {
    eprintln!("trial {} {finding}", TRIAL.load(Relaxed));
    process::exit(1)
}

struct Counting;

// SAFETY: it passes every request on. The default `realloc` and `alloc_zeroed` go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if HEAP_BYTES.fetch_add(layout.size(), Relaxed) + layout.size() > MAX_HEAP_BYTES {
            // Reporting may allocate too.
            HEAP_BYTES.store(MAX_HEAP_BYTES / 2, Relaxed);
            give_up("allocates without bounds");
        }
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

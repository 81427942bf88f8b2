//! Notes when helpers work for a caller that wants to know.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::Instant;

/// A helper, and the time that it spent in one job.
pub type Shift = (Thread, Range<Instant>);

thread_local! {
    /// Apart from `SHIFTS`, whose first use may allocate to register its destructor.
    static IS_WATCHING: Cell<bool> = const { Cell::new(false) };
    static SHIFTS: Cell<Vec<Shift>> = const { Cell::new(Vec::new()) };
}

/// Does `work`, and returns the shifts that helpers gave it, less those of any watch inside.
pub fn watch_helpers<T>(work: impl FnOnce() -> T) -> (T, Vec<Shift>) {
    struct Restore(bool, Vec<Shift>);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_WATCHING.set(self.0);
            SHIFTS.set(std::mem::take(&mut self.1));
        }
    }

    let _outer = Restore(IS_WATCHING.replace(true), SHIFTS.take());
    (work(), SHIFTS.take())
}

/// The shifts of one job.
pub(super) struct Timesheet(Mutex<Vec<Shift>>);

impl Timesheet {
    pub fn if_watching() -> Option<Self> {
        IS_WATCHING.get().then(|| Self(Mutex::new(SHIFTS.take())))
    }

    pub fn note_since(&self, start: Instant) {
        let shift = (thread::current(), start..Instant::now());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(shift);
    }

    pub fn hand_in(self) {
        SHIFTS.set(self.0.into_inner().unwrap_or_else(PoisonError::into_inner));
    }
}

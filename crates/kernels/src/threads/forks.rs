//! Tells whether the process has been forked, which leaves all other threads behind.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// A process's place in a line of forks. Checking it is cheaper than asking for the process's id.
#[derive(Clone, Copy, Debug)]
pub(super) struct Generation(u64);

impl Generation {
    pub fn current() -> Self {
        #[cfg(unix)]
        {
            extern "C" fn count() {
                FORKS.fetch_add(1, Relaxed);
            }
            static WATCH: std::sync::Once = std::sync::Once::new();
            // SAFETY: the handler only adds to an atomic, which a new child may do.
            WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        }
        Self(FORKS.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

//! Ends a run between its steps, at Ctrl-C or when another thread asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::error::raise;

/// Looking for signals needs the GIL, for which a busy program makes it wait 5 ms.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
#[pyclass(frozen, module = "bayplan._native")]
pub struct StopFlag(AtomicBool);

#[pymethods]
impl StopFlag {
    #[new]
    #[pyo3(signature = (is_set = false))]
    fn new(is_set: bool) -> Self {
        Self(is_set.into())
    }

    fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> (Bound<'py, PyType>, (bool,)) {
        (this.get_type(), (this.get().is_set(),))
    }
}

struct Watch {
    flag: Option<Py<StopFlag>>,
    start: Instant,
    /// When to look for signals next, in microseconds from the start.
    next_look: AtomicU64,
    raised: Mutex<Option<PyErr>>,
}

impl Watch {
    fn should_stop(&self) -> bool {
        if self.flag.as_ref().is_some_and(|flag| flag.get().is_set()) {
            return true;
        }
        let now = self.start.elapsed();
        if now < Duration::from_micros(self.next_look.load(Ordering::Relaxed)) {
            return false;
        }
        let outcome = Python::attach(|py| {
            py.check_signals()?;
            let threading = py.import("threading")?;
            Ok(threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?))
        });
        // Only the main thread gets signals.
        let next = if matches!(outcome, Ok(true)) {
            (now + SIGNAL_INTERVAL).as_micros() as u64
        } else {
            u64::MAX
        };
        self.next_look.store(next, Ordering::Relaxed);
        outcome.map_err(|error| *self.raised.lock() = Some(error)).is_err()
    }
}

/// Calls `run` without the GIL.
pub fn watched<T: Send>(
    py: Python<'_>,
    context: &mut bayplan::Context,
    flag: Option<Py<StopFlag>>,
    run: impl FnOnce(&mut bayplan::Context) -> bayplan::Result<T> + Send,
) -> PyResult<T> {
    let next_look = AtomicU64::new(SIGNAL_INTERVAL.as_micros() as u64);
    let watch =
        Arc::new(Watch { flag, start: Instant::now(), next_look, raised: Mutex::default() });
    let shared = watch.clone();
    context.stop_when(move || shared.should_stop());
    let outcome = py.detach(|| run(context));
    outcome.map_err(|error| watch.raised.lock().take().unwrap_or_else(|| raise(error)))
}

//! The contexts of a session: as many as have ever been running at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bayplan::{Context, Function};
use parking_lot::Mutex;

use crate::run_options::RunOptions;

#[derive(Default)]
#[expect(clippy::vec_box, reason = "a context is large, and moves while the lock is held")]
pub struct Contexts(Mutex<Vec<Box<Idle>>>);

struct Idle {
    context: Context,
    /// The flag that stops its runs.
    watched: Option<Arc<AtomicBool>>,
}

impl Contexts {
    /// Calls `run` with a context that no other thread has, and that obeys `options`.
    pub fn with<T>(
        &self,
        function: &Function,
        options: Option<&RunOptions>,
        run: impl FnOnce(&mut Context) -> T,
    ) -> T {
        let idle = self.0.lock().pop();
        let mut own =
            idle.unwrap_or_else(|| Box::new(Idle { context: function.context(), watched: None }));
        let flag = options.map(|options| &options.is_terminated);
        if flag.map(Arc::as_ptr) != own.watched.as_ref().map(Arc::as_ptr) {
            own.watched = flag.cloned();
            let flag = flag.cloned();
            own.context
                .stop_when(move || flag.as_ref().is_some_and(|it| it.load(Ordering::Relaxed)));
        }
        let outcome = run(&mut own.context);
        if options.is_some_and(RunOptions::releases_memory) {
            self.0.lock().clear();
            own.context.release_memory();
        }
        self.0.lock().push(own);
        outcome
    }
}

//! `RunAsync`, and the threads that it runs on.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::Session;
use super::run::{deliver, read_inputs, read_requests};
use crate::boundary::{Argument, Array, ArrayMut, Count, Handle, Outcome, Tagged, Text, catch};
use crate::run_options::RunOptions;
use crate::status::{Result, Status};
use crate::value::Value;

/// That of a main thread on Linux. A run may compile a variant, and calls the caller's code.
const STACK_BYTES: usize = 8 << 20;

static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

type Job = Box<dyn FnOnce() + Send>;

/// Up to one thread for each processor, which lives while there are jobs.
#[derive(Default)]
pub struct Workers(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    working: usize,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    fn submit(&self, job: Job) -> Result {
        let mut queue = self.0.lock();
        if queue.working < *MAX_THREADS {
            let shared = self.0.clone();
            let builder = thread::Builder::new().name("bayplan-run".into()).stack_size(STACK_BYTES);
            let thread = builder.spawn(move || work(&shared)).map_err(Status::fail)?;
            queue.threads.retain(|it| !it.is_finished());
            queue.threads.push(thread);
            queue.working += 1;
        }
        queue.jobs.push_back(job);
        Ok(())
    }
}

fn work(shared: &Mutex<Queue>) {
    loop {
        let mut queue = shared.lock();
        let Some(job) = queue.jobs.pop_front() else {
            queue.working -= 1;
            return;
        };
        drop(queue);
        job();
    }
}

/// Releasing a session waits for its callbacks, but for the one that releases it.
impl Drop for Workers {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.0.lock().threads);
        for thread in threads.into_iter().filter(|it| it.thread().id() != thread::current().id()) {
            thread.join().ok();
        }
    }
}

type Notify = unsafe extern "C" fn(*mut c_void, *mut Handle<Value>, usize, *mut Tagged<Status>);

/// `RunAsyncCallbackFn`.
pub struct Callback(Notify);

impl Argument for Callback {
    type Raw = Option<Notify>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        raw.map(Self).ok_or_else(|| Status::argument("is null"))
    }
}

/// Where the outcome of a run goes.
struct Reply {
    callback: Callback,
    state: *mut c_void,
    outputs: *mut [Handle<Value>],
}

// SAFETY: The caller asked for these to be used on another thread.
unsafe impl Send for Reply {}

impl Reply {
    fn send(self, outcome: Result<Vec<Value>>) {
        // SAFETY: The caller keeps the array, and leaves it alone, until it is called back.
        let outcome = outcome.map(|fresh| deliver(fresh, unsafe { &mut *self.outputs }));
        let count = if outcome.is_ok() { self.outputs.len() } else { 0 };
        let status = Outcome::into_raw(Ok(outcome), "RunAsync");
        // SAFETY: These are the arguments that the header promises it. It owns the status.
        unsafe { (self.callback.0)(self.state, self.outputs.cast(), count, status) };
    }
}

#[expect(clippy::too_many_arguments, reason = "the header has them")]
pub fn run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Array<Text>,
    inputs: Array<Handle<Value>>,
    input_count: Count,
    output_names: Array<Text>,
    output_count: Count,
    outputs: ArrayMut<Handle<Value>>,
    callback: Callback,
    state: *mut c_void,
) -> Result {
    let inputs = read_inputs(input_names.of(input_count)?, inputs.of(input_count)?)?;
    let inputs = Vec::from_iter(inputs.into_iter().map(|it| (it.0.to_owned(), it.1.clone())));
    let outputs = outputs.of(output_count)?;
    let requests = read_requests(output_names.of(output_count)?, outputs)?;
    let requests = Vec::from_iter(requests.into_iter().map(|it| (it.0.to_owned(), it.1.cloned())));
    let (runner, options) = (session.runner.clone(), options.cloned());
    let reply = Reply { callback, state, outputs };

    session.workers.submit(Box::new(move || {
        // All that it moves is dropped before the caller hears, and may free its allocators.
        let outcome = catch(move || {
            let inputs = Vec::from_iter(inputs.iter().map(|it| (&*it.0, &it.1)));
            let requests = Vec::from_iter(requests.iter().map(|it| (&*it.0, it.1.as_ref())));
            runner.run(options.as_ref(), &inputs, &requests)
        });
        reply.send(outcome);
    }))
}

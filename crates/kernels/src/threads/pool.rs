//! A fork-join pool for work that lasts microseconds.
//!
//! The caller always works itself, and helpers join in when they can. So a caller never waits for a
//! helper to wake, and one that finds the helpers taken by another caller just works alone.
//!
//! Each thread, or *lane*, starts on its own share of the tasks, and then takes from the others'.
//! Neighbouring layers thereby tend to give a core the same part of a tensor, which is in its
//! cache.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io};

use super::forks::Generation;
use super::shifts::Timesheet;

/// How long a helper looks for more work before it sleeps. It bridges the gaps within one run.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// The parts of [`Shared::state`], from the lowest bits up.
const HELPERS_INSIDE: u64 = (1 << 16) - 1;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = 1 << 17;

/// Takes a task's index and the lane that runs it.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

#[derive(Debug)]
pub(super) struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    /// The helpers exist only in this generation. A forked child starts its own, if it can.
    generation: Generation,
    successor: OnceLock<Option<Box<Pool>>>,
}

#[derive(Debug, Default)]
struct Shared {
    /// Whether a caller has the helpers. Only that caller opens and closes jobs.
    taken: AtomicBool,
    /// A job number, whether helpers may join that job, and how many are in it.
    state: AtomicU64,
    /// The caller's job, which is valid while it is open or has helpers inside.
    job: AtomicPtr<Job<'static>>,
    /// For each lane, the next task of its share.
    cursors: Vec<Cursor>,
    sleepers: AtomicUsize,
    stopping: AtomicBool,
}

/// On cache lines of its own, so that lanes do not slow each other down.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

struct Job<'a> {
    tasks: usize,
    task: &'a Task<'a>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    timesheet: Option<Timesheet>,
}

impl Pool {
    pub fn new(helpers: usize) -> io::Result<Self> {
        assert!((helpers as u64) < HELPERS_INSIDE);
        let cursors = (0..=helpers).map(|_| Cursor::default()).collect();
        let mut pool = Self {
            shared: Arc::new(Shared { cursors, ..Shared::default() }),
            helpers: Vec::new(),
            generation: Generation::current(),
            successor: OnceLock::new(),
        };
        for lane in 1..=helpers {
            let (shared, builder) = (pool.shared.clone(), thread::Builder::new());
            pool.helpers
                .push(builder.name(format!("bayplan-{lane}")).spawn(move || shared.help(lane))?);
        }
        Ok(pool)
    }

    pub fn lanes(&self) -> usize {
        self.shared.cursors.len()
    }

    /// Runs each of `0..tasks` once, and returns when all are done. A task's panic is passed on.
    pub fn run(&self, tasks: usize, task: &Task<'_>) {
        let shared = &*self.shared;
        let alone = || (0..tasks).for_each(|index| task(index, 0));
        if tasks <= 1 || self.helpers.is_empty() {
            return alone();
        }
        if !self.generation.is_current() {
            let start = || Self::new(self.helpers.len()).ok().map(Box::new);
            let successor = self.successor.get_or_init(start).as_ref();
            return successor.map_or_else(alone, |pool| pool.run(tasks, task));
        }
        if shared.taken.swap(true, Acquire) {
            return alone();
        }

        let job = Job { tasks, task, panic: Mutex::new(None), timesheet: Timesheet::if_watching() };
        for (lane, cursor) in shared.cursors.iter().enumerate() {
            cursor.0.store(tasks * lane / self.lanes(), Relaxed);
        }
        shared.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.helpers.iter().take(tasks - 1).for_each(|helper| helper.thread().unpark());
        }

        shared.work(&job, 0);

        shared.state.fetch_and(!OPEN, SeqCst);
        let mut polls = 0;
        while shared.state.load(Acquire) & HELPERS_INSIDE != 0 {
            pause(&mut polls);
        }
        shared.taken.store(false, Release);
        if let Some(timesheet) = job.timesheet {
            timesheet.hand_in();
        }
        if let Ok(Some(payload)) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.generation.is_current() {
            return self.helpers.drain(..).for_each(std::mem::forget);
        }
        self.shared.stopping.store(true, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        for helper in self.helpers.drain(..) {
            // A helper passes its tasks' panics to their callers, so there is nothing to report.
            let _ = helper.join();
        }
    }
}

impl Shared {
    /// A helper's whole life.
    fn help(&self, lane: usize) {
        let mut last_job = 0;
        while let Some(state) = self.wait_for_job(last_job) {
            if self.state.compare_exchange(state, state + 1, Acquire, Relaxed).is_ok() {
                last_job = state / NEXT_JOB;
                // SAFETY: we entered while the job was open, and its caller stays in `run`, with
                // the job on its stack, until every helper has left.
                let job = unsafe { &*self.job.load(Relaxed) };
                let watched = job.timesheet.as_ref().map(|timesheet| (timesheet, Instant::now()));
                self.work(job, lane);
                if let Some((timesheet, start)) = watched {
                    timesheet.note_since(start);
                }
                self.state.fetch_sub(1, Release);
            }
        }
    }

    /// The state once a job after `last_job` is open, or `None` when the pool is dropped.
    fn wait_for_job(&self, last_job: u64) -> Option<u64> {
        let new_job = || {
            Some(self.state.load(SeqCst))
                .filter(|state| state & OPEN != 0 && state / NEXT_JOB != last_job)
        };
        let (mut since, mut polls) = (Instant::now(), 0);
        while !self.stopping.load(Relaxed) {
            if let Some(state) = new_job() {
                return Some(state);
            }
            if pause(&mut polls) && since.elapsed() > SPIN_TIME {
                // Announced before the last look, so a caller either is seen or sees the sleeper.
                self.sleepers.fetch_add(1, SeqCst);
                if new_job().is_none() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                since = Instant::now();
            }
        }
        None
    }

    /// Never unwinds, since the job must outlive everyone's use of it.
    fn work(&self, job: &Job<'_>, lane: usize) {
        let lanes = self.cursors.len();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for owner in (lane..lanes).chain(0..lane) {
                let end = job.tasks * (owner + 1) / lanes;
                let claims = std::iter::repeat_with(|| self.cursors[owner].0.fetch_add(1, Relaxed));
                claims.take_while(|&index| index < end).for_each(|index| (job.task)(index, lane));
            }
        }));
        if let Err(payload) = outcome
            && let Ok(mut slot) = job.panic.lock()
        {
            *slot = Some(payload);
        }
    }
}

/// Waits a moment. Now and then it gives the core away, in case the thread that it waits for needs
/// it, and returns true.
fn pause(polls: &mut u32) -> bool {
    *polls = (*polls + 1) % 256;
    if *polls == 0 {
        thread::yield_now()
    } else {
        hint::spin_loop()
    }
    *polls == 0
}

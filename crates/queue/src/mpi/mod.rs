//! Nodes that are the ranks of an MPI job.
//!
//! One thread carries all messages, on a communicator of its own, from the first queue until MPI ends.
//! The n-th queue of each rank talks to the n-th of the others, on *channel* n.

#![allow(unsafe_code)]

mod owned;
mod postman;
mod router;
mod wire;

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};

use mpi::ffi;
use parking_lot::Mutex;

pub(crate) use self::owned::OwnedCommunicator;
use crate::cluster::{Link, Message, Transport};
use crate::executor::Executor;
use crate::options::{MAX_NODES, check_count};
use crate::{Error, Options, Result};

static JOB: OnceLock<Result<Job>> = OnceLock::new();

struct Job {
    place: Place,
    orders: Sender<Order>,
    channels: AtomicU64,
    postman: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone, Copy)]
struct Place {
    rank: usize,
    ranks: usize,
    ranks_here: usize,
}

enum Order {
    Open(u64, Weak<Executor>),
    Send(usize, Vec<u8>),
    Exit,
}

#[derive(Debug)]
struct Channel(u64, Sender<Order>);

impl Transport for Channel {
    fn send(&self, node: usize, message: Message) {
        // This fails only while the process exits.
        let _ = self.1.send(Order::Send(node, wire::encode(self.0, message)));
    }
}

/// The executor of this rank's next queue.
pub(crate) fn join(options: &Options) -> Result<Arc<Executor>> {
    if mpi::environment::is_finalized() {
        return Err(Error::argument(
            "the program has ended MPI, so only a queue that is `alone` can start",
        ));
    }
    let job = JOB.get_or_init(start).as_ref().map_err(Error::clone)?;
    let Place { rank, ranks, ranks_here } = job.place;
    check_count("the number of ranks", ranks, MAX_NODES)?;
    let channel = job.channels.fetch_add(1, Ordering::Relaxed);
    let transport: Arc<dyn Transport> = Arc::new(Channel(channel, job.orders.clone()));
    let link = Link { node: rank, nodes: ranks, transport: (ranks > 1).then_some(transport) };
    let executor = Executor::from_options(options, link, ranks_here)?;
    let _ = job.orders.send(Order::Open(channel, Arc::downgrade(&executor)));
    Ok(executor)
}

fn start() -> Result<Job> {
    let is_programs = mpi::environment::is_initialized();
    if is_programs && !allows_threads() {
        return Err(Error::argument(
            "the program has started MPI for fewer threads than a queue needs\n\
             help: start it with `Threading::Multiple`",
        ));
    }
    let ((orders, inbox), (reply, answer)) = (mpsc::channel(), mpsc::channel());
    let builder = thread::Builder::new().name("bayplan MPI".to_owned());
    let postman = builder.spawn(move || postman::run(reply, &inbox)).map_err(Error::no_thread)?;
    let place = answer.recv().map_err(|_| Error::argument("MPI could not be started"))?;
    if is_programs {
        leave_at_finalize();
    }
    // SAFETY: `leave` does not unwind. If it cannot be registered, the launcher reports the rank.
    unsafe { libc::atexit(leave) };
    Ok(Job { place, orders, channels: AtomicU64::new(0), postman: Mutex::new(Some(postman)) })
}

fn allows_threads() -> bool {
    mpi::environment::threading_support() == mpi::Threading::Multiple
}

/// MPI begins to end by deleting the attributes of `MPI_COMM_SELF`, and still works while it does.
fn leave_at_finalize() {
    unsafe extern "C" fn on_delete(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        leave();
        ffi::MPI_SUCCESS as c_int
    }
    unsafe extern "C" fn on_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        is_copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes the address of its flag.
        unsafe { *is_copied = 0 };
        ffi::MPI_SUCCESS as c_int
    }
    let mut key = 0;
    // SAFETY: MPI is running, the key is made before it is used, and neither callback reads a value.
    unsafe {
        ffi::MPI_Comm_create_keyval(Some(on_copy), Some(on_delete), &raw mut key, null_mut());
        ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, null_mut());
    }
}

/// MPI can be started only once, so it must outlast every queue.
extern "C" fn leave() {
    if let Some(Ok(job)) = JOB.get()
        && let Some(postman) = job.postman.lock().take()
        && job.orders.send(Order::Exit).is_ok()
    {
        let _ = postman.join();
    }
}

//! Nodes that are the ranks of an MPI job.
//!
//! One thread owns MPI, from the first queue until the process exits. The n-th queue of each rank
//! talks to the n-th of the others, on *channel* n.

#![allow(unsafe_code)]

mod postman;
mod router;
mod wire;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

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
    let ((orders, inbox), (reply, answer)) = (mpsc::channel(), mpsc::channel());
    let builder = thread::Builder::new().name("bayplan MPI".to_owned());
    let postman = builder.spawn(move || postman::run(reply, &inbox)).map_err(Error::no_thread)?;
    let place = answer.recv().map_err(|_| {
        Error::argument("MPI has already been started, and the queue must be the one to do that")
    })?;
    // SAFETY: `leave` does not unwind. If it cannot be registered, the launcher reports the rank.
    unsafe { libc::atexit(leave) };
    Ok(Job { place, orders, channels: AtomicU64::new(0), postman: Mutex::new(Some(postman)) })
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

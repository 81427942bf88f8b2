//! The thread that sends and receives.

use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, MatchedReceiveVec, Source};

use super::router::Router;
use super::{Order, Place, wire};

/// MPI counts in 32 bits, so a longer message goes in pieces. Those of one sender keep their order.
const PIECE_BYTES: usize = 16 << 20;

const PIECE: mpi::Tag = 0;
const LAST_PIECE: mpi::Tag = 1;
const FAREWELL: mpi::Tag = 2;

/// MPI cannot wake a thread, so it is asked less and less often while nothing happens.
const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Bytes that MPI is still reading.
struct Sending {
    requests: Vec<Request<'static, [u8], StaticScope>>,
    _bytes: Vec<u8>,
}

struct Postman {
    world: SimpleCommunicator,
    router: Router,
    sending: Vec<Sending>,
    /// From each rank.
    pieces: Vec<Vec<u8>>,
}

/// Ends once every rank is exiting. It starts and ends MPI, unless the program has started it.
pub(super) fn run(reply: Sender<Place>, orders: &Receiver<Order>) {
    let _universe = mpi::initialize_with_threading(Threading::Multiple);
    // It takes any message on its communicator, and so must not share one with the program.
    let world = SimpleCommunicator::world().duplicate();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let _ = reply.send(Place { rank, ranks, ranks_here: world.split_shared(0).size() as usize });

    let (router, pieces) = (Router::default(), vec![Vec::new(); ranks]);
    let mut postman = Postman { world, router, sending: Vec::new(), pieces };
    let (mut last_work, mut is_exiting) = (Instant::now(), false);
    while !(is_exiting && postman.router.gone() == ranks - 1 && postman.sending.is_empty()) {
        let longest = if postman.sending.is_empty() { LONGEST_PAUSE } else { SHORTEST_PAUSE };
        let pause = (last_work.elapsed() / 8).clamp(SHORTEST_PAUSE, longest);
        for order in orders.recv_timeout(pause).into_iter().chain(orders.try_iter()) {
            match order {
                Order::Open(channel, executor) => postman.router.open(channel, executor),
                Order::Send(..) if is_exiting => {}
                Order::Send(to, bytes) => postman.send(to, bytes, LAST_PIECE),
                Order::Exit => {
                    let others = (0..ranks).filter(|&other| other != rank);
                    others.for_each(|other| postman.send(other, vec![0], FAREWELL));
                    is_exiting = true;
                }
            }
            last_work = Instant::now();
        }
        while postman.receive() {
            last_work = Instant::now();
        }
        postman.sending.retain_mut(Sending::is_under_way);
    }
}

impl Postman {
    fn send(&mut self, to: usize, bytes: Vec<u8>, last_tag: mpi::Tag) {
        // SAFETY: `Sending` keeps the bytes, unchanged, until all of its requests have finished.
        let lasting: &'static [u8] = unsafe { &*std::ptr::from_ref(&bytes[..]) };
        let (to, last) = (self.world.process_at_rank(to as i32), (bytes.len() - 1) / PIECE_BYTES);
        let requests = lasting.chunks(PIECE_BYTES).enumerate().map(|(index, piece)| {
            let tag = if index == last { last_tag } else { PIECE };
            to.immediate_send_with_tag(StaticScope, piece, tag)
        });
        self.sending.push(Sending { requests: requests.collect(), _bytes: bytes });
    }

    /// Returns whether there was anything.
    fn receive(&mut self) -> bool {
        let Some(probed) = self.world.any_process().immediate_matched_probe() else { return false };
        let (piece, status) = probed.matched_receive_vec::<u8>();
        let from = status.source_rank() as usize;
        let bytes = &mut self.pieces[from];
        match status.tag() {
            FAREWELL => self.router.bid_farewell(from),
            _ if bytes.is_empty() => *bytes = piece,
            _ => bytes.extend(piece),
        }
        if status.tag() == LAST_PIECE {
            let (channel, message) = wire::decode(std::mem::take(bytes));
            self.router.route(from, channel, message);
        }
        true
    }
}

impl Sending {
    fn is_under_way(&mut self) -> bool {
        self.requests = self.requests.drain(..).filter_map(|it| it.test().err()).collect();
        !self.requests.is_empty()
    }
}

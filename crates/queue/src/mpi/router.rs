//! Brings each message to its queue, which may not exist yet or any more.

use std::sync::Weak;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cluster::Message;
use crate::executor::Executor;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Router {
    inboxes: FxHashMap<u64, Inbox>,
    /// The ranks that are exiting.
    gone: Vec<usize>,
    /// The channels whose queues are gone.
    closed: FxHashSet<u64>,
}

#[derive(Default)]
struct Inbox {
    executor: Option<Weak<Executor>>,
    early: Vec<Message>,
    /// The ranks that have said where they stop.
    stopped: FxHashSet<usize>,
}

impl Router {
    pub fn gone(&self) -> usize {
        self.gone.len()
    }

    pub fn open(&mut self, channel: u64, executor: Weak<Executor>) {
        let is_closed =
            |inbox: &Inbox| inbox.executor.as_ref().is_some_and(|it| it.strong_count() == 0);
        self.closed
            .extend(self.inboxes.extract_if(|_, it| is_closed(it)).map(|(channel, _)| channel));
        let inbox = self.inboxes.entry(channel).or_default();
        inbox.executor = Some(executor);
        std::mem::take(&mut inbox.early).into_iter().for_each(|message| inbox.deliver(message));
        self.gone.iter().for_each(|&rank| inbox.lose(rank));
    }

    pub fn route(&mut self, from: usize, channel: u64, message: Message) {
        if !self.closed.contains(&channel) {
            let inbox = self.inboxes.entry(channel).or_default();
            inbox.stopped.extend(matches!(message, Message::Failure(..)).then_some(from));
            inbox.deliver(message);
        }
    }

    /// All else that the rank has sent came before this.
    pub fn bid_farewell(&mut self, rank: usize) {
        self.gone.push(rank);
        self.inboxes.values_mut().for_each(|inbox| inbox.lose(rank));
    }
}

impl Inbox {
    fn deliver(&mut self, message: Message) {
        match &self.executor {
            Some(executor) => {
                if let Some(executor) = executor.upgrade() {
                    executor.deliver(message);
                }
            }
            None => self.early.push(message),
        }
    }

    fn lose(&mut self, rank: usize) {
        if self.stopped.insert(rank) {
            let message = format!("node {rank} has exited, and did not make or drop this queue");
            self.deliver(Message::Failure(0, Error::new(ErrorKind::Cluster, message)));
        }
    }
}

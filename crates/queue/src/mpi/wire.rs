//! Messages as bytes: the elements, a header, and the header's length.
//!
//! With the header last, neither end has to move the elements. All ranks run the same program on
//! the same kind of processor, so this is no stored format.

use serde::{Deserialize, Serialize};

use crate::cluster::{Message, Parcel, Tag};
use crate::fingerprint::Fingerprint;
use crate::geometry::{Cuboid, MAX_AXES};
use crate::order::Id;
use crate::{Error, ErrorKind};

#[derive(Serialize, Deserialize)]
enum Header {
    Data { tag: Tag, sender: usize, start: [usize; MAX_AXES], end: [usize; MAX_AXES] },
    Receipt { receiver: usize, task: Id, bytes: usize },
    Failure(Id, #[serde(with = "Kind")] ErrorKind, String),
    Submitted(Fingerprint),
}

/// Spares the public type a serialised form that could never change.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum Kind {
    Argument,
    OverlappingWrites,
    UninitializedRead,
    OutsideRegion,
    Task,
    Resize,
    Resources,
    Cluster,
    Io,
    Device,
}

pub(super) fn encode(channel: u64, message: Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    let header = match message {
        Message::Data(tag, Parcel { sender, bounds: Cuboid { start, end }, bytes: elements }) => {
            bytes = elements;
            Header::Data { tag, sender, start, end }
        }
        Message::Receipt { receiver, task, bytes } => Header::Receipt { receiver, task, bytes },
        Message::Failure(task, error) => Header::Failure(task, error.kind(), error.to_string()),
        Message::Submitted(fingerprint) => Header::Submitted(fingerprint),
    };
    let mut tail = serde_json::to_vec(&(channel, header)).expect("it holds only numbers and text");
    tail.extend(tail.len().to_ne_bytes());
    bytes.reserve_exact(tail.len());
    bytes.extend(tail);
    bytes
}

pub(super) fn decode(mut bytes: Vec<u8>) -> (u64, Message) {
    const SAME_PROGRAM: &str = "all ranks run the same program";
    let (rest, len) = bytes.split_last_chunk().expect(SAME_PROGRAM);
    let elements = rest.len() - usize::from_ne_bytes(*len);
    let (channel, header) = serde_json::from_slice(&rest[elements..]).expect(SAME_PROGRAM);
    bytes.truncate(elements);
    let message = match header {
        Header::Data { tag, sender, start, end } => {
            Message::Data(tag, Parcel { sender, bounds: Cuboid { start, end }, bytes })
        }
        Header::Receipt { receiver, task, bytes } => Message::Receipt { receiver, task, bytes },
        Header::Failure(task, kind, text) => Message::Failure(task, Error::new(kind, text)),
        Header::Submitted(fingerprint) => Message::Submitted(fingerprint),
    };
    (channel, message)
}

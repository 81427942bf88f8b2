//! Where the finished tiles of one output go.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bayplan_arrays::{Array, Layout, Output, Resumption};

use super::shared_file::{SharedFile, agree, fail_together};
use super::source::Location;
use super::target::Target;
use crate::queue::Queue;
use crate::{Error, Result, TensorView};

pub(super) struct Sink {
    location: Location,
    store: Store,
}

enum Store {
    Npy(Box<SharedFile>),
    Chunked(Box<Output>),
    Array(Arc<dyn Array>),
}

impl Sink {
    /// All nodes call this together.
    pub fn create(
        queue: &mut Queue,
        target: &Target,
        layout: Layout,
        resumption: &Resumption,
    ) -> Result<Self> {
        let store = match &target.location {
            Location::Array(_, array) => Store::Array(array.clone()),
            Location::File(path) if target.is_chunked() => {
                Store::Chunked(Box::new(share(queue, path, layout, resumption)?))
            }
            Location::File(path) => Store::Npy(Box::new(SharedFile::create(
                queue,
                path,
                layout.element,
                &layout.shape,
            )?)),
        };
        Ok(Self { location: target.location.clone(), store })
    }

    /// Whether an earlier run has written `part`.
    pub fn has(&self, part: &[Range<usize>]) -> bool {
        matches!(&self.store, Store::Chunked(output) if output.has(part))
    }

    pub fn write(&self, part: &[Range<usize>], values: TensorView<'_>) -> Result<()> {
        match &self.store {
            _ if values.is_empty() => Ok(()),
            Store::Npy(file) => return file.write(part, values, part),
            Store::Chunked(output) => output.write(part, values.as_bytes()),
            Store::Array(array) => array.write(part, values),
        }
        .map_err(|cause| self.location.blame(Error::io(cause)))
    }

    /// Waits until every node has written all of its parts, and gives the files their names.
    pub fn finish(queue: &mut Queue, all: Vec<Self>) -> Result<()> {
        let (mut files, mut outputs) = (Vec::new(), Vec::new());
        for Self { location, store } in all {
            match store {
                Store::Npy(file) => files.push(*file),
                Store::Chunked(output) => outputs.push((location, output)),
                Store::Array(_) => {}
            }
        }
        let blame = |location: &Location, outcome: std::io::Result<()>| {
            outcome.map_err(|it| location.blame(Error::io(it)))
        };
        let flushed = outputs.iter().try_for_each(|(location, it)| blame(location, it.flush()));
        agree(queue, "flush chunks", flushed.map(|()| Vec::new()))?;
        let completed =
            outputs.iter_mut().try_for_each(|(location, it)| blame(location, it.complete()));
        fail_together(queue, completed)?;
        SharedFile::finish(queue, files)?;
        let published =
            outputs.into_iter().try_for_each(|(location, it)| blame(&location, it.publish()));
        agree(queue, "name results", published.map(|()| Vec::new())).map(drop)
    }

    /// Gives up, and leaves what a later run can resume.
    pub fn suspend(self) {
        if let Store::Chunked(output) = self.store {
            output.suspend();
        }
    }
}

/// Node 0 makes the output, and the others join it.
fn share(
    queue: &mut Queue,
    path: &Path,
    layout: Layout,
    resumption: &Resumption,
) -> Result<Output> {
    let (node, fault) = (queue.node(), |cause| Error::io(cause).in_file(path));
    let made = (node == 0).then(|| Output::create(path, layout.clone(), resumption).map_err(fault));
    let made = fail_together(queue, made.transpose())?;
    let name = made.as_ref().and_then(|output| output.folder().file_name());
    let name = name.unwrap_or_default().as_encoded_bytes().to_vec();
    let name = agree(queue, "name a folder", Ok(name))?.swap_remove(0);
    let join = || {
        Output::join(path, layout, Path::new(&*String::from_utf8_lossy(&name)), node).map_err(fault)
    };
    fail_together(queue, made.map_or_else(join, Ok))
}

//! A `.npy` file that all nodes write, whole or not at all.
//!
//! It grows under another name, and gets its header last, so that not even a killed process leaves
//! one that looks finished.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use bayplan_tensor::files::{destination, npy, partial_beside};
use bayplan_tensor::shape::{self, Dims, element_bytes};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::queue::Queue;
use crate::{ElementType, Error, Result, TensorView, files};

pub(crate) struct SharedFile {
    path: PathBuf,
    file: Mutex<File>,
    /// On node 0, which removes it when this is dropped.
    partial: Option<NamedTempFile>,
    header: Vec<u8>,
    shape: Dims,
}

impl SharedFile {
    pub fn create(
        queue: &mut Queue,
        path: impl AsRef<Path>,
        element: ElementType,
        shape: &[usize],
    ) -> Result<Self> {
        let given = path.as_ref();
        let fault = |cause| Error::io(cause).in_file(given);
        let made = (queue.node() == 0).then(|| partial_beside(given).map_err(fault)).transpose();
        let made = fail_together(queue, made)?;
        // Each node may reach the folder by another way, so only the name is passed on.
        let name = made.as_ref().and_then(|(_, partial)| partial.path().file_name());
        let name = name.unwrap_or_default().as_encoded_bytes().to_vec();
        let name = agree(queue, "name a file", Ok(name))?.swap_remove(0);

        let path = destination(given);
        let file =
            File::options().write(true).open(path.with_file_name(&*String::from_utf8_lossy(&name)));
        let file = file.map_err(|cause| {
            fault(io::Error::other(format!("{cause}: all nodes must see the same folder")))
        });
        let file = Mutex::new(fail_together(queue, file)?);
        let (header, shape) =
            (npy::header(element, shape).map_err(fault)?, shape.iter().copied().collect());
        Ok(Self { path, file, partial: made.map(|(_, partial)| partial), header, shape })
    }

    /// Writes `part` from `values`, which are the box `held` around it.
    pub fn write(
        &self,
        part: &[Range<usize>],
        values: TensorView<'_>,
        held: &[Range<usize>],
    ) -> Result<()> {
        let (len, [from, to]) = shape::runs(part, [held, &shape::whole(&self.shape)]);
        let (element, mut file) = (values.element_type(), self.file.lock());
        let (width, stored) = (element_bytes(element), npy::stored_type(element));
        for (from, to) in from.zip(to) {
            let run = &values.as_bytes()[from * width..][..len * width];
            let widen = || files::convert(TensorView::from_bytes(element, &[len], run)?, stored);
            let wide = (stored != element).then(widen).transpose()?;
            let at = SeekFrom::Start((self.header.len() + to * element_bytes(stored)) as u64);
            file.seek(at)
                .and_then(|_| file.write_all(wide.as_ref().map_or(run, |it| it.view().as_bytes())))
                .map_err(|cause| self.fault(cause))?;
        }
        Ok(())
    }

    /// Waits until every node has written all of its parts, and gives the files their names.
    pub fn finish(queue: &mut Queue, all: Vec<Self>) -> Result<()> {
        // A network's file system may report a full disk, and show data to others, only now.
        let sync = |it: &Self| it.file.lock().sync_data().map_err(|cause| it.fault(cause));
        agree(queue, "flush files", all.iter().try_for_each(sync).map(|()| Vec::new()))?;
        let published = all.into_iter().try_for_each(Self::publish);
        agree(queue, "name files", published.map(|()| Vec::new())).map(drop)
    }

    fn publish(mut self) -> Result<()> {
        let Some(mut partial) = self.partial.take() else { return Ok(()) };
        let written = partial.write_all(&self.header).and_then(|()| partial.as_file().sync_data());
        written
            .and_then(|()| Ok(partial.persist(&self.path).map(drop)?))
            .map_err(|it| self.fault(it))
    }

    fn fault(&self, cause: io::Error) -> Error {
        Error::io(cause).in_file(&self.path)
    }
}

/// Returns `own`, and stops the other nodes if that is an error. It does not wait for them, but
/// fails if one is known to have failed.
pub(super) fn fail_together<T>(queue: &mut Queue, own: Result<T>) -> Result<T> {
    let own = own.inspect_err(|error| queue.abort(error))?;
    queue.check()?;
    Ok(own)
}

/// Waits for the bytes of every node, or the error of any.
pub(super) fn agree(queue: &mut Queue, name: &str, own: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
    let own = fail_together(queue, own)?;
    let (group, (reply, answer)) = (queue.collective_group(), mpsc::channel());
    queue.collective(
        name,
        &group,
        (),
        move |nodes, ()| Ok(reply.send(nodes.all_gather(&own)?)?),
    )?;
    queue.wait()?;
    answer.try_recv().map_err(|_| Error::argument("a dry run cannot write a file"))
}

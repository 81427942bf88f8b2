//! Runs tiles while one thread reads the next and another writes the last.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{panic, thread};

use bayplan_arrays::ChunkCache;
use bayplan_arrays::boxes::Ranges;
use bayplan_memory::trim_heap;

use super::job::Job;
use super::sink::Sink;
use super::source::Piece;
use crate::{Error, ErrorKind, Result, Tensor};

/// The allocator keeps the holes that freed tiles leave among cached chunks, and no limit counts
/// those. From this size on, they are given back after each tile.
const TRIMMED_BYTES: usize = 1 << 20;

/// For each output that has a sink, a box of its file and the values for it.
type Staged = Vec<(Ranges, Tensor)>;

/// `sinks` are those of the outputs that have a target. `report` is called after each tile.
pub(super) fn run(
    job: &Job,
    sinks: &[Sink],
    tiles: &[usize],
    report: impl FnMut() -> Result<()>,
) -> Result<()> {
    // The channels hold nothing, so each thread is at most one tile ahead of the next.
    let ((to_compute, pieces), (to_write, results)) =
        (mpsc::sync_channel(0), mpsc::sync_channel::<Staged>(0));
    thread::scope(|scope| {
        let no_thread = |cause| {
            Error::new(ErrorKind::Resources, format!("a thread cannot be started: {cause}"))
        };
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let reader =
            named("bayplan reader").spawn_scoped(scope, move || read(job, tiles, &to_compute));
        let writer = named("bayplan writer").spawn_scoped(scope, move || {
            results.iter().try_for_each(|staged| {
                sinks
                    .iter()
                    .zip(&staged)
                    .try_for_each(|(sink, (part, values))| sink.write(part, values.view()))
            })
        });
        let channels = (pieces, to_write);
        let (_reader, writer) = (reader.map_err(no_thread)?, writer.map_err(no_thread)?);
        let computed = compute(job, tiles, channels, report);
        writer.join().unwrap_or_else(|it| panic::resume_unwind(it)).and(computed)
    })
}

fn read(job: &Job, tiles: &[usize], to_compute: &SyncSender<Result<Vec<Piece>>>) {
    let mut caches: Vec<_> =
        job.caches().into_iter().map(|[bytes, _]| ChunkCache::new(bytes)).collect();
    for &tile in tiles {
        let sources = job.sources.iter().zip(&mut caches).enumerate();
        let pieces: Result<_> = sources
            .map(|(input, (source, cache))| source.read(&job.tiling.read(tile, input), cache))
            .collect();
        let has_failed = pieces.is_err();
        if to_compute.send(pieces).is_err() || has_failed {
            return;
        }
    }
}

fn compute(
    job: &Job,
    tiles: &[usize],
    (pieces, to_write): (Receiver<Result<Vec<Piece>>>, SyncSender<Staged>),
    mut report: impl FnMut() -> Result<()>,
) -> Result<()> {
    // The writer's own error is the one that is reported.
    let write = |staged| to_write.send(staged).map_err(|_| Error::argument("the writer has ended"));
    let mut worker = job.tiling.worker(job.caches().iter().map(|[_, more]| more).sum())?;
    let targets =
        || job.targets.iter().enumerate().filter_map(|(output, it)| Some((output, it.as_ref()?)));
    for (&tile, pieces) in tiles.iter().zip(pieces) {
        let (pieces, mut staged) = (pieces?, Staged::new());
        worker(tile, &pieces, &mut |output, part, values, held| {
            if staged.is_empty() {
                // Once the writer takes this, it has freed the last tile's results.
                write(Staged::new())?;
                staged = targets()
                    .map(|(at, it)| it.stage(&job.tiling.kept(tile, at)))
                    .collect::<Result<_>>()?;
            }
            let input = (&job.sources[job.leader], &pieces[job.leader]);
            let own = targets().zip(&mut staged).find(|((at, _), _)| *at == output);
            own.map_or(Ok(()), |((_, target), staged)| {
                target.encode(part, (values, held), staged, input)
            })
        })?;
        let is_large = pieces.iter().any(|it| it.values.view().as_bytes().len() >= TRIMMED_BYTES);
        drop(pieces);
        if is_large {
            trim_heap();
        }
        write(staged)?;
        report()?;
    }
    Ok(())
}

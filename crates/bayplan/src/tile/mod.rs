//! Streams files that outgrow memory through a function.

mod axes;
mod encoder;
mod exact;
mod job;
mod options;
mod order;
mod pipeline;
mod pixels;
mod shared_file;
mod sink;
mod sizes;
mod source;
mod target;
mod tiling;
mod windows;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use bayplan_arrays::Resumption;
pub use bayplan_arrays::{Array, Compression};

use self::job::Job;
pub use self::options::{Blend, Encoding, Padding, PixelOptions, Windows};
pub(crate) use self::shared_file::SharedFile;
use self::shared_file::{agree, fail_together};
use self::sink::Sink;
use self::source::Location;
use crate::queue::{self, Queue};
use crate::{Error, ErrorKind, Function, Result};

/// One run of a [`Function`] from files into others, in tiles that leave no seams.
///
/// A file is a `.npy` file, a PNG or JPEG image, or with the feature `formats` a TIFF or a Zarr.
/// The weights, the working memory, and all that is read and written stay within the function's
/// [memory limit](crate::Options::memory_limit). Without one, a tile takes up to 1 GiB. Under
/// `mpirun`, with the feature `mpi`, the ranks share the tiles, and all must see the same files.
///
/// ```no_run
/// # use bayplan::{Model, Options};
/// let function = Model::load("unet.onnx")?.compile(&Options::new().memory_limit(256 << 20))?;
/// function.tiled().input("image", "slide.tif").output("mask", "mask.tif").run()?;
/// # Ok::<(), bayplan::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing happens before `run`"]
pub struct TiledRun {
    function: Function,
    inputs: Vec<(String, Location)>,
    outputs: Vec<(String, Location)>,
    pixels: PixelOptions,
    padding: Padding,
    multiple: usize,
    windows: Option<Windows>,
    encoding: Encoding,
    compression: Option<Compression>,
    resumes: bool,
    is_alone: bool,
}

/// How far a [`TiledRun`] has come.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TileProgress {
    /// The tiles that are finished, if all nodes are as far as this one.
    pub done: usize,
    /// The tiles of all nodes.
    pub tiles: usize,
    /// What the largest tile reads of the largest input, halo included.
    pub tile_shape: Vec<usize>,
    /// This process's rank in an MPI job, or else 0.
    pub node: usize,
    /// Those of `done` that an earlier run had finished.
    pub resumed: usize,
    /// The shape that the largest input is padded to, if it is.
    pub padded_shape: Option<Vec<usize>>,
    /// The work of all tiles, over that with no halo or window computed twice.
    pub work_ratio: f64,
    /// If much work is repeated, a memory limit in bytes under which little would be.
    pub suggested_limit: Option<usize>,
}

impl Function {
    /// Begins a run from files into files.
    pub fn tiled(&self) -> TiledRun {
        TiledRun {
            function: self.clone(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            pixels: PixelOptions::new(),
            padding: Padding::default(),
            multiple: 1,
            windows: None,
            encoding: Encoding::default(),
            compression: None,
            resumes: false,
            is_alone: false,
        }
    }
}

impl TiledRun {
    /// Reads the input `name` from a file. Its channels move to where the model has them, and axes of
    /// length 1 are added. Floats and integers of another width are [converted](crate::files::convert),
    /// and [levels](PixelOptions) become floats.
    pub fn input(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.inputs.push((name.into(), Location::File(path.into())));
        self
    }

    /// Writes the output `name` to a file. Those that are not given are dropped, but must still be such
    /// that they can be cut. [`Options::outputs`](crate::Options::outputs) leaves them out altogether.
    pub fn output(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.outputs.push((name.into(), Location::File(path.into())));
        self
    }

    /// Reads the input `name` from an array, which is treated as a file would be.
    pub fn input_array(mut self, name: &str, array: Arc<dyn Array>) -> Self {
        self.inputs.push((name.to_owned(), Location::Array(name.to_owned(), array)));
        self
    }

    /// Fills an array with the output `name`. Its channels may be first or last, and its axes of
    /// length 1 do not count. After an error it may be partly filled.
    pub fn output_array(mut self, name: &str, array: Arc<dyn Array>) -> Self {
        self.outputs.push((name.to_owned(), Location::Array(name.to_owned(), array)));
        self
    }

    /// Sets how the pixels are treated, in each input of floats or `u8` that has the most axes.
    pub fn pixels(mut self, options: PixelOptions) -> Self {
        self.pixels = options;
        self
    }

    /// Sets what an input is padded with, where the model does not take its size.
    pub fn padding(mut self, padding: Padding) -> Self {
        self.padding = padding;
        self
    }

    /// Pads each axis but the batch and the channels to a multiple of `len`, even where the model
    /// takes it as it is. The results are cropped back. Windows need no such padding, and get none.
    pub fn pad_to_multiple(mut self, len: usize) -> Self {
        self.multiple = len;
        self
    }

    /// Blends overlapping windows, in place of tiles that give the result of the whole run.
    pub fn windows(mut self, windows: Windows) -> Self {
        self.windows = Some(windows);
        self
    }

    /// Sets how all results are stored.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = encoding;
        self
    }

    /// Sets how TIFF and Zarr results are compressed.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = Some(compression);
        self
    }

    /// Goes on with a run into Zarr that was stopped, if there was one. It must have had the same
    /// options and files. What is not in a file cannot be compared, and is taken to be the same.
    pub fn resume(mut self, resumes: bool) -> Self {
        self.resumes = resumes;
        self
    }

    /// Keeps the run to this process, so that each rank of an MPI job can have files of its own.
    pub fn alone(mut self, is_alone: bool) -> Self {
        self.is_alone = is_alone;
        self
    }

    /// Runs every tile, and only then gives the new files their names.
    ///
    /// # Errors
    ///
    /// An output must not be write-protected, an input, or a file of the model.
    ///
    /// If no tile fits the limit, the message names the node that keeps each axis whole. After an
    /// error the files that were there before are as they were, unless it came between renaming two.
    pub fn run(self) -> Result<TileProgress> {
        self.run_with_progress(|_| ControlFlow::Continue(()))
    }

    /// The same, with `report` called before the first tile and after each. If it breaks, the run
    /// ends with an error of the kind [`Interrupted`](ErrorKind::Interrupted).
    pub fn run_with_progress(
        self,
        mut report: impl FnMut(&TileProgress) -> ControlFlow<()>,
    ) -> Result<TileProgress> {
        let queue = &mut Queue::new(&queue::Options::new().threads(1).alone(self.is_alone))?;
        let (node, nodes) = (queue.node(), queue.nodes());
        let job = fail_together(queue, Job::plan(&self, nodes))?;
        let sinks = self.create_sinks(queue, &job)?;

        // Neighbours share chunks and sums, so each node takes tiles that follow each other.
        let mut progress = job.progress(node);
        let share = progress.tiles * node / nodes..progress.tiles * (node + 1) / nodes;
        let is_done = |&tile: &usize| {
            self.resumes && sinks.iter().zip(job.stored_boxes(tile)).all(|(sink, it)| sink.has(&it))
        };
        let tiles: Vec<_> = share.clone().filter(|tile| !is_done(tile)).collect();
        let (all, mut done) = (progress.tiles, share.len() - tiles.len());
        let of_all = |done: usize| (done * all).checked_div(share.len()).unwrap_or(all);
        progress.resumed = if share.is_empty() { 0 } else { of_all(done) };
        let mut step = || {
            progress.done = of_all(done);
            done += 1;
            match report(&progress) {
                ControlFlow::Continue(()) => Ok(queue.check()?),
                ControlFlow::Break(()) => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
            }
        };
        let outcome = step().and_then(|()| pipeline::run(&job, &sinks, &tiles, step));
        drop(job);
        // Another node's failure may be an interruption too.
        match agree(queue, "end tiles", outcome.map(|()| Vec::new())) {
            Ok(_) => Sink::finish(queue, sinks).map(|()| progress),
            Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Task) => {
                sinks.into_iter().for_each(Sink::suspend);
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// One for each output that is written, once all nodes are known to have the same plan.
    fn create_sinks(&self, queue: &mut Queue, job: &Job) -> Result<Vec<Sink>> {
        let targets =
            job.targets.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let layouts = targets.map(|(at, it)| (it, it.layout(|axis| job.tiling.grain(at, axis))));
        let layouts: Vec<_> = layouts.collect();
        let (summary, settings) = (job.tiling.summary(), self.settings());
        let locations =
            self.inputs.iter().chain(&self.outputs).filter(|it| matches!(it.1, Location::File(_)));
        let plan = format!(
            "{settings} {:?} {:?} {} {:?}",
            Vec::from_iter(locations),
            Vec::from_iter(layouts.iter().map(|(_, it)| (it.shape, it.chunk))),
            summary.tiles,
            summary.reads,
        );
        if agree(queue, "compare tiles", Ok(plan.clone().into()))?
            .iter()
            .any(|it| it != plan.as_bytes())
        {
            let cause = "the nodes differ in their files or tiles: give all the same paths, limit and threads";
            return Err(Error::argument(cause));
        }
        let is_resumable = queue.node() == 0
            && layouts.iter().any(|(_, it)| it.format == bayplan_arrays::Format::Zarr);
        let fingerprint = if is_resumable { self.fingerprint() } else { String::new() };
        let resumption = Resumption { fingerprint, is_wanted: self.resumes };
        layouts
            .into_iter()
            .map(|(it, layout)| Sink::create(queue, it, layout, &resumption))
            .collect()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/large-data.md")]
struct Manual;

//! Streams files that outgrow memory through a function.

mod shared_file;
mod source;

use std::ops::ControlFlow;
use std::path::PathBuf;

pub(crate) use self::shared_file::SharedFile;
use self::shared_file::{agree, fail_together};
use self::source::Source;
use crate::parts::{Grid, Whole, Workspace, shape_of};
use crate::queue::{self, Queue};
use crate::{Error, ErrorKind, Function, Result};

/// One run of a [`Function`] from `.npy` files into others, in tiles that leave no seams.
///
/// The weights, and one tile's inputs, outputs and working memory, stay within the function's
/// [memory limit](crate::Options::memory_limit). Without one, a tile takes up to 1 GiB. Under
/// `mpirun`, with the feature `mpi`, the ranks share the tiles, and all must see the same files.
///
/// ```no_run
/// # use bayplan::{Model, Options};
/// let function = Model::load("unet.onnx")?.compile(&Options::new().memory_limit(256 << 20))?;
/// function.tiled().input("image", "slide.npy").output("mask", "mask.npy").run()?;
/// # Ok::<(), bayplan::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing happens before `run`"]
pub struct TiledRun {
    function: Function,
    inputs: Vec<(String, PathBuf)>,
    outputs: Vec<(String, PathBuf)>,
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
}

impl Function {
    /// Begins a run from files into files.
    pub fn tiled(&self) -> TiledRun {
        TiledRun {
            function: self.clone(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            is_alone: false,
        }
    }
}

impl TiledRun {
    /// Reads the input `name` from a file, in either byte order and either axis order. Floats and
    /// integers of another width are [converted](crate::files::convert). Axes of length 1 that the
    /// input has before the file's are added.
    pub fn input(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.inputs.push((name.into(), path.into()));
        self
    }

    /// Writes the output `name` to a file. Those that are not given are dropped, but must still be such
    /// that they can be cut. [`Options::outputs`](crate::Options::outputs) leaves them out altogether.
    pub fn output(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.outputs.push((name.into(), path.into()));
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
        let opened = self.open(queue.nodes());
        let (whole, grid, mut sources, paths) = fail_together(queue, opened)?;
        let plan = format!("{self:?} {:?} {grid:?}", whole.inputs).into_bytes();
        if agree(queue, "compare tiles", Ok(plan.clone()))?.iter().any(|other| *other != plan) {
            let cause = "the nodes differ in their files or tiles: give all the same paths, limit and threads";
            return Err(Error::argument(cause));
        }
        let mut targets = Vec::new();
        for ((path, info), shape) in paths.iter().zip(self.function.outputs()).zip(&whole.outputs) {
            let create = |path| SharedFile::create(queue, path, info.element_type(), shape);
            targets.push(path.map(create).transpose()?);
        }

        let tile_shape = shape_of(&whole.read(whole.leader, &grid.largest(&whole))).to_vec();
        let (node, nodes, tiles) = (queue.node(), queue.nodes(), grid.len());
        let mut progress = TileProgress { done: 0, tiles, tile_shape, node };
        let mut report = |progress: &TileProgress| match report(progress) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
        };
        let workspace = report(&progress).and_then(|()| Workspace::new(&whole, &grid));
        let mut workspace = fail_together(queue, workspace)?;
        for first in (0..tiles).step_by(nodes) {
            let own = (first + node < tiles).then(|| {
                workspace.run(
                    &grid.tile(first + node),
                    |input, part, bytes| sources[input].read(part, bytes),
                    |output, part, values, held| {
                        targets[output].as_ref().map_or(Ok(()), |it| it.write(part, values, held))
                    },
                )
            });
            progress.done = tiles.min(first + nodes);
            fail_together(queue, own.unwrap_or(Ok(())).and_then(|()| report(&progress)))?;
        }
        drop(workspace);
        SharedFile::finish(queue, targets.into_iter().flatten().collect())?;
        Ok(progress)
    }

    /// Returns a path for each output that has one.
    #[allow(clippy::type_complexity)]
    fn open(&self, nodes: usize) -> Result<(Whole, Grid, Vec<Source>, Vec<Option<&PathBuf>>)> {
        let (compiled, mut inputs, mut outputs) = (self.function.first()?, Vec::new(), Vec::new());
        compiled
            .inputs
            .arrange(self.inputs.iter().map(|(name, path)| (name, path)), &mut inputs)?;
        compiled.inputs.require_all(&inputs)?;
        compiled.outputs.arrange(self.outputs.iter().map(|(name, it)| (name, it)), &mut outputs)?;
        if self.outputs.is_empty() {
            return Err(Error::argument("no output is given a file"));
        }
        let mut in_use = compiled.sources.clone();
        self.inputs.iter().for_each(|(_, path)| in_use.protect("an input", path));
        for (_, path) in &self.outputs {
            in_use.claim(path).map_err(|cause| Error::io(cause).in_file(path))?;
        }
        let open = |(at, path): (usize, &&PathBuf)| Source::open(path, &compiled.inputs, at);
        let sources = inputs.iter().flatten().enumerate().map(open).collect::<Result<Vec<_>>>()?;
        let mut whole = Whole::new(&self.function, sources.iter().map(|it| it.shape).collect())?;
        whole.is_fortran = sources[whole.leader].header.is_fortran;
        let grid = Grid::plan(&whole, whole.all_steps(), nodes)?;
        Ok((whole, grid, sources, outputs))
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/large-data.md")]
struct Manual;

//! A tiled run that is planned: its files are open, and its tiles are chosen.

use std::fmt::Write;
use std::path::Path;

use bayplan_arrays::Format;
use bayplan_arrays::boxes::Ranges;
use bayplan_graph::cutting::Ruler;
use bayplan_tensor::files::destination;
use bayplan_tensor::shape::{self, Dims};

use super::exact::ExactTiles;
use super::sizes::Sizes;
use super::source::{Location, Source};
use super::target::{Extent, Target};
use super::tiling::{Ends, Tiling};
use super::windows::{BlendedWindows, Geometry};
use super::{PixelOptions, TileProgress, TiledRun};
use crate::parts::{Room, Whole, largest_input};
use crate::{ElementType, Error, ErrorKind, Result};

const WINDOWS_HELP: &str = "\nhelp: overlapping windows (`--window`) suit any model, but do not give the whole run's result";

pub(super) struct Job {
    pub sources: Vec<Source>,
    /// The largest of them.
    pub leader: usize,
    /// For each output.
    pub targets: Vec<Option<Target>>,
    pub tiling: Box<dyn Tiling>,
    /// The largest input's shape, if it is padded.
    padded: Option<Dims>,
    room: Room,
}

impl Job {
    pub fn plan(run: &TiledRun, nodes: usize) -> Result<Self> {
        Whole::check_function(&run.function)?;
        let (function, (inputs, outputs)) = (&run.function, run.locations()?);
        let most_axes = function.inputs().iter().map(|info| info.shape().len()).max();
        let mut sources = Vec::new();
        for (position, (location, info)) in inputs.into_iter().zip(function.inputs()).enumerate() {
            let is_image = Some(info.shape().len()) == most_axes
                && (info.element_type().is_float()
                    || info.element_type() == ElementType::U8
                    || function.inputs().len() == 1);
            let pixels = if is_image { &run.pixels } else { &PixelOptions::new() };
            let mut source = Source::open(location, &function.first()?.inputs, position, pixels)?;
            source.padding = run.padding;
            sources.push(source);
        }
        let leader = largest_input(&Vec::from_iter(sources.iter().map(|it| it.shape)))?;
        let targets = |sources: &[Source], extents: &[Extent]| {
            let target = |(at, location): (usize, &Option<&Location>)| {
                let result = (function.outputs()[at].element_type(), extents[at].clone());
                location
                    .map(|it| {
                        Target::new(it, result, &sources[leader], (run.encoding, run.compression))
                    })
                    .transpose()
            };
            outputs.iter().enumerate().map(target).collect::<Result<Vec<_>>>()
        };
        let (room, mut padded) = (Room::of(function)?, None);
        let (targets, tiling): (_, Box<dyn Tiling>) = if let Some(windows) = &run.windows {
            let geometry = Geometry::new(function, windows, &mut sources, leader)?;
            let targets = targets(&sources, &geometry.extents)?;
            let tiling =
                BlendedWindows::plan(geometry, Ends { sources: &sources, targets: &targets });
            (targets, Box::new(tiling.map_err(|error| with_hints(error, &sources, room, false))?))
        } else {
            let (mut whole, extents) = pad(run, &sources, leader)?;
            padded = Some(whole.inputs[leader]).filter(|it| *it != sources[leader].shape);
            let is_rigid = sources[leader]
                .arrangement
                .spatial()
                .into_iter()
                .any(|axis| whole.cut_along(axis).is_err());
            let targets = targets(&sources, &extents)?;
            whole.keep_whole("a result needs all of the channels at once", |cut| {
                let is_needed = |(target, ruler): (&Option<Target>, &Ruler)| {
                    target.as_ref().and_then(Target::whole_axis) == Some(ruler.axis)
                };
                targets.iter().zip(&cut.outputs).any(is_needed)
            });
            let tiling =
                ExactTiles::plan(whole, Ends { sources: &sources, targets: &targets }, nodes);
            (
                targets,
                Box::new(tiling.map_err(|error| with_hints(error, &sources, room, is_rigid))?),
            )
        };
        if let Some(target) =
            targets.iter().flatten().find(|it| room.is_limit && it.assembly_bytes() > room.bytes)
        {
            let error = room.refusal(target.assembly_bytes());
            let message = format!(
                "{error}\nhelp: a PNG or JPEG image is whole in memory, and a TIFF or Zarr is not"
            );
            return Err(target.location.blame(Error::new(error.kind(), message)));
        }
        Ok(Self { sources, leader, targets, tiling, padded, room })
    }

    pub fn progress(&self, node: usize) -> TileProgress {
        let summary = self.tiling.summary();
        let limit = summary.ample_bytes.filter(|&bytes| bytes > self.room.bytes);
        TileProgress {
            done: 0,
            tiles: summary.tiles,
            tile_shape: summary.reads[self.leader].to_vec(),
            node,
            resumed: 0,
            padded_shape: self.padded.map(|shape| shape.to_vec()),
            work_ratio: summary.work_ratio,
            suggested_limit: limit.map(|bytes| bytes.saturating_add(self.room.weight_bytes)),
        }
    }

    /// For each source, the bytes of its cache, and how many of them the plan does not count. A cache
    /// that holds a row of tiles reads each chunk once.
    pub fn caches(&self) -> Vec<[usize; 2]> {
        let summary = self.tiling.summary();
        // The rest is for the program, the allocator, and loops that take more than was guessed.
        let share = summary.spare_bytes / 2 / self.sources.len();
        let sizes = |(source, tile): (&Source, &Dims)| {
            let mut row = source.shape;
            if let Some(axis) = (0..row.len()).find(|&axis| tile[axis] < row[axis]) {
                row[..=axis].copy_from_slice(&tile[..=axis]);
            }
            let least = source.cache_bytes(tile);
            // A part of a row would be pushed out before the next row came to it.
            let row = source.cache_bytes(&row);
            let more = if row <= share { row.saturating_add(least) } else { least }.min(share);
            [least + more, more]
        };
        self.sources.iter().zip(&summary.reads).map(sizes).collect()
    }

    /// What a tile writes of each output that has a target.
    pub fn stored_boxes(&self, tile: usize) -> impl Iterator<Item = Ranges> {
        let targets = self.targets.iter().enumerate();
        targets.filter_map(move |(output, it)| {
            Some(it.as_ref()?.stored_box(&self.tiling.kept(tile, output)))
        })
    }
}

/// The run on inputs that are padded as the model needs, and its outputs without that padding.
fn pad(run: &TiledRun, sources: &[Source], leader: usize) -> Result<(Whole, Vec<Extent>)> {
    let (function, source) = (&run.function, &sources[leader]);
    let (shapes, arrangement) =
        (Vec::from_iter(sources.iter().map(|it| it.shape)), &source.arrangement);
    if run.multiple == 0 {
        return Err(Error::argument("an input cannot be padded to a multiple of 0"));
    }
    let padded = Sizes { function, inputs: &shapes, leader, arrangement }.padded(run.multiple);
    let mut whole = Whole::new(function, padded).map_err(|error| {
        let dims = function.inputs()[leader].shape();
        let misfits = |axis: usize| dims[axis].fixed().is_some_and(|len| len != source.shape[axis]);
        let help = if arrangement.spatial().into_iter().any(misfits) { WINDOWS_HELP } else { "" };
        Error::new(error.kind(), format!("{error}{help}"))
    })?;
    whole.is_fortran = source.metadata.is_fortran;
    let links =
        Sizes { function, inputs: &whole.inputs, leader, arrangement }.links(&whole.outputs);
    let extents = whole.outputs.iter().zip(links).map(|(shape, links)| {
        let mut crop = shape::whole(shape);
        for (range, link) in
            crop.iter_mut().zip(&links).filter_map(|(range, link)| Some((range, (*link)?)))
        {
            let padding = (whole.inputs[leader][link.axis] - source.shape[link.axis]) as f64;
            // The margin keeps a quotient that is whole from rounding down.
            range.end = range.end.saturating_sub((padding / link.scaling.size + 1e-6) as usize);
        }
        Extent { crop, links }
    });
    let extents = extents.collect();
    Ok((whole, extents))
}

/// Says what else would help a run that does not fit its limit.
fn with_hints(error: Error, sources: &[Source], room: Room, is_rigid: bool) -> Error {
    if error.kind() != ErrorKind::Resources {
        return error;
    }
    let chunks: String = sources.iter().filter_map(|it| it.chunk_hint(room.bytes)).collect();
    Error::new(error.kind(), format!("{error}{chunks}{}", if is_rigid { WINDOWS_HELP } else { "" }))
}

impl TiledRun {
    /// Those of the inputs, and of the outputs that have one. No output replaces what is in use.
    fn locations(&self) -> Result<(Vec<&Location>, Vec<Option<&Location>>)> {
        let (compiled, mut inputs, mut outputs) = (self.function.first()?, Vec::new(), Vec::new());
        compiled.inputs.arrange(self.inputs.iter().map(|(name, it)| (name, it)), &mut inputs)?;
        compiled.inputs.require_all(&inputs)?;
        compiled.outputs.arrange(self.outputs.iter().map(|(name, it)| (name, it)), &mut outputs)?;
        if self.outputs.is_empty() {
            return Err(Error::argument("no output is given a file"));
        }
        let mut in_use = compiled.sources.clone();
        for (_, location) in &self.inputs {
            if let (Location::File(path), Some(format)) = (location, location.format()?) {
                in_use.protect("an input", format.storage(path));
            }
        }
        for (_, location) in &self.outputs {
            let is_zarr = location.format()? == Some(Format::Zarr);
            if self.resumes && !is_zarr {
                return Err(location.blame(Error::argument("only a run into Zarr can be resumed")));
            }
            let Location::File(path) = location else { continue };
            let claimed = if is_zarr { in_use.claim_folder(path) } else { in_use.claim(path) };
            claimed.map_err(|cause| Error::io(cause).in_file(path))?;
        }
        Ok((inputs.into_iter().flatten().collect(), outputs))
    }

    /// The options that decide the results, and the names of the inputs and outputs.
    pub(super) fn settings(&self) -> String {
        let Self { function, pixels, padding, multiple, windows, encoding, compression, .. } = self;
        format!(
            "{:?} {:?} {pixels:?} {padding:?} {multiple} {windows:?} {encoding:?} {compression:?}",
            function.inputs(),
            function.outputs()
        )
    }

    /// The settings, and when each file that is read was last changed.
    pub(super) fn fingerprint(&self) -> String {
        let inputs = self.inputs.iter().filter_map(|(_, location)| match location {
            Location::File(path) => Some(location.format().ok()??.storage(path)),
            Location::Array(..) => None,
        });
        let files = self
            .function
            .first()
            .into_iter()
            .flat_map(|it| it.sources.paths())
            .map(Path::to_owned)
            .chain(inputs);
        files.fold(self.settings(), |mut text, path| {
            let _ = write!(text, " {:?} {:?}", destination(&path), stamp(&path));
            text
        })
    }
}

/// The length of a file and the time of its last change. A folder changes whenever one of its
/// entries is replaced, so its files need not be looked at.
fn stamp(path: &Path) -> Option<(u64, std::time::SystemTime)> {
    let metadata = path.metadata().ok()?;
    let own = (if metadata.is_dir() { 0 } else { metadata.len() }, metadata.modified().ok()?);
    let entries = path.read_dir().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
    folders.filter_map(|entry| stamp(&entry.path())).chain([own]).max()
}

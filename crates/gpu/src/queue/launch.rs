//! Running one chunk of a kernel.

use bayplan_queue::Result;
use bayplan_queue::device::{self, Launch, Part, Shader};

use super::arguments::{Arguments, UNIFORM_BYTES};
use super::binding::Binding;
use super::grid::Group;
use super::shader::{Reach, Variant};
use super::storage::{Allocation, Memory};
use super::{copy, kind_of, reduction};
use crate::GpuError;

/// A chunk that touches more than can be bound is cut into up to so many parts.
const MOST_PARTS: usize = 1024;

/// What one part of a chunk binds.
struct Bound {
    part: Part,
    /// One for each allocation, since a dispatch cannot both read a buffer and write it through two.
    bindings: Vec<Binding>,
    reaches: Vec<Option<Reach>>,
}

pub(super) fn launch(memory: &Memory, launch: &Launch<'_>) -> Result<()> {
    let failure = |cause: GpuError| {
        device::error(kind_of(&cause), format!("task `{}` failed: {cause}", launch.name()))
    };
    let Some(shader) = launch.shader() else {
        return Err(failure(GpuError::Refused("a GPU runs only WGSL".to_owned())));
    };
    let (limit, mut count) = (memory.gpu().abilities().binding_bytes, 1);
    loop {
        let parts = Vec::from_iter(launch.parts(count)?.into_iter().map(|it| bind(launch, it)));
        match parts.iter().find_map(|bound| bound.over(limit)) {
            None => {
                let mut totals = Vec::from_iter(
                    (0..launch.partial_results().len()).map(|at| launch.fold(at, &[])),
                );
                let run = |bound| run(memory, launch, shader, bound, &mut totals);
                let outcome = parts.into_iter().try_for_each(run);
                return outcome.and_then(|()| store_totals(launch, &totals)).map_err(failure);
            }
            Some(_) if parts.len() == count && count < MOST_PARTS => count *= 2,
            Some((access, bytes)) => {
                let name = &shader.interface.accessors[access].name;
                let subject = format!("what a chunk touches through `{name}`, from first to last,");
                return Err(failure(GpuError::Resources(format!(
                    "{}\nhelp: use a mapper that gives a smaller chunk less, or several tasks",
                    memory.gpu().over_limit(&subject, bytes, "binding", limit)
                ))));
            }
        }
    }
}

fn bind(launch: &Launch<'_>, part: Part) -> Bound {
    let mut bindings: Vec<Binding> = Vec::new();
    let reaches = part.regions.iter().zip(launch.accesses()).map(|(region, (_, placed))| {
        let (placed, hull) = placed.zip(region.hull())?;
        let (buffer, span) = (&Allocation::of(placed)?.buffer, placed.layout().span(&hull));
        let binding = bindings.iter().position(|it| it.buffer == *buffer).unwrap_or(bindings.len());
        match bindings.get_mut(binding) {
            Some(shared) => shared.widen(span),
            None => bindings.push(Binding::around(buffer, span)),
        }
        Some(Reach { binding, is_one_box: region.boxes().len() == 1 })
    });
    let reaches = reaches.collect();
    Bound { part, bindings, reaches }
}

impl Bound {
    /// The first access whose binding has more bytes than `limit`, and how many.
    fn over(&self, limit: usize) -> Option<(usize, usize)> {
        let bytes =
            |reach: &Option<Reach>| reach.map_or(0, |it| self.bindings[it.binding].bytes.len());
        self.reaches.iter().map(bytes).enumerate().find(|&(_, bytes)| bytes > limit)
    }

    fn arguments(&self, launch: &Launch<'_>, shader: &Shader) -> Result<Arguments, GpuError> {
        let mut arguments = Arguments::new(&shader.values, self.reaches.len());
        for (access, (_, placed)) in launch.accesses().enumerate() {
            arguments.set_shape(access, launch.extent(access));
            if let Some((placed, reach)) = placed.zip(self.reaches[access]) {
                let addressing = self.bindings[reach.binding].addressing(placed.layout());
                arguments.set_region(access, &self.part.regions[access], addressing);
            }
        }
        if size_of_val(arguments.words()) <= UNIFORM_BYTES {
            return Ok(arguments);
        }
        let boxes: usize = self.part.regions.iter().map(|region| region.boxes().len()).sum();
        Err(GpuError::Resources(format!(
            "its mappers give one chunk {boxes} separate boxes, and a GPU takes about 300\n\
             help: declare fewer and larger boxes"
        )))
    }
}

/// `totals` has the result of each reduction so far.
fn run(
    memory: &Memory,
    launch: &Launch<'_>,
    shader: &Shader,
    bound: Bound,
    totals: &mut [Vec<u8>],
) -> Result<(), GpuError> {
    let (interface, mut arguments) = (&shader.interface, bound.arguments(launch, shader)?);
    let Bound { part, bindings, reaches } = bound;
    let kernel = memory.pipelines.kernel(interface)?;
    let group = Group::new(&part.bounds, interface.rank, kernel.has_loops);
    let pipeline = memory.pipelines.variant(&kernel, interface, Variant { group, reaches })?;
    let most_groups = reduction::most_groups(interface, memory.piece_bytes);
    for (range, counts) in group.dispatches(part.bounds, interface.rank, most_groups) {
        let mut stream = memory.stream.lock();
        let ranges = reduction::result_ranges(interface, counts[0] as usize * counts[1] as usize);
        let staged = ranges.last().map(|last| last.end);
        let staging = stream.staging(staged.unwrap_or(0))?;
        let results = Vec::from_iter(ranges.iter().map(|it| Binding::around(&staging, it.clone())));
        let (status, report) = stream.expect_report(launch.ticket(&part));
        arguments.set_dispatch(&range, interface.rank, report);
        let bindings = Vec::from_iter([&status].into_iter().chain(&bindings).chain(&results));
        stream.dispatch(&pipeline, arguments.words(), &bindings, counts)?;
        if let Some(download) = staged.map(|bytes| stream.download(bytes)) {
            drop(stream);
            download.wait(|bytes| {
                for (at, (total, range)) in totals.iter_mut().zip(ranges).enumerate() {
                    *total = launch.fold(at, &[total, &bytes[range]].concat());
                }
            })?;
        }
    }
    Ok(())
}

fn store_totals(launch: &Launch<'_>, totals: &[Vec<u8>]) -> Result<(), GpuError> {
    launch.partial_results().iter().zip(totals).try_for_each(|(placed, total)| {
        let target = Allocation::of(placed).expect("a chunk's results are on its device");
        copy::upload(target, placed, &placed.layout().bounds, total)
    })
}

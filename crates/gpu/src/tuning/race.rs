//! Times the candidate cuts of each recorded product, and checks each against a plain one.

use std::sync::Arc;
use std::time::Duration;

use bayplan_graph::Graph;
use bayplan_plan::Host;
use parking_lot::Mutex;

use super::chooser::estimated_tiles;
use super::{LayerKind, Layers, Tuning, Winners};
use crate::kernel::tiles::{Cut, Extent};
use crate::trial::{Attempt, Trial, agree, refused};
use crate::{Gpu, GpuError, Settings, Tile};

const RUNS: usize = 7;
/// For each tile, this many cuts of the depth with the best estimates are tried, besides none.
const CUTS_PER_TILE: usize = 3;
/// A candidate whose first run takes this many times the best time is not run again.
const HOPELESS: f64 = 1.5;
/// A candidate must take under this share of the estimate's time, so that noise changes no choice.
const MARGIN: f64 = 0.97;

/// The tiles in which a product is built for tuning, and the cut that it takes now.
#[derive(Debug)]
pub struct Race {
    pub(super) tiles: Vec<Tile>,
    pub(super) current: Mutex<(Tile, usize)>,
}

/// What tuning found for the products of one kind and size.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TunedLayer {
    /// The kernel and its operands, for people.
    pub kernel: String,
    /// How many matrices are multiplied, and the rows, the depth and the columns of each product.
    pub extent: [usize; 4],
    /// How many steps are like it.
    pub steps: usize,
    /// The fastest tile, for people.
    pub winner: String,
    /// The time of one step in that tile.
    pub time: Duration,
    /// Its time in the tile that it takes without tuning.
    pub untuned_time: Duration,
    /// How many tiles and cuts were tried.
    pub candidates: usize,
    /// Those whose result differed from the plain one's. That is a fault of bayplan or the driver.
    pub wrong: Vec<String>,
}

/// Tunes the products in `layers`, and takes them out. `settings` are those with which they were
/// compiled, less the tensor cores, and `host` gives the CPU's side.
pub fn tune<H: Host + 'static>(
    gpu: &Gpu,
    layers: &Layers,
    settings: &Settings,
    host: impl Fn() -> H,
) -> Result<(Winners, Vec<TunedLayer>), GpuError> {
    if !gpu.device().features().contains(wgpu::Features::TIMESTAMP_QUERY) {
        let name = &gpu.adapter().name;
        return Err(GpuError::Unavailable(format!("the GPU `{name}` has no clock to tune by")));
    }
    let (mut winners, mut reports) = (Winners::default(), Vec::new());
    for ((kind, extent), layer) in layers.take() {
        let graph = layer.graph.map_err(refused)?;
        let settings = match kind.may_round {
            true => settings.clone().with_tensor_cores(gpu.tensor_cores(&host)?),
            false => settings.clone(),
        };
        let (cut, report) = race(gpu, &graph, (&kind, extent), &settings, host())?;
        winners.insert(kind, extent, cut.tile, cut.parts);
        reports.push(TunedLayer { steps: layer.steps.len(), ..report });
    }
    Ok((winners, reports))
}

fn race(
    gpu: &Gpu,
    graph: &Graph,
    (kind, extent): (&LayerKind, Extent),
    settings: &Settings,
    host: impl Host + 'static,
) -> Result<(Cut, TunedLayer), GpuError> {
    let plain = Cut::choose(extent, &settings.tiles, settings);
    let untuned = Cut::choose(extent, &estimated_tiles(settings, kind.may_round), settings);
    let tiles = candidates(settings);
    let mut cuts = vec![untuned];
    let others =
        tiles.iter().flat_map(|&tile| Cut::likeliest(extent, tile, CUTS_PER_TILE, settings));
    cuts.extend(others.filter(|cut| *cut != untuned));

    let race = Arc::new(Race { tiles, current: Mutex::new((plain.tile, plain.parts)) });
    let settings = Settings { tuning: Tuning::Racing(race.clone()), ..settings.clone() };
    let trial = Trial::new(gpu, graph, &settings, host)?;
    let expected = trial.outputs()?;
    let (mut timed, mut wrong) = (Vec::<(Cut, Duration)>::new(), Vec::new());
    for &cut in &cuts {
        *race.current.lock() = (cut.tile, cut.parts);
        let mut attempt = trial.attempt();
        if agree(&attempt.outputs()?[0], &expected[0], cut.tile.tensor_cores.is_some()) {
            let best = timed.iter().map(|&(_, time)| time).min();
            timed.push((cut, median_time(&mut attempt, best)?));
        } else {
            wrong.push(describe(cut));
        }
    }

    // The first is timed again, since a card may have raised its clock meanwhile.
    *race.current.lock() = (untuned.tile, untuned.parts);
    let untuned_time = median_time(&mut trial.attempt(), None)?;
    let score = |&(cut, time): &(Cut, Duration)| {
        if cut == untuned { untuned_time.mul_f64(MARGIN) } else { time }
    };
    let (winner, time) = timed.into_iter().min_by_key(score).ok_or_else(|| {
        GpuError::Refused(format!(
            "on the GPU `{}`, a product gives another result each time",
            gpu.adapter().name
        ))
    })?;
    let report = TunedLayer {
        kernel: format!("{}, {}", kind.name, kind.operands),
        extent: [extent.matrices, extent.rows, extent.depth, extent.columns],
        steps: 1,
        winner: describe(winner),
        time: if winner == untuned { untuned_time } else { time },
        untuned_time,
        candidates: cuts.len(),
        wrong,
    };
    Ok((winner, report))
}

/// They include the plain tiles of the estimate.
fn candidates(settings: &Settings) -> Vec<Tile> {
    let mut tiles = Tile::candidates(&settings.abilities, settings.tensor_cores);
    if settings.abilities.is_software {
        // It takes seconds to compile each, so one tile stands for all those beyond the defaults.
        let defaults = Tile::defaults(&settings.abilities, settings.tensor_cores).len();
        tiles.drain(defaults..defaults.max(tiles.len() - 1));
    }
    if settings.tensor_cores.is_some() {
        tiles.extend(&settings.tiles);
    }
    tiles
}

fn median_time(attempt: &mut Attempt<'_>, best: Option<Duration>) -> Result<Duration, GpuError> {
    let mut times = vec![attempt.time()?];
    if best.is_none_or(|best| times[0] <= best.mul_f64(HOPELESS)) {
        for _ in 1..RUNS {
            times.push(attempt.time()?);
        }
    }
    times.sort();
    Ok(times[times.len() / 2])
}

fn describe(Cut { tile, parts, .. }: Cut) -> String {
    if parts > 1 { format!("{tile}, in {parts} parts") } else { tile.to_string() }
}

//! Which tiles one product is built in, and which of them it takes for each set of sizes.

use bayplan_graph::ValueId;
use bayplan_graph::size::SizeValues;

use super::layers::Pattern;
use super::{LayerKind, Tuning};
use crate::kernel::Selector;
use crate::kernel::tiles::{Cut, Extent};
use crate::{Settings, Tile};

pub(crate) struct Chooser {
    settings: Settings,
    kind: LayerKind,
    /// Those for the estimate, and then the others that have won or are being tried.
    tiles: Vec<Tile>,
    estimated: usize,
    /// Only while recording, since it keeps the weights alive.
    pattern: Option<Pattern>,
}

impl Chooser {
    /// `fixed` has the product's depth and columns, where those do not depend on the inputs.
    pub fn new(
        cx: &Selector<'_>,
        value: ValueId,
        kind: LayerKind,
        fixed: [Option<usize>; 2],
    ) -> Self {
        let settings = cx.settings.clone();
        let mut tiles = estimated_tiles(&settings, kind.may_round);
        let estimated = tiles.len();
        let more = match &settings.tuning {
            Tuning::Off | Tuning::Recording(_) => Vec::new(),
            Tuning::Tuned(winners) => winners.tiles_for(&kind, fixed),
            Tuning::Racing(race) => race.tiles.clone(),
        };
        for tile in more {
            if !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        let is_recording = matches!(settings.tuning, Tuning::Recording(_));
        let pattern = is_recording.then(|| Pattern::of(cx.graph, value));
        Self { settings, kind, tiles, estimated, pattern }
    }

    pub fn tiles(&self) -> &[Tile] {
        &self.tiles
    }

    /// The cut, with its tile's position among [`tiles`](Self::tiles), and whether tuning chose it.
    pub fn choose(&self, extent: Extent, sizes: &SizeValues) -> (Cut, usize, bool) {
        let wanted = match (&self.settings.tuning, &self.pattern) {
            (Tuning::Tuned(winners), _) => winners.nearest(&self.kind, extent),
            (Tuning::Racing(race), _) => Some(*race.current.lock()),
            (Tuning::Recording(layers), Some(pattern)) => {
                layers.note(&self.kind, extent, pattern, sizes);
                None
            }
            _ => None,
        };
        let tuned = (wanted.map(|(tile, parts)| Cut::new(extent, tile, parts)))
            .filter(|cut| cut.fits(extent, &self.settings.abilities));
        let estimate = || Cut::choose(extent, &self.tiles[..self.estimated], &self.settings);
        let cut = tuned.unwrap_or_else(estimate);
        let position = self.tiles.iter().position(|tile| *tile == cut.tile);
        (cut, position.expect("each winner's tile was built"), tuned.is_some())
    }
}

/// The tiles among which the estimate chooses.
pub(super) fn estimated_tiles(settings: &Settings, may_round: bool) -> Vec<Tile> {
    if !may_round || settings.cooperative_tiles.is_empty() {
        return settings.tiles.clone();
    }
    settings.cooperative_tiles.iter().chain(settings.tiles.last()).copied().collect()
}

//! The compiler: a graph to layers, layers to products of tiles, and those to instructions.

mod accuracy;
mod bands;
mod compiled;
mod curves;
mod emit;
mod frontend;
mod grid;
mod like;
mod network;
mod passes;
mod placement;
mod report;
mod residency;
mod tiles;

use std::sync::Arc;

use bayplan_graph::passes::{
    fold_constants, recognise_compounds, share_repeats, simplify, sink_transposes,
    spell_out_resampling, widen_half_floats,
};
use bayplan_graph::{Graph, Origin, invalid};
use bayplan_plan::trace;

pub use self::accuracy::LayerError;
pub use self::compiled::{Compiled, LayerSummary, Summary};
pub use self::frontend::Refusal;
use self::frontend::Translation;
use self::network::{Network, TensorId};
use self::passes::Unpruned;
pub use self::residency::{Needs, Residency};
use self::tiles::{Constants, Work};
use crate::{Architecture, Bus};

/// How to get past a refusal to clip.
pub const CLIPPING_HELP: &str = "to clip it, pass `--allow-clipping` or set `allow_clipping`";

/// The graph passes that suit the TCU. It folds and fuses by itself, within its numbers' range.
pub fn prepare(graph: Graph) -> Graph {
    let passes = [
        widen_half_floats,
        spell_out_resampling,
        simplify,
        sink_transposes,
        recognise_compounds,
        fold_constants,
        share_repeats,
    ];
    passes.into_iter().fold(graph, |graph, pass| pass(graph))
}

/// A model whose constants are sized, and whose tensors any strategy can now place.
#[derive(Debug)]
pub struct Lowered {
    architecture: Architecture,
    /// The way to DRAM that programs are made fast for.
    bus: Bus,
    translation: Arc<Translation>,
    layers: Arc<WholeLayers>,
    /// The inputs and outputs whose addresses in DRAM0 are given.
    pins: Vec<(TensorId, usize)>,
    works: Vec<Work>,
    constants: Constants,
    /// The layers with a constant beyond the type's range, and the largest of each.
    clipped: Vec<(Origin, f32)>,
}

/// The layers before any is cut into bands, for measuring their errors.
#[derive(Debug)]
struct WholeLayers {
    translation: Arc<Translation>,
    unpruned: Option<Unpruned>,
}

impl Lowered {
    /// `graph` must be [prepared](prepare). `channels_last` says of each input whether its last
    /// axis goes along the lanes, rather than axis 1.
    pub fn new(
        graph: &Graph,
        channels_last: &[bool],
        architecture: Architecture,
        bus: Bus,
    ) -> Result<Self, Vec<Refusal>> {
        let mut translation = trace::phase("find layers", || {
            frontend::translate(graph, channels_last, &architecture)
        })?;
        let unpruned = trace::phase("optimise layers", || {
            passes::optimize(&mut translation.network, &architecture, bus)
        });
        let translation = Arc::new(translation);
        let layers = Arc::new(WholeLayers { translation: translation.clone(), unpruned });
        Ok(trace::phase("cut tiles", || Self::of_layers(translation, layers, architecture, bus)))
    }

    /// Lists the layers with a constant that the type does not hold. A NaN cannot even be clipped.
    pub fn check_constants(&self, allows_clipping: bool) -> Result<(), Vec<Refusal>> {
        let ty = self.architecture.data_type;
        let refusals = self.clipped.iter().filter_map(|(origin, value)| {
            let cause = match value {
                _ if value.is_nan() => invalid!("its layer has a constant NaN, which {ty} lacks"),
                _ if allows_clipping => return None,
                _ => invalid!(
                    "its layer has the constant {value:?}, beyond {}; {CLIPPING_HELP}",
                    ty.range()
                ),
            };
            Some((origin.clone(), cause))
        });
        let refusals: Vec<_> = refusals.collect();
        if refusals.is_empty() { Ok(()) } else { Err(refusals) }
    }

    /// The same model, computed by other layers.
    fn with_network(&self, network: Network) -> Self {
        let translation = Arc::new(self.translation.with_network(network));
        let other = Self::of_layers(translation, self.layers.clone(), self.architecture, self.bus);
        Self { pins: self.pins.clone(), clipped: self.clipped.clone(), ..other }
    }

    fn of_layers(
        translation: Arc<Translation>,
        layers: Arc<WholeLayers>,
        architecture: Architecture,
        bus: Bus,
    ) -> Self {
        let (network, mut clipped) = (&translation.network, Vec::new());
        let mut constants = Constants::new(architecture.data_type, architecture.array_size);
        let works = network.layers.iter().map(|layer| {
            let work = Work::of(network, layer, &mut constants);
            clipped.extend(constants.excess.take().map(|value| (layer.origin.clone(), value)));
            work
        });
        let works = works.collect();
        Self { architecture, bus, translation, layers, pins: Vec::new(), works, constants, clipped }
    }
}

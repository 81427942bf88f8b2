//! Finds the fastest tiles for the products of a model, and has later compilations take them.
//!
//! Functions that are compiled with [`Tuning::Recording`] note each product that they lay out. [`tune`]
//! times each of those alone, and [`Winners`] keeps the outcome.

mod chooser;
mod layers;
mod race;
mod winners;

use std::sync::Arc;

pub(crate) use chooser::Chooser;
pub(crate) use layers::LayerKind;
pub use layers::Layers;
pub use race::{Race, TunedLayer, tune};
pub use winners::Winners;

/// What a product goes by when it takes a tile, besides the estimate.
#[derive(Clone, Debug)]
pub enum Tuning {
    Off,
    /// What an earlier tuning found.
    Tuned(Arc<Winners>),
    /// Products go by the estimate, and are noted here.
    Recording(Arc<Layers>),
    /// Products take whichever cut is being tried.
    Racing(Arc<Race>),
}

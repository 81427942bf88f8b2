//! What kernels are chosen by.

use crate::{Abilities, TensorCores, Tile, Tuning};

/// `half_weights`, `half_values`, `tensor_cores` and `tuning` follow from the user's options. Tests
/// narrow the others.
#[derive(Clone, Debug)]
pub struct Settings {
    pub abilities: Abilities,
    pub half_weights: bool,
    /// Whether what the model holds as `f16` may be stored that way between steps.
    pub half_values: bool,
    /// With these, products and attention may round their operands to `f16`.
    pub tensor_cores: Option<TensorCores>,
    /// Those that a product may take.
    pub tiles: Vec<Tile>,
    /// Those that it takes on tensor cores. Of `tiles`, it then keeps only the last.
    pub cooperative_tiles: Vec<Tile>,
    /// The numbers of parts into which it may cut its depth.
    pub depth_parts: Vec<usize>,
    pub tuning: Tuning,
}

impl Settings {
    pub fn new(abilities: Abilities) -> Self {
        Self {
            abilities,
            half_weights: false,
            half_values: true,
            tensor_cores: None,
            tiles: Tile::defaults(&abilities, None),
            cooperative_tiles: Vec::new(),
            depth_parts: vec![1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 256, 1024],
            tuning: Tuning::Off,
        }
    }

    pub fn with_tensor_cores(self, cores: TensorCores) -> Self {
        let cooperative_tiles = Tile::defaults(&self.abilities, Some(cores));
        Self { tensor_cores: Some(cores), cooperative_tiles, ..self }
    }
}

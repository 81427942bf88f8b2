//! Operands that kernels read through views, which are then never stored.
//!
//! A host's kernel can copy while it runs, so a [`Chain`] takes in any reshape. A device's kernel
//! is compiled for its addressing, so a [`View`] takes in only what strides always express. Its
//! attention also follows chains, since it must read a cache where that is.

mod chain;
mod readers;
mod strided;

pub use chain::{Addressing, Chain};
pub use readers::Readers;
pub use strided::{DeviceGraph, View, least_bytes, swap_of_last_two};

/// The most nodes in a row that a kernel reads through. Those before them are stored.
const MAX_CHAIN: usize = 12;

//! Boxes of elements, and sets and maps of them.

// Devices see these types, and users do not.
#![allow(missing_docs)]

mod bounds;
mod cuboid;
mod map;
mod region;
mod runs;
mod split;

pub use bounds::{Bounds, Chunk, TaskRange};
pub use cuboid::{Cuboid, MAX_AXES};
pub(crate) use map::RegionMap;
pub use region::Region;
pub(crate) use region::push_fused;
pub use runs::Layout;
pub(crate) use split::Split;

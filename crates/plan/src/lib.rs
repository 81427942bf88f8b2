//! Everything about running a graph that does not depend on a device.
//!
//! A [`Planned`] back end lowers a graph to a list of steps, lays their buffers out for each set of
//! shapes, and runs them, with branches, loops and sizes that depend on data. It gets kernels,
//! storage and copies from a [`Host`], and from a [`Device`] if there is one.
//!
//! All targets, planned or not, follow the life cycle in [`backend`].
//!
//! This crate is internal to bayplan, and its API may change in any release.

pub mod backend;
mod bands;
mod budget;
mod control;
pub mod counts;
pub mod device;
mod error;
mod execute;
mod flops;
mod footprint;
pub mod host;
pub mod indices;
mod layout;
mod machine;
mod no_device;
mod planned;
mod program;
mod reference;
pub mod report;
mod resident;
mod shapes;
mod signature;
mod step;
pub mod trace;
pub mod views;

pub use bands::Banding;
pub use budget::{Budget, Stop};
pub use device::Device;
pub use error::{RunError, WrongGuess};
pub use footprint::Grain;
pub use host::Host;
pub use no_device::NoDevice;
pub use planned::{Planned, PlannedRunner};
pub use reference::ReferenceBackend;
pub use resident::ResidentInput;
pub use shapes::Shapes;
pub use signature::{Port, Signature};
pub use step::KernelId;

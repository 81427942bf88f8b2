//! One module for each command.

pub mod bench;
pub mod chat;
#[cfg_attr(not(feature = "gpu"), path = "no_devices.rs")]
pub mod devices;
pub mod generate;
pub mod inspect;
pub mod plan;
pub mod run;
pub mod tcu;
pub mod test;
pub mod tile;
#[cfg(feature = "gpu")]
pub mod tune;

//! One module for each command.

pub mod bench;
pub mod inspect;
pub mod plan;
pub mod run;
pub mod tcu;
pub mod test;
pub mod tile;

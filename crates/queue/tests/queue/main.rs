//! The queue, as its users see it.

// A box with one axis is an array of one range.
#![allow(clippy::single_range_in_vec_init)]

mod accesses;
mod allocation;
mod budget;
mod cluster;
mod failures;
mod growth;
mod inspection;
mod lookahead;
mod random_programs;
mod refusals;
mod splitting;
mod support;

//! Tests that need a GPU adapter. A software one will do: run them with `--ignored`.

#![cfg(feature = "gpu")]

#[path = "../support/cache_walk.rs"]
mod cache_walk;
mod caches;
mod control_flow;
mod decoders;
#[cfg(feature = "text")]
mod generation;
mod models;
mod queue;
#[path = "../support/mod.rs"]
mod support;

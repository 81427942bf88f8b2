//! The GPU back end against the reference. These need an adapter, so run them with `--ignored`.

mod decoding;
mod functions;
mod halves;
mod integers;
mod kernels;
mod limits;
mod outliers;
mod partition;
mod parts;
mod support;

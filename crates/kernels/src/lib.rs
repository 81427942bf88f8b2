//! Vectorised, threaded kernels. They know nothing of graphs.
//!
//! Every kernel writes into memory that it is given and allocates nothing. Threads share out the
//! elements of a result and never one element's sum, so results do not depend on the thread count.
//! A slice too short for the stated shape is a bug in the caller, and panics.
//!
//! This crate is internal to bayplan, and its API may change in any release.

pub mod arg_extreme;
pub mod attention;
pub mod binary;
pub mod brain_matmul;
pub mod cast;
pub mod concat;
pub mod conv;
pub mod copy;
pub mod depthwise;
mod dot;
pub mod double_functions;
pub mod double_rows;
pub mod element;
pub mod exact;
pub mod forest;
pub mod formats;
pub mod formula;
pub mod fourier;
mod functions;
pub mod gather;
pub mod integer_matmul;
mod isa;
pub mod matmul;
pub mod pad;
pub mod plain_matmul;
pub mod planar_conv;
pub mod planes;
pub mod pool;
mod prefetch;
pub mod product;
mod quantised_tile;
pub mod quantize;
pub mod recurrence;
pub mod reduce;
pub mod resample;
pub mod rows;
mod runs;
pub mod sample;
pub mod scan;
pub mod select;
pub mod sort;
mod threads;
mod tiny_matmul;
mod transpose;
pub mod unary;
mod vector;
mod window;
pub mod winograd;

pub use isa::{Isa, UnavailableIsa};
pub use threads::{Threads, watch_helpers};
pub use window::{Axis, Window};

/// The most axes that a kernel handles.
pub const MAX_RANK: usize = 12;

/// What kernels run on.
#[derive(Debug)]
pub struct Cpu {
    pub isa: Isa,
    pub threads: Threads,
}

impl Cpu {
    /// The calling thread, for a task that runs whole kernels.
    pub(crate) fn alone(&self) -> Self {
        let threads = Threads::new(std::num::NonZeroUsize::MIN).expect("one thread needs no pool");
        Self { isa: self.isa, threads }
    }
}

/// An operand that a kernel may overwrite with its result.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    Slice(&'a [f32]),
    /// The output holds the operand when the kernel starts.
    Output,
}

impl<'a> Operand<'a> {
    /// The part that corresponds to `len` elements of the output from `start` on.
    #[inline(always)]
    fn part(self, start: usize, len: usize) -> Self {
        match self {
            Self::Slice(all) => Self::Slice(&all[start..start + len]),
            Self::Output => Self::Output,
        }
    }

    /// The elements, given the output that they may be in.
    #[inline(always)]
    fn or(self, output: &'a [f32]) -> &'a [f32] {
        match self {
            Self::Slice(values) => values,
            Self::Output => output,
        }
    }
}

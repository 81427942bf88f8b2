//! The engine behind matrix products and convolutions.
//!
//! The right operand is packed into *panels*, each two vectors wide. The left operand need not be
//! copied: it is a table of pointers, in which each row is a list of equally long *segments*. A
//! matrix row is one segment and a convolution's patch has one for each tap, which is how
//! convolutions do without an im2col buffer. A *tile* multiplies up to six rows by one panel, unless
//! the rows have enough zeros to skip. Weights may be `f32`, or stay encoded in any format.

mod blocking;
mod encoded;
mod epilogue;
mod pack;
pub(crate) mod paired;
mod sparse;
mod tasks;
mod thin;
mod tile;

pub use blocking::can_skip_zeros;
pub(crate) use blocking::{Batching, Reading, Shape};
pub(crate) use encoded::{BYTE_BLOCK, ByteBlock, ByteRows, round_to_bytes};
pub use encoded::{EncodedMatrix, EncodedWeights, Format, PerBlock, Scales, ZeroPoints};
pub use epilogue::Epilogue;
pub use pack::Unaligned;
pub(crate) use pack::{Matrix, PanelSource, pack, packed_len, panel_width};
pub use paired::{LEAST_PAIRED_ROWS, Survey};
pub(crate) use tasks::{Operands, Rhs, RowTable, multiply};

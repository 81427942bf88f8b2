//! The text form of graphs, which parses back.
//!
//! ```text
//! graph(%x: f32[batch, 4]) {
//!   size $0 = floor_div(batch + 1, 2)
//!   %0 = const f32[4, 1] [0.5, 1.0, 1.5, 2.0]
//!   %1: f32[batch, 1] = matmul %x, %0 {then = relu}
//!   %2: f32[$0, 1] = slice %1 {starts = [0, 0], steps = [2, 1], shape = [$0, 1]}
//!   return %2 as y
//! }
//! ```
//!
//! A `read_sizes` node defines the names in its `symbols`. A `control` node is followed by each of
//! its bodies, as `body[inner = outer size, ...] graph(...) {...}`.
//!
//! Attributes at their default are left out. A node's type is optional when parsing, and is checked
//! if given. `{}` prints large constants as `...`, and `{:#}` prints them in full. Origins are not
//! kept, nor are requirements of nodes that were removed.

mod dot;
mod lexer;
mod parser;
mod printer;

pub use dot::to_dot;
pub use parser::parse;

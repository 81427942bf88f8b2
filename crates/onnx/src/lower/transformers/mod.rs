//! Attention, and the other operators made for language models.

mod attention;
mod causal_conv;
mod feed_forward;
pub(super) mod heads;
pub(super) mod masks;
pub(super) mod operands;
pub(super) mod rotary;

use super::Operator;

pub(super) const TABLES: &[&[Operator]] =
    &[attention::OPERATORS, causal_conv::OPERATORS, feed_forward::OPERATORS, rotary::OPERATORS];

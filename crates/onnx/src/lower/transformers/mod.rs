//! Attention, and the other operators made for language models.

mod attention;
mod causal_conv;
mod feed_forward;
mod flex_attention;
pub(super) mod heads;
mod linear_attention;
pub(super) mod masks;
pub(super) mod rotary;

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[
    attention::OPERATORS,
    causal_conv::OPERATORS,
    feed_forward::OPERATORS,
    flex_attention::OPERATORS,
    linear_attention::OPERATORS,
    rotary::OPERATORS,
];

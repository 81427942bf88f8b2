//! The `com.microsoft` operators that ONNX Runtime's optimisers and quantisers write.

mod attention;
mod fused;
mod group_query;
mod low_bit;
mod norms;
mod padding;
mod rotary;
mod table_codes;

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[
    attention::OPERATORS,
    fused::OPERATORS,
    group_query::OPERATORS,
    low_bit::OPERATORS,
    norms::OPERATORS,
    rotary::OPERATORS,
    table_codes::OPERATORS,
];

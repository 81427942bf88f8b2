//! Attention, and the other operators made for language models.

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[];

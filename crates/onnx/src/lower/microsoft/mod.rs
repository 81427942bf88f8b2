//! The `com.microsoft` operators that ONNX Runtime's optimisers and quantisers write.

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[];

//! The narrow formats in which a product's shader can read its weights.
//!
//! Each file defines `decode`, which gives the numbers that four codes stand for. A code comes in
//! the low `BITS` of its word, and the other bits are zero.

use bayplan_graph::WeightFormat;

/// Weights in a format without a decoder are loaded as `f32`.
pub(crate) fn decoder(format: WeightFormat) -> Option<&'static str> {
    Some(match format {
        WeightFormat::F32 | WeightFormat::FP4 | WeightFormat::NF4 => return None,
        WeightFormat::F16 => include_str!("half.wgsl"),
        WeightFormat::BF16 => include_str!("brain_float.wgsl"),
        WeightFormat::U8 | WeightFormat::U4 | WeightFormat::U2 => include_str!("unsigned.wgsl"),
        WeightFormat::I8 | WeightFormat::I4 => include_str!("signed.wgsl"),
    })
}

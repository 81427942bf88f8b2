//! How the kernels other than the tiled product read its packed weights.

use bayplan_graph::ValueId;

use crate::packing::Packing;
use crate::shader::{Given, ShaderBuilder, literal};

const FLOATS: &str = "
fn packed_at(at: u32) -> vec4u { return bitcast<vec4u>(packed_quad(at)); }
fn decode(codes: vec4u) -> vec4f { return bitcast<vec4f>(codes); }
";

const CODES: &str = "fn packed_at(at: u32) -> vec4u { return packed_words(at); }";

/// Adds `wgsl/packed.wgsl`, with `zero_points(row, quad)` and `scales(row, quad)`. What all blocks
/// share is compiled in, and takes no bandwidth.
pub(super) fn read<'a>(
    shader: ShaderBuilder<'a>,
    weights: ValueId,
    packing: &Packing,
) -> ShaderBuilder<'a> {
    let shader = match packing.decoder() {
        Some((decoder, _)) => shader.with(CODES).with(decoder),
        None => shader.with(FLOATS),
    };
    let zero_points = match packing.shared_zero_point() {
        Some(zero) => format!("vec4f({})", literal(zero.into())),
        None => "packed_grid(row, quad, 0u)".to_owned(),
    };
    let scales = if packing.has_scales() { "packed_grid(row, quad, 1u)" } else { "vec4f(1.0)" };
    (shader.with(include_str!("wgsl/packed.wgsl")).read_packed("packed", weights, packing.clone()))
        .constant("BITS", packing.format().bits())
        .text(format!("fn zero_points(row: u32, quad: u32) -> vec4f {{ return {zero_points}; }}"))
        .text(format!("fn scales(row: u32, quad: u32) -> vec4f {{ return {scales}; }}"))
}

pub(super) fn give(given: Given, packing: &Packing) -> Given {
    given
        .number("packed_first_column", packing.first_column())
        .number("packed_columns", packing.columns())
        .number("packed_width", packing.width())
        .number("packed_block_len", packing.block_len())
        .number("packed_grid_start", packing.code_words())
}

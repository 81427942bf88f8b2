//! Gather. The host has checked its indices, unless a search made them.

use bayplan_graph::ValueId;
use bayplan_graph::ops::Gather;
use bayplan_tensor::ElementType;

use super::map::Mapping;
use super::{Kernel, Selector, integers, packed, volume};
use crate::packing::Packing;
use crate::shader::{Given, ShaderBuilder, Width, is_long};

const PICK: &str = "
struct Given {
    len: u32,
    picks: u32,
    inner: u32,
}
// The slice of the data that has the element at `position` of the result.
fn picked(position: u32) -> u32 {
    let slice = position / given.inner;
    // An index that is in range fits its lower word.
    let index = indices_long(slice % given.picks).x;
    return slice / given.picks * given.len + select(index, index + given.len, index >= SIGN_BIT);
}
fn source(position: u32) -> u32 { return picked(position) * given.inner + position % given.inner; }
";

/// Each row of the table is a column of a product's weights.
const FROM_PACKED: &str = "
fn element(position: u32) -> f32 {
    let quad = picked(position) / 4u;
    let k = position % given.inner;
    let codes = unpacked(packed_codes(k / PER_WORD, quad), k % PER_WORD);
    return ((codes - zero_points(k, quad)) * scales(k, quad))[picked(position) % 4u];
}
";

pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    gather: &Gather,
    operands: &[ValueId],
) -> Option<Kernel> {
    let (element, data) = (cx.element(value), cx.memory_of(operands[0]));
    let is_supported = matches!(cx.element(operands[1]), ElementType::I32 | ElementType::I64)
        && (element.is_float() || is_long(element));
    is_supported.then_some(())?;
    let is_encoded = cx.graph.as_constant(data).is_some_and(|table| table.encoded().is_some());
    let packing = if is_encoded { Some(packing_of(cx, gather, data)?) } else { None };
    let mapping = element.is_float().then(|| Mapping::of(cx, value));
    let plain =
        |shader, function| ShaderBuilder::with(shader, function).read("data", data, Width::Single);
    let shader = match (mapping, &packing) {
        (Some(mapping), Some(packing)) => {
            packed::read(mapping.shader(cx).with(FROM_PACKED), data, packing)
        }
        (Some(mapping), None) => plain(
            mapping.shader(cx),
            "fn element(position: u32) -> f32 { return data(source(position)); }",
        ),
        (None, _) => plain(
            integers::shader(cx, element),
            "fn element(position: u32) -> vec2u { return data_long(source(position)); }",
        ),
    };
    let shader = shader.with(PICK).read("indices", cx.memory_of(operands[1]), Width::Single);
    let (shapes, axis) = ([value, operands[0], operands[1]].map(|it| cx.shape(it)), gather.axis);
    let description = format!("gather{}", packing.as_ref().map_or_else(String::new, Packing::note));
    Some(Kernel::new(description, [shader.build()], move |sizes| {
        let [result, data, indices] = shapes.each_ref().map(|shape| sizes.dims(shape));
        let given = (packing.iter().fold(Given::default(), packed::give))
            .number("len", data[axis])
            .number("picks", volume(&indices))
            .number("inner", volume(&data[axis + 1..]));
        Ok(match mapping {
            Some(mapping) => mapping.launch(volume(&result), given),
            None => integers::launch(element, volume(&result), given),
        })
    }))
}

/// Packs an encoded table as the product that scores its rows does, so the two can share it. Without
/// such a form the host reads it as it is, where a shader would need it widened.
fn packing_of(cx: &Selector<'_>, gather: &Gather, table: ValueId) -> Option<Packing> {
    let table = cx.graph.as_constant(table).filter(|_| gather.axis == 0)?;
    let &[rows, depth] = table.shape() else { return None };
    let packing = Packing::of(table, &[depth, rows], |it| vec![it[1], it[0]], 0, false);
    packing.decoder().map(|_| packing)
}

//! Gather. The host has checked its indices, unless a search made them.

use bayplan_graph::ValueId;
use bayplan_graph::ops::Gather;
use bayplan_tensor::ElementType;

use super::map::Mapping;
use super::{Kernel, Launch, Selector, integers, packed, volume};
use crate::packing::{Packing, as_weights, describe};
use crate::shader::{Footprint, Given, ShaderBuilder, Span, Width, is_long};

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

/// Each row of the table is a column of a product's weights. A dispatch has one panel of those, and
/// leaves the rest of the result as it is.
const FROM_PACKED: &str = "
fn element(position: u32) -> f32 {
    let column = picked(position) - given.packed_first_column;
    if column >= given.packed_columns {
        return result(position);
    }
    let quad = column / 4u;
    let k = position % given.inner;
    let codes = unpacked(packed_codes(k / PER_WORD, quad), k % PER_WORD);
    return ((codes - zero_points(k, quad)) * scales(k, quad))[column % 4u];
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
    let (table, limit) = (cx.graph.as_constant(data), cx.settings.abilities.binding_bytes);
    let is_packed = table.is_some_and(|it| it.encoded().is_some() || it.byte_count() > limit);
    let panels = if is_packed { packing_of(cx, gather, data)?.into_panels(limit) } else { vec![] };
    let mapping = element.is_float().then(|| Mapping::new(cx));
    let plain = |shader, function| {
        vec![ShaderBuilder::with(shader, function).read("data", data, Width::Single)]
    };
    let shaders = match mapping {
        Some(mapping) if is_packed => (panels.iter())
            .map(|panel| packed::read(mapping.shader(cx).with(FROM_PACKED), data, panel))
            .collect(),
        Some(mapping) => plain(
            mapping.shader(cx),
            "fn element(position: u32) -> f32 { return data(source(position)); }",
        ),
        None => plain(
            integers::shader(cx, element),
            "fn element(position: u32) -> vec2u { return data_long(source(position)); }",
        ),
    };
    let shaders = shaders.into_iter().map(|shader| {
        let shader = shader.with(PICK).read("indices", cx.memory_of(operands[1]), Width::Single);
        shader.touching(touch).build()
    });
    let (shapes, axis) = ([value, operands[0], operands[1]].map(|it| cx.shape(it)), gather.axis);
    Some(Kernel::new(format!("gather{}", describe(&panels)), shaders, move |sizes| {
        let [result, data, indices] = shapes.each_ref().map(|shape| sizes.dims(shape));
        let given = Given::default()
            .number("len", data[axis])
            .number("picks", volume(&indices))
            .number("inner", volume(&data[axis + 1..]));
        let count = volume(&result);
        Ok(match mapping {
            Some(mapping) if is_packed => {
                let dispatch =
                    |(at, panel)| mapping.dispatch(at, count, packed::give(given.clone(), panel));
                Launch {
                    dispatches: panels.iter().enumerate().map(dispatch).collect(),
                    ..Launch::default()
                }
            }
            Some(mapping) => mapping.launch(count, given),
            None => integers::launch(element, count, given),
        })
    }))
}

fn touch(footprint: &mut Footprint<'_>, positions: Span) {
    let [len, picks, inner] = ["len", "picks", "inner"].map(|name| footprint.number(name));
    footprint.touch("indices", positions / inner % picks);
    footprint.touch("data", (positions / inner / picks).runs_of(len * inner));
}

/// Packs a table as the product that scores its rows does, so the two can share it. An encoded one
/// without such a form is left to the host, which reads it as it is where a shader would need it widened.
fn packing_of(cx: &Selector<'_>, gather: &Gather, table: ValueId) -> Option<Packing> {
    let table = as_weights(cx.graph.as_constant(table).filter(|_| gather.axis == 0)?);
    let (&[rows, depth], ElementType::F32) = (table.shape(), table.element()) else { return None };
    let packing = Packing::of(&table, &[depth, rows], |it| vec![it[1], it[0]], 0, false);
    (table.encoded().is_none() || packing.decoder().is_some()).then_some(packing)
}

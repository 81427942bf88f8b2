//! Operators that map categories to other values, and those that take or give maps.

use bayplan_graph::ops::{ArgSort, Binary, Expand, Reduction, Scatter, Select};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::{ElementType, Strings, Tensor, ValueType};

use super::{one_of, rows};
use crate::item::{Coding, Item};
use crate::literal::Literal;
use crate::lower::arrays::{append_axes, filled, flatten, iota, merge_axes, reduce};
use crate::lower::casts::cast;
use crate::lower::coded::append_text;
use crate::lower::lookup::{joined, picked, position_in};
use crate::lower::sorting::invert;
use crate::lower::{Inputs, Lowered, Operator, given, with_items};
use crate::node::Node;

const KEYS: &[&str] = &["keys_floats", "keys_int64s", "keys_strings", "keys_tensor"];
const VALUES: &[&str] = &["values_floats", "values_int64s", "values_strings", "values_tensor"];
const CATEGORIES: &[&str] = &["cats_int64s", "cats_strings"];
const VOCABULARY: &[&str] = &["int64_vocabulary", "string_vocabulary"];
const LABELS: &[&str] = &["classlabels_int64s", "classlabels_strings"];
const LABEL_ENCODER: &[&str] = &[
    "classes_strings",
    "default_float",
    "default_int64",
    "default_string",
    "default_tensor",
    "keys_floats",
    "keys_int64s",
    "keys_strings",
    "keys_tensor",
    "values_floats",
    "values_int64s",
    "values_strings",
    "values_tensor",
];

pub(super) const OPERATORS: &[Operator] = &[
    with_items("ai.onnx.ml.CastMap", 1, &["cast_to", "map_form", "max_map"], |_| true, cast_map),
    with_items(
        "ai.onnx.ml.CategoryMapper",
        1,
        &["cats_int64s", "cats_strings", "default_int64", "default_string"],
        |_| true,
        |b, node, inputs| {
            either_way(
                b,
                node,
                given(inputs, 0)?,
                [one_of(node, &["cats_strings"])?, one_of(node, &["cats_int64s"])?],
            )
        },
    ),
    with_items("ai.onnx.ml.DictVectorizer", 1, VOCABULARY, |_| true, vectorize),
    with_items("ai.onnx.ml.LabelEncoder", 1, LABEL_ENCODER, |_| true, encode_labels),
    with_items(
        "ai.onnx.ml.OneHotEncoder",
        1,
        &["cats_int64s", "cats_strings", "zeros"],
        |_| true,
        one_hot,
    ),
    with_items("ai.onnx.ml.ZipMap", 1, LABELS, |_| false, zip),
];

fn translate(
    b: &mut Builder,
    node: &Node<'_>,
    x: &Item,
    [keys, values]: [Literal; 2],
) -> Lowered<Vec<Item>> {
    let count = values.element_count();
    ensure!(
        keys.element_count() == count,
        "there are {} keys for {count} values",
        keys.element_count()
    );
    let (name, usual) = match &values {
        Literal::Numbers(it) if it.element().is_float() => {
            ("default_float", Literal::Numbers(Tensor::new(&[], &[-0_f32])?.into()))
        }
        Literal::Numbers(_) => {
            ("default_int64", Literal::Numbers(Tensor::new(&[], &[-1_i64])?.into()))
        }
        _ => ("default_string", Literal::Strings(Strings::new(&[], ["_Unused"])?)),
    };
    let default = node.literal("default_tensor")?.or(node.literal(name)?).unwrap_or(usual);
    ensure!(default.element_count() == 1, "the default must be one value");
    let positions = position_in(b, x, &keys)?;
    Ok(vec![picked(b, &joined(&values, &default)?, positions)?])
}

/// Strings become integers, and integers strings.
fn either_way(
    b: &mut Builder,
    node: &Node<'_>,
    x: &Item,
    [strings, integers]: [Literal; 2],
) -> Lowered<Vec<Item>> {
    translate(
        b,
        node,
        x,
        if x.as_strings().is_some() { [strings, integers] } else { [integers, strings] },
    )
}

fn encode_labels(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let Some(classes) = node.literal("classes_strings")? else {
        return translate(b, node, given(inputs, 0)?, [one_of(node, KEYS)?, one_of(node, VALUES)?]);
    };
    let numbers: Vec<_> = (0..classes.element_count() as i64).collect();
    let numbers = Literal::Numbers(Tensor::new(&[numbers.len()], &numbers)?.into());
    either_way(b, node, given(inputs, 0)?, [classes, numbers])
}

fn one_hot(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let (mut x, categories) = (given(inputs, 0)?.clone(), one_of(node, CATEGORIES)?);
    if let Item::Tensor(numbers) = &mut x {
        *numbers = b.cast(*numbers, ElementType::I64)?;
    }
    let (positions, count) = (position_in(b, &x, &categories)?, categories.element_count());
    if !node.flag("zeros", true)? {
        let all = flatten(b, positions)?;
        let last = reduce(b, Reduction::Max, all, [0])?;
        let last = b.read_sizes(last)?[0];
        let are_known = b.sizes().less(last, count.into());
        b.require_true(are_known, "a category is unknown, and `zeros` is 0")?;
    }
    let (positions, places) = (append_axes(b, positions, 1)?, iota(b, count.into(), 0)?);
    let marks = b.binary(Binary::Equal, positions, places)?;
    Ok(vec![Item::Tensor(b.cast(marks, ElementType::F32)?)])
}

fn zip(b: &mut Builder, node: &Node<'_>, _: &Inputs) -> Lowered<Vec<Item>> {
    let (labels, rows) = (one_of(node, LABELS)?, rows(b, node, ElementType::F32)?);
    let (count, width) = (labels.element_count().into(), b.ty(rows).shape[1]);
    b.require("the numbers of scores and of labels", width, Relation::Equal, count)?;
    Ok(vec![Item::Maps([labels.item(b)?, Item::Tensor(rows)].into())])
}

fn map(inputs: &Inputs) -> Lowered<&[Item; 2]> {
    let Item::Map(both) = given(inputs, 0)? else { return Err(invalid!("input 0 must be a map")) };
    Ok(both)
}

/// One row of `len` elements, with `values` at `positions`, of which `len` itself is dropped. The
/// others are zeros, or `filler`.
fn spread(
    b: &mut Builder,
    values: &Item,
    positions: ValueId,
    len: Size,
    filler: &str,
) -> Lowered<Vec<Item>> {
    let room = b.sizes().add(len, Size::ONE);
    let (blank, numbers, text) = match values.as_strings() {
        Some([spans, text]) => {
            let filler = Literal::Strings(Strings::new(&[], [filler])?).item(b)?;
            let [filler, text] =
                append_text(b, text, filler.as_strings().expect("it is a string"))?;
            (b.add(Expand { shape: vec![room] }, &[filler])?, spans, Some(text))
        }
        None => (filled(b, b.ty(values.tensor()?).element, &[room], 0)?, values.tensor()?, None),
    };
    let all = b.add(Scatter::default(), &[blank, positions, numbers])?;
    let kept = b.narrow(all, 0, Size::ZERO, len)?;
    let row = Item::Tensor(merge_axes(b, kept, 0..0)?);
    Ok(vec![text.into_iter().fold(row, |row, text| Item::Coded(Coding::Text(text), row.into()))])
}

fn vectorize(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let ([keys, values], vocabulary) = (map(inputs)?, one_of(node, VOCABULARY)?);
    let positions = position_in(b, keys, &vocabulary)?;
    spread(b, values, positions, vocabulary.element_count().into(), "")
}

fn cast_map(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let types = [
        ("TO_FLOAT", Some(ElementType::F32)),
        ("TO_INT64", Some(ElementType::I64)),
        ("TO_STRING", None),
    ];
    let ([keys, values], to) = (map(inputs)?, node.choice("cast_to", &types)?);
    let (keys, values) =
        (keys.tensor()?, cast(b, node, values, &to.map_or(ValueType::Strings, ValueType::Tensor))?);
    if node.choice("map_form", &[("DENSE", true), ("SPARSE", false)])? {
        let (len, rows) = (b.ty(keys).shape[0], append_axes(b, keys, 1)?);
        let order = b.add(ArgSort { len, descending: false }, &[rows])?;
        let ranks = invert(b, order)?;
        return spread(b, &values, ranks, len, "");
    }
    let len = node.int("max_map")?.unwrap_or(1);
    let (end, zero) = (b.scalar(ElementType::I64, len)?, b.scalar(ElementType::I64, 0)?);
    let (is_negative, inside) =
        (b.binary(Binary::Less, keys, zero)?, b.binary(Binary::Min, keys, end)?);
    let positions = b.add(Select, &[is_negative, end, inside])?;
    spread(b, &values, positions, Size::Fixed(len), "0.f")
}

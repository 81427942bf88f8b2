//! Turns a model in ONNX Runtime's `.ort` format back into ONNX.
//!
//! Clients carry small ones: the `ort` crate copies a tensor by running one. Each function here reads
//! a table of `ort.fbs` by the positions of its fields, and writes a message of `onnx.proto` by its
//! tags.

mod flat_buffer;
mod message;

use std::collections::HashMap;

use self::flat_buffer::{FlatBuffer, Table};
use self::message::Message;
use crate::status::{Code, Result, Status};

pub fn is_ort(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"ORTM")
}

pub fn to_onnx(bytes: &[u8]) -> Result<Vec<u8>> {
    let file = FlatBuffer::new(bytes);
    let onnx = file.root().and_then(|session| model(session.table(1)?));
    let fault = "the `.ort` model is damaged, or has sparse or external tensors";
    Ok(onnx.ok_or_else(|| Status::new(Code::InvalidProtobuf, fault))?.0)
}

fn message() -> Message {
    Message::default()
}

fn int32(table: Table, field: usize) -> Option<i32> {
    table.scalar(field).map(i32::from_le_bytes)
}

fn int64(table: Table, field: usize) -> Option<i64> {
    table.scalar(field).map(i64::from_le_bytes)
}

fn model(table: Table) -> Option<Message> {
    let opset = |it: Table| Some(message().bytes(1, it.string(0)?).integer(2, int64(it, 1)?));
    let property = |it: Table| Some(message().bytes(1, it.string(0)?).bytes(2, it.string(1)?));
    let (ir_version, version) = (int64(table, 0)?, int64(table, 5)?);
    let (producer, producer_version) = (table.string(2)?, table.string(3)?);
    let (domain, description) = (table.string(4)?, table.string(6)?);
    let graph_description = table.string(8)?;
    message()
        .integer(1, ir_version)
        .bytes(2, producer)
        .bytes(3, producer_version)
        .bytes(4, domain)
        .integer(5, version)
        .bytes(6, description)
        .bytes(7, graph(table.table(7)?)?.bytes(10, graph_description))
        .each(8, table.tables(1)?, opset)?
        .each(14, table.tables(9)?, property)
}

fn graph(table: Table) -> Option<Message> {
    let (initializers, values, nodes) = (table.tables(0)?, table.tables(1)?, table.tables(2)?);
    let (inputs, outputs, sparse) = (table.strings(5)?, table.strings(6)?, table.tables(7)?);
    if !sparse.is_empty() {
        return None;
    }
    let values = values.into_iter().map(|value| Some((value.string(0)?, value)));
    let values: HashMap<_, _> = values.collect::<Option<_>>()?;
    let port = |name: &[u8]| {
        let (value, named) = (*values.get(name)?, message().bytes(1, name));
        Some(if value.has(2)? { named.bytes(2, value_type(value.table(2)?)?) } else { named })
    };
    message()
        .each(1, nodes, node)?
        .each(5, initializers, tensor)?
        .each(11, inputs, port)?
        .each(12, outputs, port)
}

fn node(table: Table) -> Option<Message> {
    let (name, domain, operator) = (table.string(0)?, table.string(2)?, table.string(5)?);
    let (inputs, outputs, attributes) = (table.strings(8)?, table.strings(9)?, table.tables(10)?);
    let named = message().bytes(3, name).bytes(4, operator).bytes(7, domain);
    named.each(1, inputs, Some)?.each(2, outputs, Some)?.each(5, attributes, attribute)
}

fn attribute(table: Table) -> Option<Message> {
    let (name, kind) = (table.string(0)?, int32(table, 2)?);
    let named = message().bytes(1, name).integer(20, kind);
    // `AttributeType`, which is the same in both.
    match kind {
        1 => Some(named.floats(2, &table.scalar::<4>(3)?)),
        2 => Some(named.integer(3, int64(table, 4)?)),
        3 => Some(named.bytes(4, table.string(5)?)),
        4 => Some(named.bytes(5, tensor(table.table(6)?)?)),
        5 => Some(named.bytes(6, graph(table.table(7)?)?)),
        6 => Some(named.floats(7, table.numbers(8, 4)?)),
        7 => Some(named.integers(8, table.numbers(9, 8)?)),
        8 => named.each(9, table.strings(10)?, Some),
        _ => None,
    }
}

fn tensor(table: Table) -> Option<Message> {
    let (name, shape, element) = (table.string(0)?, table.numbers(2, 8)?, int32(table, 3)?);
    let (data, strings, is_external) = (table.numbers(4, 1)?, table.strings(5)?, table.has(6)?);
    let described = message().integers(1, shape).integer(2, element).bytes(8, name);
    match data {
        _ if is_external => None,
        [] => described.each(6, strings, Some),
        _ => Some(described.bytes(9, data)),
    }
}

fn value_type(table: Table) -> Option<Message> {
    let ([kind], inner) = (table.scalar(1)?, table.table(2)?);
    let (tag, body) = match kind {
        1 => (1, tensor_type(inner)?),
        2 => (4, message().bytes(1, value_type(inner.table(0)?)?)),
        3 => (5, message().integer(1, int32(inner, 0)?).bytes(2, value_type(inner.table(1)?)?)),
        _ => return None,
    };
    Some(message().bytes(tag, body))
}

fn tensor_type(table: Table) -> Option<Message> {
    let element = message().integer(1, int32(table, 0)?);
    if !table.has(1)? {
        return Some(element);
    }
    Some(element.bytes(2, message().each(1, table.table(1)?.tables(0)?, axis)?))
}

fn axis(table: Table) -> Option<Message> {
    let value = table.table(0)?;
    Some(match value.scalar(0)? {
        [1] => message().integer(1, int64(value, 1)?),
        [2] => message().bytes(2, value.string(2)?),
        _ => message(),
    })
}

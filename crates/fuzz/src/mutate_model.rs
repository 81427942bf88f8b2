//! Changes that leave a model decodable, and so reach the importer, the passes and the kernels.

use bayplan::ElementType;
use bayplan_onnx::proto::{
    AttributeProto, Dimension, GraphProto, ModelProto, NodeProto, TensorProto,
};
use fastrand::Rng;

use crate::mutate_bytes::{awkward_float, awkward_integer};

/// Makes one change. Operators and attributes may be taken from `donor`.
pub fn mutate(model: &mut ModelProto, donor: &ModelProto, rng: &mut Rng) -> Option<()> {
    let donor = rng.choice(&donor.graph.as_ref()?.node)?;
    match rng.u8(..20) {
        0 => pick(&mut model.opset_import, rng)?.version = rng.i64(6..=30),
        1..=4 if !model.functions.is_empty() => {
            mutate_nodes(&mut pick(&mut model.functions, rng)?.node, &[], donor, rng)?;
        }
        _ => mutate_graph(model.graph.as_mut()?, donor, rng)?,
    }
    Some(())
}

fn pick<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Changes, adds or removes an item.
fn mutate_list<T>(items: &mut Vec<T>, rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) {
    let at = rng.usize(..=items.len());
    match rng.u8(..6) {
        0 if at < items.len() => drop(items.remove(at)),
        1 => items.iter_mut().for_each(|item| *item = make(rng)),
        2 => items.insert(at, make(rng)),
        _ => pick(items, rng).into_iter().for_each(|item| *item = make(rng)),
    }
}

fn element_code(rng: &mut Rng) -> i32 {
    rng.i32(0..=ElementType::ALL.len() as i32 + 4)
}

fn mutate_graph(graph: &mut GraphProto, donor: &NodeProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..10) {
        0..=2 => {
            let ty = pick(&mut graph.input, rng)?.r#type.as_mut()?.tensor_type.as_mut()?;
            if rng.u8(..5) == 0 {
                ty.elem_type = element_code(rng);
                return Some(());
            }
            mutate_list(&mut ty.shape.as_mut()?.dim, rng, |rng| Dimension {
                dim_value: rng.bool().then(|| awkward_integer(rng)),
                dim_param: None,
            });
        }
        3 | 4 if !graph.initializer.is_empty() => {
            mutate_tensor(pick(&mut graph.initializer, rng)?, rng)
        }
        _ => {
            let names = graph.input.iter().map(|input| &input.name);
            let names: Vec<_> = names.chain(graph.initializer.iter().map(|it| &it.name)).collect();
            mutate_nodes(&mut graph.node, &names, donor, rng)?;
        }
    }
    Some(())
}

fn mutate_nodes(
    nodes: &mut [NodeProto],
    inputs: &[&String],
    donor: &NodeProto,
    rng: &mut Rng,
) -> Option<()> {
    let outputs = nodes.iter().flat_map(|node| &node.output);
    let names: Vec<_> = inputs.iter().copied().chain(outputs).cloned().collect();
    let name = |rng: &mut Rng| names.get(rng.usize(..=names.len())).cloned().unwrap_or_default();
    let node = pick(nodes, rng)?;
    match rng.u8(..12) {
        0 | 1 => mutate_list(&mut node.input, rng, name),
        2 => mutate_list(&mut node.output, rng, |rng| format!("new{}", rng.u8(..))),
        3 => {
            let (input, output) = (node.input.clone(), node.output.clone());
            *node = NodeProto { input, output, ..donor.clone() };
        }
        4 => node.attribute.push(rng.choice(&donor.attribute)?.clone()),
        5 => node.attribute.retain(|_| rng.u8(..3) > 0),
        _ => mutate_attribute(pick(&mut node.attribute, rng)?, donor, rng)?,
    }
    Some(())
}

fn mutate_attribute(
    attribute: &mut AttributeProto,
    donor: &NodeProto,
    rng: &mut Rng,
) -> Option<()> {
    // Only the field of the attribute's type is read.
    (attribute.i, attribute.f) = (awkward_integer(rng), awkward_float(rng));
    mutate_list(&mut attribute.ints, rng, awkward_integer);
    mutate_list(&mut attribute.floats, rng, awkward_float);
    if let Some(namesake) = donor.attribute.iter().find(|own| own.name == attribute.name) {
        attribute.s = namesake.s.clone();
    } else if !attribute.s.is_empty() {
        let (mut text, letters) = (attribute.s.to_vec(), attribute.s.clone());
        mutate_list(&mut text, rng, |rng| letters[rng.usize(..letters.len())]);
        attribute.s = text.into();
    }
    attribute.t.iter_mut().for_each(|tensor| mutate_tensor(tensor, rng));
    mutate_graph(attribute.g.as_mut()?, donor, rng)
}

fn mutate_tensor(tensor: &mut TensorProto, rng: &mut Rng) {
    let mut bytes = tensor.raw_data.to_vec();
    match rng.u8(..10) {
        0 => tensor.data_type = element_code(rng),
        1 => mutate_list(&mut tensor.dims, rng, awkward_integer),
        2 => rng.shuffle(&mut tensor.dims),
        3 => tensor.dims.insert(0, 1),
        _ => {
            let (number, float) = (awkward_integer(rng), awkward_float(rng));
            pick(&mut tensor.int64_data, rng).into_iter().for_each(|old| *old = number);
            pick(&mut tensor.float_data, rng).into_iter().for_each(|old| *old = float);
            let new = match tensor.data_type {
                1 => float.to_le_bytes().to_vec(),
                7 => number.to_le_bytes().to_vec(),
                _ => (number as i32).to_le_bytes().to_vec(),
            };
            let slots = bytes.chunks_exact_mut(new.len());
            rng.choice(slots).into_iter().for_each(|slot| slot.copy_from_slice(&new));
        }
    }
    tensor.raw_data = bytes.into();
}

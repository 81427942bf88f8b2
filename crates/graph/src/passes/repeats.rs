//! Computes once what a graph computes several times.
//!
//! A shared value stays in memory until its last reader, so one that is cheap to compute again is
//! shared only where that keeps no more alive.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::patterns::{is_cheap, is_small};
use super::remove_dead_code;
use crate::{Definition, Graph, Op, Size, ValueId};

/// Larger constants are weights, which take long to compare.
const MAX_COMPARED_BYTES: usize = 4096;

/// A value may outlive its last reader by this many nodes, in order to be shared.
const NEAR: usize = 8;

pub fn share_repeats(mut graph: Graph) -> Graph {
    let firsts = find_firsts(&graph);
    if graph.nodes().all(|(value, _)| firsts[value.0] == value) {
        return graph;
    }
    let (uses, mut last_reads) = (count_uses(&graph, &firsts), last_reads(&graph));
    let mut replaced_by: Vec<ValueId> = Vec::with_capacity(firsts.len());
    for (index, &first) in firsts.iter().enumerate() {
        if let Definition::Op(_, operands) = &mut graph.nodes[index].definition {
            operands.iter_mut().for_each(|operand| *operand = replaced_by[operand.0]);
        }
        let is_shared = match graph.producer(ValueId(index)) {
            None => true,
            // It is a view, which would keep its operand alive.
            Some((Op::Reshape(_), operands)) => operands == graph.node(first).operands(),
            _ if last_reads[first.0] + NEAR >= index || is_small(&graph, first) => true,
            Some((op, operands)) if is_quick(op) => operands.iter().any(|&operand| {
                uses[firsts[operand.0].0] == 1 && takes_the_place_of(&graph, first, operand)
            }),
            _ => true,
        };
        if is_shared {
            last_reads[first.0] = last_reads[first.0].max(last_reads[index]);
            graph.nodes[first.0].is_half &= graph.nodes[index].is_half;
        }
        replaced_by.push(if is_shared { first } else { ValueId(index) });
    }
    graph.outputs.iter_mut().for_each(|(_, value)| *value = replaced_by[value.0]);
    remove_dead_code(graph)
}

/// For each value, the first that is known to equal it.
fn find_firsts(graph: &Graph) -> Vec<ValueId> {
    let mut firsts: Vec<ValueId> = Vec::with_capacity(graph.nodes.len());
    let mut seen: HashMap<u64, ValueId> = HashMap::with_capacity(graph.nodes.len());
    for (value, node) in graph.nodes() {
        firsts.push(value);
        let mut hasher = DefaultHasher::new();
        match &node.definition {
            Definition::Constant(constant) if constant.byte_count() <= MAX_COMPARED_BYTES => {
                constant.bytes().hash(&mut hasher);
            }
            Definition::Op(op, operands) if op.is_pure() => {
                op.name().hash(&mut hasher);
                operands.iter().for_each(|operand| firsts[operand.0].hash(&mut hasher));
            }
            _ => continue,
        }
        // Attributes are slow to hash, so they count only once another node is in the way.
        for _ in 0..2 {
            match seen.entry(hasher.finish()) {
                Entry::Vacant(entry) => firsts[value.0] = *entry.insert(value),
                Entry::Occupied(entry) if are_equal(graph, &firsts, [*entry.get(), value]) => {
                    firsts[value.0] = *entry.get();
                }
                Entry::Occupied(_) => {
                    format!("{:?}", graph.producer(value).map(|(op, _)| op)).hash(&mut hasher);
                    (node.ty.element, &node.ty.shape).hash(&mut hasher);
                    continue;
                }
            }
            break;
        }
    }
    firsts
}

fn are_equal(graph: &Graph, firsts: &[ValueId], values: [ValueId; 2]) -> bool {
    let [a, b] = values.map(|value| graph.node(value));
    let first = |operand: &ValueId| firsts[operand.0];
    a.ty == b.ty
        && match (&a.definition, &b.definition) {
            (Definition::Constant(a), Definition::Constant(b)) => a.bytes() == b.bytes(),
            (Definition::Op(a, left), Definition::Op(b, right)) => {
                a == b && left.iter().map(first).eq(right.iter().map(first))
            }
            _ => false,
        }
}

/// For each first value, how many different computations read it or its equals.
fn count_uses(graph: &Graph, firsts: &[ValueId]) -> Vec<usize> {
    let mut uses = vec![0; firsts.len()];
    for (_, node) in graph.nodes().filter(|&(value, _)| firsts[value.0] == value) {
        node.operands().iter().for_each(|operand| uses[firsts[operand.0].0] += 1);
    }
    uses
}

fn last_reads(graph: &Graph) -> Vec<usize> {
    let mut last_reads: Vec<usize> = (0..graph.nodes.len()).collect();
    for (value, node) in graph.nodes() {
        node.operands().iter().for_each(|operand| last_reads[operand.0] = value.0);
    }
    last_reads
}

/// Whether `op` takes about as long as copying its result.
fn is_quick(op: &Op) -> bool {
    is_cheap(op)
        || matches!(
            op,
            Op::Concat(_) | Op::Expand(_) | Op::Pad(_) | Op::Slice(_) | Op::Transpose(_)
        )
}

/// Whether `value` has at most twice the elements of `operand`, which would have to be kept otherwise.
fn takes_the_place_of(graph: &Graph, value: ValueId, operand: ValueId) -> bool {
    let shrinks = matches!(graph.producer(value), Some((Op::Slice(_) | Op::Transpose(_), _)));
    let (own, other) = (&graph.ty(value).shape, &graph.ty(operand).shape);
    let mut changes = own.iter().zip(other).filter(|(own, other)| own != other);
    let grows_little = own.len() == other.len()
        && changes.next().is_none_or(|(&own, &other)| (own, other) == (Size::Fixed(2), Size::ONE))
        && changes.next().is_none();
    graph.producer(operand).is_some() && (shrinks || grows_little)
}

//! Joins element-wise nodes into formulas, so that each group is one pass over memory.
//!
//! Nodes are visited last to first. One joins a group if all its readers are in it, so nothing is
//! computed twice and only the group's last node, its *root*, is needed outside.

use bayplan_tensor::ElementType;

use super::patterns::{is_cheap, is_small};
use super::remove_dead_code;
use crate::ops::{Formula, Term, Transpose};
use crate::{Definition, Graph, Op, Size, TensorType, ValueId};

struct Group {
    /// The root comes first.
    members: Vec<ValueId>,
    /// At least as many as the operands and views that the formula reads.
    reads: usize,
}

/// Who reads a value, among the nodes visited so far.
#[derive(Clone, Copy)]
enum Readers {
    None,
    /// Members of one group, of which some may be views.
    Group {
        group: usize,
        count: usize,
        has_view: bool,
    },
    Various,
}

pub fn fuse_formulas(mut graph: Graph) -> Graph {
    let groups = find_groups(&graph);
    if groups.iter().all(|group| group.members.len() == 1) {
        return graph;
    }
    for Group { mut members, .. } in groups {
        members.reverse();
        let root = members[members.len() - 1];
        if let Some(definition) = formula_of(&graph, &members) {
            graph.nodes[root.0].definition = definition;
        }
    }
    remove_dead_code(graph)
}

fn find_groups(graph: &Graph) -> Vec<Group> {
    let mut readers = vec![Readers::None; graph.nodes.len()];
    graph.outputs.iter().for_each(|(_, value)| readers[value.0] = Readers::Various);
    // The nearest later node that does other work, which may need much memory.
    let (mut groups, mut other_work) = (Vec::<Group>::new(), ValueId(usize::MAX));
    for (value, _) in graph.nodes().rev() {
        let Some((op, operands)) = graph.producer(value) else { continue };
        let is_view = Formula::is_view(op);
        let joined = match readers[value.0] {
            Readers::Group { group, count, has_view }
                if can_join(graph, value, &groups[group], has_view)
                    && (groups[group].members[0] < other_work || holds_no_more(graph, value)) =>
            {
                let own = &mut groups[group];
                // A view is one read, and leaves its operand free to be read directly too.
                let reads = own.reads + operands.len() - if is_view { 1 } else { count };
                (reads <= Formula::MAX_OPERANDS).then(|| {
                    own.reads = reads;
                    own.members.push(value);
                    group
                })
            }
            _ => None,
        };
        let group = joined.or_else(|| {
            can_be_root(graph, value).then(|| {
                groups.push(Group { members: vec![value], reads: operands.len() });
                groups.len() - 1
            })
        });
        let is_tiny = is_small(graph, value) && operands.iter().all(|&it| is_small(graph, it));
        if !op.is_element_wise() && !is_view && !matches!(op, Op::Reshape(_)) && !is_tiny {
            other_work = value;
        }
        // A transposed root is no view: it moves the result.
        let has_view = is_view && joined.is_some();
        for operand in operands {
            readers[operand.0] = match (readers[operand.0], group) {
                (Readers::None, Some(group)) => Readers::Group { group, count: 1, has_view },
                (Readers::Group { group: own, count, has_view: had_view }, Some(group))
                    if own == group =>
                {
                    Readers::Group { group, count: count + 1, has_view: has_view || had_view }
                }
                _ => Readers::Various,
            };
        }
    }
    groups
}

fn is_f32(graph: &Graph, value: ValueId) -> bool {
    graph.ty(value).element == ElementType::F32
}

fn is_arithmetic(graph: &Graph, value: ValueId) -> bool {
    graph.producer(value).is_some_and(|(op, operands)| {
        let mut numbers =
            operands.iter().skip(matches!(op, Op::Select(_) | Op::Dequantize(_)).into());
        Formula::can_compute(op) && numbers.all(|&operand| is_f32(graph, operand))
    })
}

/// Other transposes are quicker on their own, where they are done in squares.
fn keeps_rows(Transpose { axes }: &Transpose) -> bool {
    axes.last().is_some_and(|last| last + 1 == axes.len())
}

fn can_be_root(graph: &Graph, value: ValueId) -> bool {
    match graph.producer(value) {
        Some((Op::Requantize(_), _)) => true,
        _ if !is_f32(graph, value) => false,
        Some((Op::Transpose(transpose), &[x])) => keeps_rows(transpose) && is_arithmetic(graph, x),
        _ => is_arithmetic(graph, value),
    }
}

fn can_join(graph: &Graph, value: ValueId, group: &Group, is_viewed: bool) -> bool {
    let (Some((op, _)), Some((root_op, root_operands))) =
        (graph.producer(value), graph.producer(group.members[0]))
    else {
        return false;
    };
    let is_transposed = matches!(root_op, Op::Transpose(_));
    let whole = graph.ty(if is_transposed { root_operands[0] } else { group.members[0] });
    let own = graph.ty(value);
    group.members.len() < Formula::MAX_TERMS
        && match op {
            Op::Slice(_) => is_f32(graph, value),
            Op::Transpose(transpose) => is_f32(graph, value) && keeps_rows(transpose),
            Op::Requantize(_) => false,
            _ if is_viewed => false,
            Op::Rotate(_) => is_f32(graph, value),
            // What is broadcast would be computed again for each copy. A free axis rarely is, which
            // is a risk worth taking only for cheap functions.
            _ if is_cheap(op) => is_arithmetic(graph, value) && may_fill(own, whole),
            _ => is_arithmetic(graph, value) && own.shape == whole.shape,
        }
}

/// Whether `part` is not known to be broadcast to `whole`.
fn may_fill(part: &TensorType, whole: &TensorType) -> bool {
    let lengths = part.shape.iter().rev().chain(std::iter::repeat(&Size::ONE));
    lengths.zip(whole.shape.iter().rev()).all(|(&own, &wide)| own != Size::ONE || wide == Size::ONE)
}

/// Whether computing `value` later, and keeping its operands until then, takes no more memory.
fn holds_no_more(graph: &Graph, value: ValueId) -> bool {
    let Some((op, operands)) = graph.producer(value) else { return true };
    let is_large =
        |&&it: &&ValueId| graph.producer(it).is_some() && may_fill(graph.ty(it), graph.ty(value));
    let mut large = operands.iter().filter(is_large);
    let first = large.next();
    !matches!(op, Op::Slice(_)) && large.all(|other| Some(other) == first)
}

/// `members` are in running order. Returns `None` if they are one node.
fn formula_of(graph: &Graph, members: &[ValueId]) -> Option<Definition> {
    let (&root, earlier) = members.split_last().filter(|(_, earlier)| !earlier.is_empty())?;
    let (members, axes) = match graph.producer(root)? {
        (Op::Transpose(transpose), _) => (earlier, transpose.axes.clone()),
        _ => (members, Vec::new()),
    };
    let mut operands = Vec::new();
    for operand in members.iter().flat_map(|&member| graph.node(member).operands()) {
        if !members.contains(operand) && !operands.contains(operand) {
            operands.push(*operand);
        }
    }
    let position = |value| operands.iter().chain(members).position(|own| own == value);
    let terms = members.iter().map(|&member| {
        let (op, read) = graph.producer(member)?;
        Some(Term { op: op.clone(), values: read.iter().map(position).collect::<Option<_>>()? })
    });
    let formula = Formula { terms: terms.collect::<Option<_>>()?, axes };
    Some(Definition::Op(formula.into(), operands))
}

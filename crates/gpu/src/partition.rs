//! Decides which nodes the GPU computes, and in which turn.
//!
//! The host and the GPU take turns: the host has the even ones, and each node goes in the first that
//! its operands allow. So integer work on the inputs comes first, and all the rest is one submission.

use bayplan_graph::{Graph, Op, ValueId};
use bayplan_tensor::shape::element_bytes;

use crate::Settings;
use crate::kernel::Selector;
use crate::shader::{Binding, Shader};
use crate::weights::Weights;

pub(crate) struct Partition {
    /// For each value.
    pub on_gpu: Vec<bool>,
    /// For each turn, its nodes in running order.
    pub turns: Vec<Vec<ValueId>>,
}

impl Partition {
    pub fn of(graph: &Graph, settings: &Settings) -> Self {
        let (mut is_late, mut on_gpu) = (Vec::new(), Vec::new());
        let selector = Selector { graph, settings, on_gpu: &[] };
        for (value, node) in graph.nodes() {
            let reads_late = node.operands().iter().any(|operand| is_late[operand.index()]);
            is_late.push(reads_late || graph.needs_later_stage(value));
            on_gpu.push(!is_late[value.index()] && can_run(&selector, value));
        }
        withdraw_errands(graph, &mut on_gpu);

        let (mut turn_of, mut turns) = (vec![0; on_gpu.len()], vec![Vec::new()]);
        let computed = || graph.nodes().filter(|(value, _)| graph.producer(*value).is_some());
        for (value, node) in computed().filter(|(value, _)| !is_late[value.index()]) {
            let ready = node.operands().iter().map(|it| turn_of[it.index()]).max().unwrap_or(0);
            let turn = ready + usize::from(is_gpu_turn(ready) != on_gpu[value.index()]);
            turn_of[value.index()] = turn;
            turns.resize(turns.len().max(turn + 1), Vec::new());
            turns[turn].push(value);
        }
        // A GPU's work is laid out before it starts, so sizes that depend on data stay on the host.
        let late: Vec<_> = computed().map(|it| it.0).filter(|it| is_late[it.index()]).collect();
        if !late.is_empty() {
            turns.resize(turns.len() | 1, Vec::new());
            let last = turns.last_mut().expect("there is always a turn 0");
            last.extend(late);
            last.sort_unstable();
        }
        Self { on_gpu, turns }
    }
}

pub(crate) fn is_gpu_turn(turn: usize) -> bool {
    turn % 2 == 1
}

/// Whether the GPU has a kernel for the node, and can bind what is known of its tensors.
fn can_run(selector: &Selector<'_>, value: ValueId) -> bool {
    let (graph, abilities) = (selector.graph, &selector.settings.abilities);
    let fits = |value: &ValueId| {
        let ty = graph.ty(*value);
        let least = ty.shape.iter().map(|len| len.fixed().unwrap_or(1)).product::<usize>();
        least * element_bytes(ty.element) <= abilities.binding_bytes
    };
    let can_bind = |shader: &Shader| {
        shader.bindings.len() <= abilities.storage_bindings
            && shader.bindings.iter().all(|binding| match binding {
                Binding::Operand(it) => {
                    Weights::bytes_of(graph, it) <= Some(abilities.binding_bytes)
                }
                _ => true,
            })
    };
    let is_possible = match graph.producer(value) {
        Some((Op::Reshape(_), _)) => graph.ty(value).element == bayplan_tensor::ElementType::F32,
        _ => selector.select(value).is_some_and(|kernel| kernel.shaders.iter().all(can_bind)),
    };
    is_possible && graph.node(value).operands().iter().chain([&value]).all(fits)
}

/// Gives the host each island of the GPU's nodes that has no product and lies between nodes of the
/// host, or that only reshapes what the host has. The two copies would cost more than the island.
fn withdraw_errands(graph: &Graph, on_gpu: &mut [bool]) {
    let edges =
        || graph.nodes().flat_map(|(to, node)| node.operands().iter().map(move |&from| (from, to)));
    let mut leaders = Vec::from_iter(0..on_gpu.len());
    for (from, to) in edges().filter(|(from, to)| on_gpu[from.index()] && on_gpu[to.index()]) {
        let [a, b] = [from, to].map(|value| leader(&mut leaders, value.index()));
        leaders[a.max(b)] = a.min(b);
    }
    let islands: Vec<_> = (0..on_gpu.len()).map(|index| leader(&mut leaders, index)).collect();
    let [mut reads_host, mut feeds_host, mut has_product, mut has_work] =
        [(); 4].map(|()| vec![false; on_gpu.len()]);
    for (from, to) in edges() {
        let is_product =
            matches!(graph.producer(to), Some((Op::Attention(_) | Op::Conv(_) | Op::MatMul(_), _)));
        has_product[islands[to.index()]] |= is_product;
        has_work[islands[to.index()]] |= !matches!(graph.producer(to), Some((Op::Reshape(_), _)));
        reads_host[islands[to.index()]] |= graph.producer(from).is_some() && !on_gpu[from.index()];
        feeds_host[islands[from.index()]] |= !on_gpu[to.index()];
    }
    for (is_on_gpu, island) in on_gpu.iter_mut().zip(islands) {
        *is_on_gpu &=
            has_product[island] || !reads_host[island] || has_work[island] && !feeds_host[island];
    }
}

fn leader(leaders: &mut [usize], mut index: usize) -> usize {
    while leaders[index] != index {
        leaders[index] = leaders[leaders[index]];
        index = leaders[index];
    }
    index
}

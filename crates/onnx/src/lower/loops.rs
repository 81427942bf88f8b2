//! Loop. Its first iterations are spelled out for as long as they change a carried value's rank.

use bayplan_graph::ops::{Binary, Concat};
use bayplan_graph::{Builder, Iteration, Size, TensorType, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use super::arrays::{merge_axes, zeros};
use super::sequences::passage::Passage;
use super::{Inputs, Lowered, Operator, VARIADIC, given, with_items};
use crate::item::Item;
use crate::node::{Node, required};
use crate::types::declared;

const MAX_SPELLED_OUT: usize = 32;

pub(super) const OPERATORS: &[Operator] =
    &[with_items("Loop", VARIADIC, &["body"], |input| input >= 2, repeat)
        .note("A carried value may change its rank only in the first 32 iterations.")];

/// A loop after some of its iterations.
struct Progress {
    done: usize,
    /// The iterations that are left at most, and whether the next is to begin.
    count: ValueId,
    go_on: ValueId,
    carried: Vec<Item>,
    /// What each of those iterations gave to be stacked.
    rows: Vec<Vec<ValueId>>,
}

enum Rest {
    /// The last carried values, and the stacks.
    Results(Vec<Item>),
    /// The next iteration changes a rank, and stacks rows of these types.
    Changes(Vec<TensorType>),
}

fn repeat(b: &mut Builder, node: &Node<'_>, inputs: &Inputs) -> Lowered<Vec<Item>> {
    let count = node.optional(0).map_or_else(|| b.scalar(ElementType::I64, i64::MAX), Ok)?;
    let go_on = node.optional(1).map_or_else(|| b.scalar(ElementType::Bool, true), Ok)?;
    let mut now = Progress {
        done: 0,
        count: b.single(count, ElementType::I64, "the number of iterations")?,
        go_on: b.single(go_on, ElementType::Bool, "the condition")?,
        carried: (2..inputs.len()).map(|at| given(inputs, at).cloned()).collect::<Lowered<_>>()?,
        rows: Vec::new(),
    };
    let mut results = loop {
        let row_types = match now.rest(b, node)? {
            Rest::Results(results) => break results,
            Rest::Changes(row_types) => row_types,
        };
        if !now.goes_on(b, node)? {
            let stacks = row_types.iter().map(|ty| {
                let lengths = ty.shape.iter().map(|len| len.fixed().unwrap_or(0).into());
                zeros(b, ty.element, &[Size::ZERO].into_iter().chain(lengths).collect::<Vec<_>>())
            });
            let stacks: Vec<_> = stacks.map(|it| it.map(Item::Tensor)).collect::<Lowered<_>>()?;
            break [now.carried.clone(), stacks].concat();
        }
        ensure!(
            now.done < MAX_SPELLED_OUT,
            "a carried value changes its rank in over {MAX_SPELLED_OUT} iterations"
        );
        now.spell_out(b, node)?;
    };
    for (index, stack) in
        results[now.carried.len()..].iter_mut().enumerate().filter(|_| now.done > 0)
    {
        let rows = now.rows.iter().map(|rows| merge_axes(b, rows[index], 0..0));
        let (mut parts, later) = (rows.collect::<Lowered<Vec<_>>>()?, stack.tensor()?);
        // If no later iteration ran, their stack has other lengths.
        let shape = [&b.ty(later).shape[..1], &b.ty(parts[0]).shape[1..]].concat();
        parts.push(b.reshape(later, shape)?);
        *stack = Item::Tensor(b.add(Concat { axis: 0 }, &parts)?);
    }
    Ok(results)
}

/// Whether to go on, the next carried values, and the rows to stack.
type Step = (ValueId, Vec<Item>, Vec<ValueId>);

impl Progress {
    /// `turn` tells this copy of the body from the others.
    fn step(
        &self,
        b: &mut Builder,
        node: &Node<'_>,
        turn: usize,
        mut counters: [ValueId; 2],
        carried: Vec<Item>,
    ) -> Lowered<Step> {
        // Some bodies declare these two as vectors of one element.
        for (input, info) in counters.iter_mut().zip(&required(node.graph("body")?, "body")?.input)
        {
            if declared(info).shape.is_some_and(|shape| shape.len() == 1) {
                *input = b.reshape(*input, vec![Size::ONE])?;
            }
        }
        let inputs: Vec<_> = counters.into_iter().map(Item::Tensor).chain(carried).collect();
        let outputs = node.lower_graph_of_items(b, ("body", turn), &inputs)?;
        let ([go_on, next @ ..], rows) =
            outputs.split_at_checked(1 + self.carried.len()).unwrap_or_default()
        else {
            return Err(invalid!("the body gives too few values for what it carries"));
        };
        let rows: Lowered<_> = rows.iter().map(Item::tensor).collect();
        Ok((
            go_on.tensor()?,
            next.to_vec(),
            rows.map_err(|cause| invalid!("a stacked value: {cause}"))?,
        ))
    }

    /// All further iterations as a loop, if they keep the ranks.
    fn rest(&self, b: &mut Builder, node: &Node<'_>) -> Lowered<Rest> {
        let (mut passage, first) = Passage::pack(b, &self.carried)?;
        let ranks = |b: &Builder, all: &[ValueId]| {
            all.iter().map(|&it| b.ty(it).rank()).collect::<Vec<_>>()
        };
        let (first_ranks, mut changes) = (ranks(b, &first), None);
        // Each sequence is taken to keep its form, until a body built on that shows otherwise.
        loop {
            let assumed = passage.clone();
            let results = b.repeat(
                self.count,
                self.go_on,
                &first,
                |b, Iteration { mut index, go_on, carried }| {
                    if self.done > 0 {
                        index = b.binary_scalar(Binary::Add, index, self.done as i64)?;
                    }
                    let carried = assumed.unpack(b, carried)?;
                    let (go_on, next, rows) =
                        self.step(b, node, 2 * self.done, [index, go_on], carried)?;
                    let (found, next) = Passage::pack(b, &next)?;
                    match assumed.meet(&found).ok().filter(|_| ranks(b, &next) == first_ranks) {
                        Some(common) => passage = common,
                        None => changes = Some(rows.iter().map(|&it| b.ty(it).clone()).collect()),
                    }
                    ensure!(
                        passage == assumed && changes.is_none(),
                        "a carried value changes its form"
                    );
                    Ok([vec![go_on], next, rows].concat())
                },
            );
            if let Some(row_types) = changes {
                return Ok(Rest::Changes(row_types));
            }
            if passage == assumed {
                return passage.unpack(b, results?).map(Rest::Results);
            }
        }
    }

    fn goes_on(&self, b: &mut Builder, node: &Node<'_>) -> Lowered<bool> {
        let (go_on, count) = (b.cast(self.go_on, ElementType::I64)?, b.read_sizes(self.count)?[0]);
        let (go_on, is_left) = (b.read_sizes(go_on)?[0], b.sizes().less(Size::ZERO, count));
        let both = b.sizes().min(go_on, is_left);
        let candidates = if self.done < 2 { [1, 0] } else { [0, 1] };
        Ok(node.guess(b, self.done, both, &candidates) != 0)
    }

    fn spell_out(&mut self, b: &mut Builder, node: &Node<'_>) -> Lowered<()> {
        let counters = [b.size_scalar(self.done.into())?, b.scalar(ElementType::Bool, true)?];
        let (go_on, carried, rows) =
            self.step(b, node, 2 * self.done + 1, counters, self.carried.clone())?;
        self.go_on = b.single(go_on, ElementType::Bool, "the body's condition")?;
        self.count = b.binary_scalar(Binary::Sub, self.count, 1)?;
        (self.carried, self.done) = (carried, self.done + 1);
        self.rows.push(rows);
        Ok(())
    }
}

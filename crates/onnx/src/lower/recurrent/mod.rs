//! RNN, GRU and LSTM. Those with unusual activations or types become loops over time.
//!
//! The inputs of all steps are multiplied by their weights at once, beforehand.

mod activations;
mod cells;
mod fused;
mod weights;

use bayplan_graph::ops::{Binary, Concat, Recurrence, Reduction, Select};
use bayplan_graph::size::Relation;
use bayplan_graph::{Builder, Size, ValueId, ensure, invalid};
use bayplan_tensor::ElementType;

use self::cells::{Cell, Kind};
use self::weights::Weights;
use super::arrays::{iota, reduce, zeros};
use super::named_activations::Activation;
use super::operands::with_shape;
use super::quantised::grid::Grid;
use super::scans::{for_each_row, in_direction};
use super::shapes::drop_axes;
use super::{Lowered, Operator, with_outputs};
use crate::node::Node;

macro_rules! attributes {
    ($($own:literal),*) => {
        &[
            "activation_alpha",
            "activation_beta",
            "activations",
            "clip",
            "direction",
            "hidden_size",
            $($own),*
        ]
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    with_outputs("GRU", 6, attributes!("layout", "linear_before_reset"), |b, node| {
        let kind = Kind::Gru { resets_late: node.flag("linear_before_reset", false)? };
        layer(b, node, kind, false)
    })
    .with_filters(2),
    with_outputs("LSTM", 8, attributes!("layout", "input_forget"), |b, node| lstm(b, node, false))
        .with_filters(2),
    with_outputs("RNN", 6, attributes!("layout"), |b, node| layer(b, node, Kind::Plain, false))
        .with_filters(2),
    with_outputs(
        "com.microsoft.DynamicQuantizeLSTM",
        12,
        attributes!("input_forget"),
        |b, node| lstm(b, node, true),
    )
    .note(
        "Each step's state is quantised over the whole batch, as in ONNX Runtime on one thread. \
         If `sequence_lens` differ within a batch, it is rounded differently than there. \
         Sums are exact, where ONNX Runtime may saturate those with `i8` weights on x86.",
    ),
];

// The positions of the inputs.
const WEIGHTS: usize = 1;
const RECURRENCE: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;
/// The scale and zero point of the weights, and then those of the recurrence.
const GRIDS: usize = 8;

/// What the directions of one layer share.
struct Layer<'a> {
    node: &'a Node<'a>,
    kind: Kind,
    /// `[time, batch, features]`.
    x: ValueId,
    /// `i64[batch, 1]`.
    lengths: Option<ValueId>,
    batch: Size,
    hidden: usize,
    clip: Option<f64>,
    is_batch_first: bool,
    is_quantised: bool,
}

fn lstm(b: &mut Builder, node: &Node<'_>, is_quantised: bool) -> Lowered<Vec<ValueId>> {
    layer(b, node, Kind::Lstm { is_coupled: node.flag("input_forget", false)? }, is_quantised)
}

fn layer(
    b: &mut Builder,
    node: &Node<'_>,
    kind: Kind,
    is_quantised: bool,
) -> Lowered<Vec<ValueId>> {
    let choices =
        [("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = node.choice("direction", &choices)?;
    let layer = Layer::new(b, node, kind, directions.len(), is_quantised)?;
    let activations = activations::list(node, kind.default_activations(), directions.len())?;

    let mut outputs = vec![Vec::new(); 1 + kind.state_count()];
    for (index, (&is_backward, activations)) in directions.iter().zip(activations).enumerate() {
        let results = layer.run(b, index, is_backward, activations)?;
        outputs.iter_mut().zip(results).for_each(|(parts, part)| parts.push(part));
    }
    let joined = outputs.into_iter().enumerate().map(|(output, mut parts)| {
        // The directions' axis comes just before the batch's, or in the other layout just after.
        let axis = usize::from(output == 0);
        for part in &mut parts {
            let mut shape = b.ty(*part).shape.clone();
            shape.insert(axis, Size::ONE);
            *part = b.reshape(*part, shape)?;
        }
        let joined = b.add(Concat { axis }, &parts)?;
        let order: &[usize] = if output == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] };
        if layer.is_batch_first { b.transpose(joined, order) } else { Ok(joined) }
    });
    joined.collect()
}

impl<'a> Layer<'a> {
    fn new(
        b: &mut Builder,
        node: &'a Node<'a>,
        kind: Kind,
        directions: usize,
        is_quantised: bool,
    ) -> Lowered<Self> {
        let is_batch_first = node.flag("layout", false)?;
        let x =
            b.transpose(node.input(0)?, if is_batch_first { &[1, 0, 2] } else { &[0, 1, 2] })?;
        let (batch, features) = (b.ty(x).shape[1], b.ty(x).shape[2]);
        let recurrence = b.ty(node.input(RECURRENCE)?);
        let hidden = (recurrence.shape.get(if is_quantised { 1 } else { 2 }))
            .and_then(|len| len.fixed())
            .ok_or_else(|| invalid!("`R` is {recurrence}, but must have a fixed hidden size"))?;
        let declared = node.int("hidden_size")?;
        ensure!(declared.is_none_or(|it| it == hidden as i64), "`hidden_size` does not fit `R`");

        let (count, gates) = (directions.into(), kind.gate_count() * hidden);
        let mut state = vec![count, batch, hidden.into()];
        state.swap(0, is_batch_first.into());
        let matrices = |depth| match is_quantised {
            true => vec![count, depth, gates.into()],
            false => vec![count, gates.into(), depth],
        };
        let per_direction_or_gate = |input| match node.optional(input).map(|it| b.ty(it).rank()) {
            Some(1) => vec![count],
            _ => vec![count, gates.into()],
        };
        let shapes = [
            ("W", matrices(features)),
            ("R", matrices(hidden.into())),
            ("B", vec![count, (2 * gates).into()]),
            ("sequence_lens", vec![batch]),
            ("initial_h", state.clone()),
            ("initial_c", state),
            ("P", vec![count, (3 * hidden).into()]),
            ("W_scale", per_direction_or_gate(GRIDS)),
            ("W_zero_point", per_direction_or_gate(GRIDS + 1)),
            ("R_scale", per_direction_or_gate(GRIDS + 2)),
            ("R_zero_point", per_direction_or_gate(GRIDS + 3)),
        ];
        for (&input, (name, expected)) in node.inputs[1..].iter().zip(shapes) {
            input.map(|input| with_shape(b, input, name, &expected)).transpose()?;
        }
        let lengths = node.optional(LENGTHS).map(|it| checked_lengths(b, it, x)).transpose()?;
        let clip = node.float("clip")?;
        if let Some(clip) = clip {
            ensure!(clip > 0.0, "`clip` is {clip}, but must be positive");
        }
        Ok(Self { node, kind, x, lengths, batch, hidden, clip, is_batch_first, is_quantised })
    }

    /// One direction's `[time, batch, hidden]` output, and then its last states.
    fn run(
        &self,
        b: &mut Builder,
        direction: usize,
        is_backward: bool,
        activations: Vec<Activation>,
    ) -> Lowered<Vec<ValueId>> {
        let states = (0..self.kind.state_count()).map(|at| self.first_state(b, at, direction));
        let states: Vec<_> = states.collect::<Lowered<_>>()?;
        let sums = self.gate_inputs(b, direction)?;
        let mut results = match self.usual_cell(b, &activations) {
            Some(cell) => {
                let op = Recurrence { cell, is_backward, has_lengths: self.lengths.is_some() };
                self.run_fused(b, op, direction, (sums, &states))?
            }
            None => self.run_loop(b, (direction, is_backward), &activations, (sums, &states))?,
        };
        if let Some(lengths) = self.lengths {
            // As in ONNX Runtime, an empty sequence ends in zeros and not in its first state.
            let is_empty = b.binary_scalar(Binary::Equal, lengths, 0)?;
            let zero = b.scalar(b.ty(self.x).element, 0.0)?;
            for state in &mut results[1..] {
                *state = b.add(Select, &[is_empty, zero, *state])?;
            }
        }
        Ok(results)
    }

    fn run_loop(
        &self,
        b: &mut Builder,
        (direction, is_backward): (usize, bool),
        activations: &[Activation],
        (sums, states): (ValueId, &[ValueId]),
    ) -> Lowered<Vec<ValueId>> {
        let mut rows = vec![sums];
        rows.extend(self.lengths.map(|it| self.validity(b, it)).transpose()?);
        for row in &mut rows {
            *row = in_direction(b, *row, is_backward)?;
        }

        let mut results = for_each_row(b, states, &rows, |b, states, rows| {
            let recurrence = self.weights(b, RECURRENCE, direction, 1)?;
            let mut part = |input| {
                let all = self.node.optional(input).map(|all| b.capture(all, 1));
                all.map(|all| item(b, all, 0, direction)).transpose()
            };
            let cell = Cell {
                kind: self.kind,
                hidden: self.hidden,
                activations,
                clip: self.clip,
                recurrence,
                biases: part(BIASES)?,
                peepholes: part(PEEPHOLES)?,
            };
            let mut next = cell.step(b, rows[0], states)?;
            next.push(next[0]);
            // Past the end of its sequence, a state stays as it is and the output is zero.
            let Some(&is_valid) = rows.get(1) else { return Ok(next) };
            let zero = b.scalar(b.ty(next[0]).element, 0.0)?;
            let pairs = next.into_iter().zip(states.iter().copied().chain([zero]));
            pairs.map(|(new, old)| b.add(Select, &[is_valid, new, old])).collect()
        })?;
        results.rotate_right(1);
        self.note_batch(b, states, &rows, &results);
        results[0] = in_direction(b, results[0], is_backward)?;
        Ok(results)
    }

    /// Says that the loop keeps the sequences apart, unless they are rounded together.
    fn note_batch(
        &self,
        b: &mut Builder,
        states: &[ValueId],
        rows: &[ValueId],
        results: &[ValueId],
    ) {
        if self.is_quantised {
            return;
        }
        let along = states.iter().map(|&it| (it, 0)).chain(rows.iter().map(|&it| (it, 1)));
        let weights = [RECURRENCE, BIASES, PEEPHOLES].map(|input| self.node.optional(input));
        for (at, &result) in results.iter().enumerate() {
            let weights = weights.into_iter().flatten().collect();
            b.note_lanes((result, usize::from(at == 0)), along.clone().collect(), weights);
        }
    }

    /// `[time, batch, gates]`: what the input and its bias add to each gate.
    fn gate_inputs(&self, b: &mut Builder, direction: usize) -> Lowered {
        let mut x = self.x;
        if let Some(lengths) = self.lengths.filter(|_| self.is_quantised) {
            // Steps that no sequence reaches must not widen the grid that the input is rounded to.
            let longest = reduce(b, Reduction::Max, lengths, [0])?;
            let (is_reached, zero) = (self.validity(b, longest)?, b.scalar(b.ty(x).element, 0.0)?);
            x = b.add(Select, &[is_reached, x, zero])?;
        }
        let gates = (self.kind.gate_count() * self.hidden).into();
        let products = self.weights(b, WEIGHTS, direction, 0)?.product(b, x, Size::ZERO, gates)?;
        let Some(biases) = self.node.optional(BIASES) else { return Ok(products) };
        let biases = item(b, biases, 0, direction)?;
        let own = b.narrow(biases, 0, Size::ZERO, gates)?;
        b.binary(Binary::Add, products, own)
    }

    /// One direction's part of `W` or `R`, in a body that is so many `levels` inside the layer.
    fn weights(
        &self,
        b: &mut Builder,
        input: usize,
        direction: usize,
        levels: usize,
    ) -> Lowered<Weights> {
        let mut own = |all| {
            let all = b.capture(all, levels);
            item(b, all, 0, direction)
        };
        let matrix = own(self.node.input(input)?)?;
        if !self.is_quantised {
            return Ok(Weights::Float(matrix));
        }
        let grid = Grid::of(self.node, GRIDS + 2 * (input - WEIGHTS))?;
        Ok(Weights::Quantised(matrix, grid.map(own)?))
    }

    /// `[time, batch, 1]`: whether each step is within its sequence.
    fn validity(&self, b: &mut Builder, lengths: ValueId) -> Lowered {
        let time = b.ty(self.x).shape[0];
        let steps = iota(b, time, 2)?;
        b.binary(Binary::Less, steps, lengths)
    }

    fn first_state(&self, b: &mut Builder, index: usize, direction: usize) -> Lowered {
        let shape = vec![self.batch, self.hidden.into()];
        if let Some(given) = self.node.optional(FIRST_STATE + index) {
            let own = item(b, given, self.is_batch_first.into(), direction)?;
            return b.reshape(own, shape);
        }
        zeros(b, b.ty(self.x).element, &shape)
    }
}

fn checked_lengths(b: &mut Builder, lengths: ValueId, x: ValueId) -> Lowered {
    let (time, batch) = (b.ty(x).shape[0], b.ty(x).shape[1]);
    let lengths = b.cast(lengths, ElementType::I64)?;
    let shortest = reduce(b, Reduction::Min, lengths, [0])?;
    let longest = reduce(b, Reduction::Max, lengths, [0])?;
    let (shortest, longest) = (b.read_sizes(shortest)?[0], b.read_sizes(longest)?[0]);
    b.require("each of `sequence_lens`", shortest, Relation::AtLeast, Size::ZERO)?;
    b.require("for `sequence_lens`, the number of steps", time, Relation::AtLeast, longest)?;
    b.reshape(lengths, vec![batch, Size::ONE])
}

/// The part of `x` at `index` along `axis`, without that axis.
fn item(b: &mut Builder, x: ValueId, axis: usize, index: usize) -> Lowered {
    let part = b.narrow(x, axis, index.into(), Size::ONE)?;
    drop_axes(b, part, &[axis])
}

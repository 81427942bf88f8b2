//! Follows a cut from the inputs to the outputs.

use std::collections::HashMap;

use super::{Note, axes};
use crate::ops::{Conv, IntegerConv, Pad, PadMode, Pool, Window};
use crate::size::Shrinkage;
use crate::{Graph, Invalid, Op, Size, ValueId, ensure, invalid};

/// What a node does that stands in the way.
pub(super) type Cause = &'static str;

const MIXES: Cause = "needs all of the axis at once";
const MEASURES: Cause = "depends on the axis's whole length, or on positions along it";

/// Part of a value along one axis.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub axis: usize,
    /// The axis holds so many runs, each of which is cut, as when rows are merged with a batch.
    runs: i64,
    pub spoiled: [i64; 2],
}

impl Part {
    /// For a value that is made of both.
    fn join(self, other: Self) -> Result<Self, Cause> {
        let spoiled = [0, 1].map(|end| self.spoiled[end].max(other.spoiled[end]));
        let is_alike = (self.axis, self.runs) == (other.axis, other.runs);
        is_alike.then_some(Self { spoiled, ..self }).ok_or(MIXES)
    }
}

/// How a value of the cut run compares with that of the whole.
#[derive(Clone, Copy)]
enum Likeness {
    Same,
    Part(Part),
    Lost(ValueId, Cause),
}

/// Element `i` of a result reads `span` of its operand's, from `i * stride - before` on.
struct Slide {
    stride: i64,
    before: i64,
    span: i64,
}

pub(super) struct Flow<'a, 'b> {
    graph: &'a Graph,
    shrinkage: &'a mut Shrinkage<'b>,
    likenesses: Vec<Likeness>,
}

impl<'a, 'b> Flow<'a, 'b> {
    pub fn through(graph: &'a Graph, shrinkage: &'a mut Shrinkage<'b>) -> Self {
        let mut notes = HashMap::<_, Vec<_>>::new();
        graph.notes.iter().for_each(|note| notes.entry(note.result).or_default().push(note));
        let mut flow = Self { graph, shrinkage, likenesses: Vec::new() };
        for (value, node) in graph.nodes() {
            let mut own = notes.get(&value).into_iter().flatten();
            let noted = own.find_map(|note| Some(flow.by_note(note, flow.part_under(note)?)));
            let mut operands = node.operands().iter().map(|&operand| flow.likeness(operand));
            let likeness = match operands.find(|it| matches!(it, Likeness::Lost(..))) {
                Some(lost) if noted.is_none() => lost,
                _ => (noted.map_or_else(|| flow.follow(value), |part| part.map(Some)))
                    .and_then(|part| flow.confirm(value, part))
                    .unwrap_or_else(|cause| Likeness::Lost(value, cause)),
            };
            flow.likenesses.push(likeness);
        }
        flow
    }

    pub fn outputs(&self) -> Result<Vec<Part>, Invalid> {
        let part = |(name, value): &(String, ValueId)| match self.likeness(*value) {
            Likeness::Lost(at, cause) => Err(invalid!("{} {cause}", self.graph.node(at).origin)),
            Likeness::Same => Err(invalid!("output `{name}` does not have the axis")),
            Likeness::Part(part) => {
                let origin = &self.graph.node(*value).origin;
                ensure!(part.runs == 1, "{origin} leaves the axis merged with an earlier one");
                Ok(part)
            }
        };
        self.graph.outputs.iter().map(part).collect()
    }

    fn likeness(&self, value: ValueId) -> Likeness {
        self.likenesses[value.0]
    }

    fn len(&self, value: ValueId, axis: usize) -> Size {
        self.graph.ty(value).shape[axis]
    }

    /// The one axis of `value` whose length changes, if any does.
    fn shrinking_axis(&self, value: ValueId) -> Result<Option<usize>, Cause> {
        let shape = &self.graph.ty(value).shape;
        let mut axes = (0..shape.len()).filter(|&axis| !self.shrinkage.is_steady(shape[axis]));
        match (axes.next(), axes.next()) {
            _ if self.graph.is_late(value) => Err("has a shape that only a run can tell"),
            (Some(axis), None) if self.shrinkage.loss(shape[axis]) > Some(0) => Ok(Some(axis)),
            (None, _) => Ok(None),
            _ => Err(MIXES),
        }
    }

    /// Checks what was worked out against the value's shape.
    fn confirm(&mut self, value: ValueId, part: Option<Part>) -> Result<Likeness, Cause> {
        if self.shrinking_axis(value)? != part.map(|part| part.axis) {
            return Err(MEASURES);
        }
        let Some(part) = part else { return Ok(Likeness::Same) };
        let len = self.len(value, part.axis);
        self.shrinkage.keep_at_least(len, Size::Fixed(part.runs));
        let most = self.shrinkage.whole(len) / part.runs;
        Ok(Likeness::Part(Part { spoiled: part.spoiled.map(|it| it.min(most).max(0)), ..part }))
    }

    fn follow(&mut self, value: ValueId) -> Result<Option<Part>, Cause> {
        let unspoiled = |axis| Part { axis, runs: 1, spoiled: [0; 2] };
        let Some((op, operands)) = self.graph.producer(value) else {
            return Ok(self.shrinking_axis(value)?.map(unspoiled));
        };
        let settings = match op {
            Op::Random(_) => return Err("draws random numbers"),
            Op::Control(_) => return Err("is a branch or a loop"),
            Op::Reshape(_) | Op::Expand(_) => Vec::new(),
            Op::Slice(slice) => slice.starts.clone(),
            _ => op.free_sizes(),
        };
        self.shrinking_axis(value)?;
        if !settings.into_iter().all(|size| self.shrinkage.is_steady(size)) {
            return Err(MEASURES);
        }
        let mut joined: Option<Part> = None;
        for (position, &operand) in operands.iter().enumerate() {
            let Likeness::Part(part) = self.likeness(operand) else { continue };
            let own = match axes::kept(self.graph, value, position, part.axis) {
                Some(axis) => Part { axis, ..part },
                None => self.along(value, position, part)?,
            };
            joined = Some(joined.unwrap_or(own).join(own)?);
        }
        match op {
            Op::Expand(_) if joined.is_none() => Ok(self.shrinking_axis(value)?.map(unspoiled)),
            _ => Ok(joined),
        }
    }

    /// For the operators that move elements along the axis, or combine neighbours.
    fn along(&mut self, value: ValueId, position: usize, part: Part) -> Result<Part, Cause> {
        let ((op, operands), axis) = (self.graph.producer(value).ok_or(MIXES)?, part.axis);
        let (operand, rank) = (operands[position], self.graph.ty(value).rank());
        let slide = match op {
            Op::Reshape(_) => return self.reshape(operand, value, part),
            Op::Concat(_) => self.concat(operands, position, axis)?,
            _ if position > 0 => return Err(MIXES),
            Op::Conv(Conv { window, .. }) | Op::IntegerConv(IntegerConv { window, .. })
                if axis + 1 < rank =>
            {
                let taps = self.len(operands[1], axis + 1).fixed().ok_or(MIXES)?;
                self.window(window, axis - 1, taps)
            }
            Op::Pool(Pool { window, kernel, .. }) => {
                self.window(window, axis - 1, kernel[axis - 1])
            }
            Op::Pad(pad) => self.pad(pad, operand, part)?,
            Op::Slice(slice) => {
                let before = self.shrinkage.whole(slice.starts[axis]).saturating_neg();
                Slide { stride: slice.steps[axis], before, span: 1 }
            }
            _ => return Err(MIXES),
        };
        let ([from, to], [lost, lost_after]) = self.measure((operand, axis), (value, axis))?;
        let Slide { stride, before, span } = slide;
        if (from, lost, stride, before, span) == (to, lost_after, 1, 0, 1) {
            return Ok(part);
        }
        if part.runs > 1 || stride < 1 || lost_after.checked_mul(stride) != Some(lost) {
            return Err(MEASURES);
        }
        let [low, high] = part.spoiled;
        let first = low.saturating_add(before).saturating_add(stride - 1).div_euclid(stride);
        let last = (from - high - span).saturating_add(before).div_euclid(stride);
        Ok(Part { spoiled: [first, (to - 1).saturating_sub(last)], ..part })
    }

    /// The lengths of two values, each along an axis, and their losses.
    fn measure(
        &self,
        a: (ValueId, usize),
        b: (ValueId, usize),
    ) -> Result<([i64; 2], [i64; 2]), Cause> {
        let sizes = [a, b].map(|(value, axis)| self.len(value, axis));
        let [a, b] = sizes.map(|size| self.shrinkage.loss(size).ok_or(MEASURES));
        Ok((sizes.map(|size| self.shrinkage.whole(size)), [a?, b?]))
    }

    fn window(&self, window: &Window, axis: usize, taps: usize) -> Slide {
        let (stride, span) = (window.strides[axis] as i64, window.span(axis, taps) as i64);
        Slide { stride, before: self.shrinkage.whole(window.before[axis]), span }
    }

    /// Joining a part to values of a steady length pads it.
    fn concat(&self, operands: &[ValueId], position: usize, axis: usize) -> Result<Slide, Cause> {
        let is_part = |operand: &ValueId| matches!(self.likeness(*operand), Likeness::Part(_));
        if operands[position + 1..].iter().any(is_part) {
            return Err(MIXES);
        }
        let earlier =
            operands[..position].iter().map(|&it| self.shrinkage.whole(self.len(it, axis)));
        Ok(Slide { stride: 1, before: earlier.fold(0, i64::saturating_add), span: 1 })
    }

    fn pad(&mut self, pad: &Pad, operand: ValueId, part: Part) -> Result<Slide, Cause> {
        let amounts = [&pad.before, &pad.after].map(|all| self.shrinkage.whole(all[part.axis]));
        match pad.mode {
            _ if amounts == [0; 2] => {}
            PadMode::Constant => {}
            PadMode::Wrap => return Err("joins the two ends of the axis"),
            // What a true border repeats must not be spoiled from the other end.
            PadMode::Edge | PadMode::Reflect => {
                let spoiled = part.spoiled[0].max(part.spoiled[1]);
                let least = amounts.map(i64::saturating_abs).into_iter();
                let least = Size::Fixed(least.fold(spoiled + 1, i64::saturating_add));
                self.shrinkage.keep_at_least(self.len(operand, part.axis), least);
            }
        }
        Ok(Slide { stride: 1, before: amounts[0], span: 1 })
    }

    /// In memory a part is some runs, and they must still begin on the axis that shrinks.
    fn reshape(&self, operand: ValueId, value: ValueId, part: Part) -> Result<Part, Cause> {
        let axis = self.shrinking_axis(value)?.ok_or(MEASURES)?;
        let outer = |value, end| {
            let lengths = (0..end).map(|axis| self.shrinkage.whole(self.len(value, axis)));
            lengths.fold(1, i64::saturating_mul)
        };
        let count = outer(operand, part.axis).saturating_mul(part.runs);
        let exact = |a: i64, b: i64| (a > 0 && b > 0 && a % b == 0).then(|| a / b).ok_or(MIXES);
        let (runs, len) = (exact(count, outer(value, axis))?, self.len(value, axis));
        exact(self.shrinkage.loss(len).ok_or(MEASURES)?, runs)?;
        let from = exact(self.shrinkage.whole(self.len(operand, part.axis)), part.runs)?;
        let to = exact(self.shrinkage.whole(len), runs)?;
        let scaled = |count: i64| (count as u128 * to as u128).div_ceil(from as u128) as i64;
        Ok(Part { axis, runs, spoiled: part.spoiled.map(scaled) })
    }

    /// What a note's operands share, if they are cut along its axis and in no other way.
    fn part_under(&self, note: &Note) -> Option<Part> {
        // Folding can make the result one of its own operands, or a constant from before them.
        let known = |value: ValueId| self.likenesses.get(value.0).copied();
        note.whole.iter().all(|&it| matches!(known(it), Some(Likeness::Same))).then_some(())?;
        let mut parts = note.along.iter().map(|&(value, axis)| match known(value)? {
            Likeness::Part(part) if part.axis == axis => Some(Part { axis: note.axis, ..part }),
            _ => None,
        });
        let first = parts.next()??;
        parts.try_fold(first, |all, part| all.join(part?).ok())
    }

    fn by_note(&self, note: &Note, part: Part) -> Result<Part, Cause> {
        self.shrinking_axis(note.result)?;
        let mut spoiled = part.spoiled;
        for &operand in &note.along {
            let (lengths, losses) = self.measure(operand, (note.result, note.axis))?;
            match &note.resampling {
                Some(how) if part.runs == 1 => spoiled = how.spoiled(spoiled, lengths, losses)?,
                None if (lengths[0], losses[0]) == (lengths[1], losses[1]) => {}
                _ => return Err(MEASURES),
            }
        }
        Ok(Part { spoiled, ..part })
    }
}

//! What a model's sizes tell when they are tried at other lengths: the padding that it needs, and
//! which axis of an output follows which of its largest input.

use bayplan_arrays::Scaling;
use bayplan_tensor::shape::Dims;

use super::axes::Arrangement;
use crate::Function;
use crate::parts::alike_axis;

/// Growing by one of these keeps the rounding of all usual strides and patches.
const PERIODS: [usize; 2] = [256 * 15, 1024 * 21];
/// The most that is added to an axis.
const MAX_PADDING: usize = 1024;

/// An axis of an output that runs along one of the largest input.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub axis: usize,
    pub scaling: Scaling,
}

pub(super) struct Sizes<'a> {
    pub function: &'a Function,
    pub inputs: &'a [Dims],
    pub leader: usize,
    pub arrangement: &'a Arrangement,
}

impl Sizes<'_> {
    /// The inputs, with other lengths for these axes of the largest and for those that are like them.
    fn with(&self, lengths: &[(usize, usize)]) -> Vec<Dims> {
        let mut shapes = self.inputs.to_vec();
        for (input, shape) in shapes.iter_mut().enumerate() {
            for &(axis, len) in lengths {
                let alike = alike_axis(self.function, self.inputs, (self.leader, axis), input);
                alike.into_iter().for_each(|own| shape[own] = len);
            }
        }
        shapes
    }

    /// Absent if the model refuses those lengths.
    fn outputs(&self, lengths: &[(usize, usize)]) -> Option<Vec<Dims>> {
        let compiled = self.function.first().ok()?;
        let sizes = compiled.sizes_for(&self.with(lengths)).ok()?;
        (0..self.function.outputs().len())
            .map(|at| compiled.output_shape(at, &sizes).ok())
            .collect()
    }

    fn is_free(&self, axis: usize) -> bool {
        self.function.inputs()[self.leader].shape()[axis].fixed().is_none()
    }

    /// The least lengths that the model takes, from the next `multiple` on. If there are none, the
    /// inputs stay so, and their refusal says why.
    pub fn padded(&self, multiple: usize) -> Vec<Dims> {
        let axes = self.arrangement.spatial().into_iter().filter(|&axis| self.is_free(axis));
        let round_up = |len: usize| len.checked_next_multiple_of(multiple).unwrap_or(len);
        let least: Vec<_> =
            axes.map(|axis| (axis, round_up(self.inputs[self.leader][axis]))).collect();
        let is_valid = self.outputs(&least).is_some() || self.inputs[self.leader].contains(&0);
        let found = if is_valid { None } else { self.search(&least, multiple) };
        self.with(&found.unwrap_or(least))
    }

    fn search(&self, least: &[(usize, usize)], multiple: usize) -> Option<Vec<(usize, usize)>> {
        // One axis can be tried by itself only while the others are right, so it starts from a cube.
        let cube = |side| Vec::from_iter(least.iter().map(|&(axis, _)| (axis, side)));
        let mut lengths = (1..=MAX_PADDING).map(cube).find(|it| self.outputs(it).is_some())?;
        for (at, &(_, len)) in least.iter().enumerate() {
            let mut trial = lengths.clone();
            let mut is_valid = |len| {
                trial[at].1 = len;
                self.outputs(&trial).is_some()
            };
            // A model that takes just one length is given the wrong input, and padding would hide it.
            lengths[at].1 = (len..=len.saturating_add(MAX_PADDING))
                .step_by(multiple)
                .find(|&len| is_valid(len) && PERIODS.iter().any(|more| is_valid(len + more)))?;
        }
        Some(lengths)
    }

    /// For each axis of each output. `outputs` are their shapes.
    pub fn links(&self, outputs: &[Dims]) -> Vec<Vec<Option<Link>>> {
        let mut links: Vec<_> = outputs.iter().map(|shape| vec![None; shape.len()]).collect();
        let axes = (0..self.inputs[self.leader].len())
            .filter(|&axis| Some(axis) != self.arrangement.channel);
        let fixed: Vec<_> =
            axes.filter(|&axis| self.probe(axis, outputs, &mut links).is_none()).collect();
        outputs.iter().zip(&mut links).for_each(|(shape, links)| self.guess(&fixed, shape, links));
        links
    }

    /// Links the axes that grow with `axis`, if it can grow.
    fn probe(&self, axis: usize, outputs: &[Dims], links: &mut [Vec<Option<Link>>]) -> Option<()> {
        let len = self.is_free(axis).then_some(self.inputs[self.leader][axis])?;
        let grow = |&more: &usize| Some((more, self.outputs(&[(axis, len + more)])?));
        let (more, grown) = PERIODS.iter().find_map(grow)?;
        // At a length that no stride rounds, what an output lacks is cropped from both its ends.
        let round = len.next_multiple_of(more);
        let (len, at_len) =
            self.outputs(&[(axis, round)]).map_or((len, outputs.to_vec()), |it| (round, it));
        for (output, links) in links.iter_mut().enumerate() {
            let gain = |own: usize| grown[output][own].saturating_sub(outputs[output][own]);
            if let Some(own) = (0..links.len()).find(|&own| gain(own) > 0 && links[own].is_none()) {
                let size = more as f64 / gain(own) as f64;
                let offset = (len as f64 - at_len[output][own] as f64 * size) / 2.0;
                links[own] = Some(Link { axis, scaling: Scaling { size, offset } });
            }
        }
        Some(())
    }

    /// Links the `fixed` axes by their lengths and places.
    fn guess(&self, fixed: &[usize], shape: &[usize], links: &mut [Option<Link>]) {
        let (input, spatial) = (&self.inputs[self.leader], self.arrangement.spatial());
        let (fixed, batch): (Vec<_>, Vec<usize>) =
            fixed.iter().partition(|axis| spatial.contains(axis));
        if !batch.is_empty() && shape.first() == input.first() && links[0].is_none() {
            links[0] = Some(Link { axis: 0, scaling: Scaling { size: 1.0, offset: 0.0 } });
        }
        let Some(&first) = fixed.first() else { return };
        let is_open =
            |&start: &usize| links[start..start + fixed.len()].iter().all(Option::is_none);
        let scalings = |start: usize| {
            Vec::from_iter(
                fixed.iter().zip(&shape[start..]).map(|(&axis, &len)| scaling(input[axis], len)),
            )
        };
        let merit = |&start: &usize| {
            let all = scalings(start);
            let is_uniform = all.iter().all(|it| *it == all[0]);
            let is_same = is_uniform && all[0] == Scaling { size: 1.0, offset: 0.0 };
            (is_same, is_uniform, shape.len() - start == input.len() - first)
        };
        let starts = (0..(shape.len() + 1).saturating_sub(fixed.len())).filter(is_open);
        if let Some(start) =
            starts.max_by_key(merit).filter(|it| merit(it) != (false, false, false))
        {
            for ((link, &axis), scaling) in
                links[start..].iter_mut().zip(&fixed).zip(scalings(start))
            {
                *link = Some(Link { axis, scaling });
            }
        }
    }
}

/// An output that is over half as long as its input, and shorter, has lost a border.
fn scaling(input: usize, output: usize) -> Scaling {
    match output < input && output > input.div_ceil(2) {
        true => Scaling { size: 1.0, offset: (input - output) as f64 / 2.0 },
        false => Scaling { size: input as f64 / output.max(1) as f64, offset: 0.0 },
    }
}

//! The weighted sums of one output's windows, over a tile and what reaches past it.

use std::ops::Range;

use bayplan_arrays::boxes::{self, Ranges, Strided, shape_of};
use bayplan_arrays::samples;
use bayplan_tensor::shape::{self, Dims};

use crate::{Result, TensorView};

/// Far from a window's centre its weight stays at this, so that no sum of weights is near zero.
const MIN_WEIGHT: f64 = 1e-3;

pub(super) struct Sums {
    /// The box of the output that they are for.
    held: Ranges,
    values: Vec<f32>,
    /// These have length 1 on the axes that windows do not slide along.
    totals: Vec<f32>,
    weights: Vec<f32>,
    is_sliding: Vec<bool>,
}

impl Sums {
    /// `weights` has those along each axis of a window on which it slides.
    pub fn new(weights: &[Option<Vec<f64>>]) -> Self {
        let along = |it: &Option<Vec<f64>>| 0..it.as_ref().map_or(1, Vec::len);
        let product = |index: Dims| {
            let factors =
                index.iter().zip(weights).filter_map(|(&at, all)| Some(all.as_ref()?[at]));
            factors.product::<f64>().max(MIN_WEIGHT) as f32
        };
        Self {
            held: Vec::new(),
            values: Vec::new(),
            totals: Vec::new(),
            weights: boxes::indices(weights.iter().map(along).collect()).map(product).collect(),
            is_sliding: weights.iter().map(Option::is_some).collect(),
        }
    }

    fn pixels(&self, part: &[Range<usize>]) -> Ranges {
        part.iter()
            .zip(&self.is_sliding)
            .map(|(range, &it)| if it { range.clone() } else { 0..1 })
            .collect()
    }

    /// Where `part` is among the weights or totals of the box `around` it.
    fn pixel_layout(&self, part: &[Range<usize>], around: &[Range<usize>]) -> Strided {
        let (part_pixels, pixels) = (self.pixels(part), self.pixels(around));
        let strides = shape::broadcast_strides(&shape_of(&pixels), &shape_of(around));
        Strided { strides, ..Strided::within(&part_pixels, &pixels) }
    }

    /// Starts again, for the box `held`.
    pub fn reset(&mut self, held: Ranges) {
        let lengths = [boxes::volume(&held), boxes::volume(&self.pixels(&held))];
        for (sums, len) in [&mut self.values, &mut self.totals].into_iter().zip(lengths) {
            sums.clear();
            sums.reserve_exact(len);
            sums.resize(len, 0.0);
        }
        self.held = held;
    }

    /// Moves on along `axis` to the box that begins at `start`, and keeps what both boxes share.
    pub fn advance(&mut self, axis: usize, start: usize) {
        let (shapes, by) = (
            [shape_of(&self.held), shape_of(&self.pixels(&self.held))],
            start - self.held[axis].start,
        );
        for (sums, shape) in [&mut self.values, &mut self.totals].into_iter().zip(shapes) {
            let inner: usize = shape[axis + 1..].iter().product();
            for slab in sums.chunks_exact_mut((shape[axis] * inner).max(1)) {
                slab.copy_within(by * inner.., 0);
                slab[(shape[axis] - by) * inner..].fill(0.0);
            }
        }
        self.held[axis] = start..self.held[axis].end + by;
    }

    /// Adds the result of the window that is the box `window`.
    pub fn add(&mut self, window: &[Range<usize>], result: TensorView<'_>) {
        let part = boxes::intersection(window, &self.held);
        let weights = self.pixel_layout(&part, window);
        let layouts = [Strided::within(&part, window), weights, Strided::within(&part, &self.held)];
        let (floats, mut row) = (result.as_slice::<f32>().ok(), Vec::new());
        boxes::for_each_row(&shape_of(&part), layouts, |[from, weight, to], len| {
            if let Some(floats) = floats.filter(|_| [from.step, weight.step, to.step] == [1; 3]) {
                let terms = floats[from.first..].iter().zip(&self.weights[weight.first..]);
                let sums = self.values[to.first..][..len].iter_mut();
                return sums.zip(terms).for_each(|(sum, (value, weight))| *sum += value * weight);
            }
            samples::load(result.element_type(), result.as_bytes(), from, len, &mut row);
            for (at, &value) in row.iter().enumerate() {
                self.values[to.first + at * to.step] +=
                    value as f32 * self.weights[weight.first + at * weight.step];
            }
        });
        let layouts = [weights, self.pixel_layout(&part, &self.held)];
        boxes::for_each_row(&shape_of(&self.pixels(&part)), layouts, |[from, to], len| {
            (0..len).for_each(|at| {
                self.totals[to.first + at * to.step] += self.weights[from.first + at * from.step]
            });
        });
    }

    /// Turns the sums of `part` into means, and returns the values of a box around it.
    pub fn finish(&mut self, part: &[Range<usize>]) -> Result<(TensorView<'_>, &[Range<usize>])> {
        let layouts = [Strided::within(part, &self.held), self.pixel_layout(part, &self.held)];
        boxes::for_each_row(&shape_of(part), layouts, |[to, total], len| {
            (0..len).for_each(|at| {
                self.values[to.first + at * to.step] /= self.totals[total.first + at * total.step]
            });
        });
        Ok((TensorView::new(&shape_of(&self.held), &self.values)?, &self.held))
    }
}

//! Where windows lie along one axis, and their weights. Both are as in MONAI.

use std::ops::Range;

use crate::Blend;

/// The deviation of the Gaussian, as a share of the window.
const DEVIATION: f64 = 0.125;

#[derive(Clone, Debug)]
pub(super) struct Slide {
    /// Of the largest input.
    pub axis: usize,
    /// Its length, with the padding up to one window.
    pub len: usize,
    pub window: usize,
    stride: usize,
    pub count: usize,
    blend: Blend,
}

impl Slide {
    pub fn new(axis: usize, len: usize, window: usize, overlap: f64, blend: Blend) -> Self {
        let (len, stride) = (len.max(window), ((window as f64 * (1.0 - overlap)) as usize).max(1));
        Self { axis, len, window, stride, count: (len - window).div_ceil(stride) + 1, blend }
    }

    /// The elements of a window. The last is moved back, to end with the axis.
    pub fn range(&self, number: usize) -> Range<usize> {
        let start = (number * self.stride).min(self.len - self.window);
        start..start + self.window
    }

    /// How many windows begin before the element `at`.
    pub fn count_before(&self, at: usize) -> usize {
        if at > self.len - self.window { self.count } else { at.div_ceil(self.stride) }
    }

    /// The numbers of the windows that hold any of `part`.
    pub fn over(&self, part: &Range<usize>) -> Range<usize> {
        self.count_before((part.start + 1).saturating_sub(self.window))..self.count_before(part.end)
    }

    /// Where the element `at` is in an output whose windows have this length.
    pub fn position(&self, at: usize, window: usize) -> usize {
        (at as u128 * window as u128 / self.window as u128) as usize
    }

    /// The weight of an element of such a window.
    pub fn weight(&self, at: usize, window: usize) -> f64 {
        let nearest = (2 * at + 1) * self.window / (2 * window);
        let distance =
            (nearest as f64 - (self.window - 1) as f64 / 2.0) / (self.window as f64 * DEVIATION);
        if self.blend == Blend::Gaussian { (-distance * distance / 2.0).exp() } else { 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_windows_over_a_part_are_those_that_overlap_it() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let slide =
                Slide::new(0, rng.usize(1..60), rng.usize(1..20), rng.f64(), Blend::Constant);
            let start = rng.usize(..slide.len);
            let part = start..rng.usize(start + 1..=slide.len);
            let overlaps = |&number: &usize| slide.range(number).any(|at| part.contains(&at));
            assert!(slide.over(&part).eq((0..slide.count).filter(overlaps)), "{slide:?} {part:?}");
            assert!(!slide.over(&part).is_empty());
        }
    }
}

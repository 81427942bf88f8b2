//! Suppress: for each image and class, the best boxes that overlap no better one too much.

use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::non_zero::{close_counted_list, counted_list_of_positions};
use super::sort::total_order;
use super::typing::{exactly, has_element, lengths};
use super::{Operator, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType};

/// The operands are boxes `[images, boxes, 4]`, scores `[images, classes, boxes]`, and three
/// numbers: the most boxes to keep of a class, the greatest overlap, and the score to beat.
///
/// The result is a [counted list](super::NonZero) of positions in the scores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Suppress {
    /// Whether a box is its centre and extents, and not two opposite corners.
    pub centered: bool,
}

/// A box's least and greatest coordinate along each axis.
pub type Bounds = [(f32, f32); 2];

impl Suppress {
    pub fn bounds(self, numbers: [f32; 4]) -> Bounds {
        [0, 1].map(|axis| {
            let (a, b) = (numbers[axis], numbers[axis + 2]);
            if self.centered { (a - b / 2.0, a + b / 2.0) } else { (a.min(b), a.max(b)) }
        })
    }

    /// The area of the intersection over that of the union.
    #[inline(always)]
    pub fn overlap(a: Bounds, b: Bounds) -> f32 {
        let area =
            |bounds: Bounds| bounds.iter().map(|(low, high)| (high - low).max(0.0)).product();
        let shared: f32 = area([0, 1].map(|at| (a[at].0.max(b[at].0), a[at].1.min(b[at].1))));
        if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
    }
}

impl Operator for Suppress {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("centered", &mut self.centered);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [boxes, scores, most, greatest_overlap, score_to_beat] = exactly(inputs)?;
        has_element(boxes, ElementType::F32)?;
        has_element(scores, ElementType::F32)?;
        for number in [most, greatest_overlap, score_to_beat] {
            let [] = lengths(number)?;
        }
        let [images, _, count] = lengths(scores)?;
        cx.require_equal(
            "the lengths of the boxes and those that the scores call for",
            &boxes.shape,
            &[images, count, Size::Fixed(4)],
        )?;
        Ok(counted_list_of_positions(scores, cx))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (boxes, _) = inputs[0].as_slice::<f32>()?.as_chunks();
        let (scores, classes, count) =
            (inputs[1].as_slice::<f32>()?, inputs[1].shape()[1], inputs[1].shape()[2]);
        let most = inputs[2].get(0).to_int();
        let [greatest_overlap, score_to_beat] = [3, 4].map(|at| inputs[at].get(0).to_f64() as f32);
        let score = |position: i64| f64::from(scores[position as usize]).into();

        let list = output.into_slice::<i64>()?;
        let mut total = 0;
        for first in (0..scores.len()).step_by(count.max(1)) {
            // A class's candidates are sorted and thinned out in the part that is still free.
            let (free, mut found) = (&mut list[1 + total..], 0);
            for position in (first..first + count).filter(|&at| scores[at] > score_to_beat) {
                free[found] = position as i64;
                found += 1;
            }
            free[..found]
                .sort_unstable_by(|&a, &b| total_order(score(b), score(a)).then(a.cmp(&b)));

            let boxes = &boxes[first / count / classes * count..];
            let bounds = |position: i64| self.bounds(boxes[position as usize - first]);
            let mut kept = 0;
            for next in 0..found {
                if kept as i128 >= most {
                    break;
                }
                let own = bounds(free[next]);
                if !free[..kept]
                    .iter()
                    .any(|&best| Self::overlap(bounds(best), own) > greatest_overlap)
                {
                    free[kept] = free[next];
                    kept += 1;
                }
            }
            total += kept;
        }
        close_counted_list(list, total);
        Ok(())
    }
}

//! Couple: the classes' probabilities that best fit those of each pair of classes.
//!
//! It is the second method of Wu, Lin and Weng (2004), stopped where LIBSVM stops it.

use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_element, lengths};
use super::{Operator, Typing};
use crate::size::SizeValues;
use crate::{Invalid, TensorType};

const MAX_ROUNDS: usize = 100;
const TOLERANCE: f64 = 0.005;

/// The operand is `f32[rows, classes, classes]`: the chance that the first class beats the second,
/// with zeros on the diagonal. The result is `[rows, classes]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Couple;

impl Operator for Couple {
    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [wins] = exactly(inputs)?;
        has_element(wins, ElementType::F32)?;
        let [rows, classes, others] = lengths(wins)?;
        cx.require_equal("the numbers of classes", &[classes], &[others])?;
        Ok(wins.with_shape(vec![rows, classes]))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let classes = output.shape()[1];
        let tables = inputs[0].as_slice::<f32>()?.chunks(classes * classes);
        output.into_slice()?.chunks_mut(classes).zip(tables).for_each(|(row, wins)| fit(wins, row));
        Ok(())
    }
}

/// Minimises the squares of `wins[j][i] * p[i] - wins[i][j] * p[j]`, one class at a time.
fn fit(wins: &[f32], chances: &mut [f32]) {
    let count = chances.len();
    let win = |a: usize, b: usize| f64::from(wins[a * count + b]);
    let slope = |p: &[f32], i: usize| -> f64 {
        (0..count)
            .map(|j| win(j, i) * (win(j, i) * f64::from(p[i]) - win(i, j) * f64::from(p[j])))
            .sum()
    };
    chances.fill(1.0 / count as f32);
    for _ in 0..MAX_ROUNDS {
        let mut loss: f64 = (0..count).map(|i| f64::from(chances[i]) * slope(chances, i)).sum();
        if (0..count).all(|i| (slope(chances, i) - loss).abs() < TOLERANCE / count as f64) {
            return;
        }
        for i in 0..count {
            let (own, curve) =
                (slope(chances, i), (0..count).map(|j| win(j, i).powi(2)).sum::<f64>());
            let step = (loss - own) / curve;
            loss = (loss + step * (step * curve + 2.0 * own)) / (1.0 + step).powi(2);
            chances[i] += step as f32;
            chances.iter_mut().for_each(|it| *it /= (1.0 + step) as f32);
        }
    }
}

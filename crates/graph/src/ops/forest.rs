//! Forest: sends each row down every decision tree, and combines the scores of the leaves.

use bayplan_tensor::scalar::{ReadScalars, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::typing::{exactly, has_element, lengths, same_element};
use super::{Operator, Reduction, Typing, Visitor};
use crate::size::SizeValues;
use crate::{Invalid, Size, TensorType, ensure, invalid};

/// Every test asks whether a number's [key](Self::key) is above a threshold. The operands are:
///
/// - The features, `[rows, features]` of `f32` or `f64`.
/// - The *columns* that tests read, `i32[columns, 2]`: a feature, and 1 if its NaNs count as above
///   all numbers, or 0 if below. Column 0 reads nothing, and is above no threshold.
/// - The nodes, `[nodes, 3]` of integers as wide as the features: a threshold, a column, and the next
///   node, or the one after that if the test holds. A leaf has its number, column 0, and itself.
/// - The trees, `i32[trees, 3]`: the root, the most tests on a path, and the first target that it scores.
/// - The leaves' scores for that target and the following, `[leaves, width]` of the features' type.
///
/// The result is `[rows, targets]`. Scores are combined in the trees' order and in their own type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forest {
    pub targets: usize,
    /// The sum, the least or the greatest.
    pub function: Reduction,
}

impl Forest {
    /// An integer as wide as `element`, in the numbers' order. Neighbouring numbers differ by 1, and
    /// the zeros are equal.
    pub fn key(number: f64, element: ElementType) -> i64 {
        let magnitude = match element {
            ElementType::F32 => (number.abs() as f32).to_bits().into(),
            _ => number.abs().to_bits().cast_signed(),
        };
        if number < 0.0 { -magnitude } else { magnitude }
    }

    /// What a target has before any tree.
    pub fn start(self) -> f64 {
        match self.function {
            Reduction::Min => f64::INFINITY,
            Reduction::Max => f64::NEG_INFINITY,
            _ => 0.0,
        }
    }
}

impl Operator for Forest {
    fn attributes(&mut self, visit: &mut Visitor<'_>) {
        visit("targets", &mut self.targets);
        visit("function", &mut self.function);
    }

    fn infer(&self, inputs: &[&TensorType], cx: &mut Typing<'_>) -> Result<TensorType, Invalid> {
        let [x, columns, nodes, trees, leaves] = exactly(inputs)?;
        let keys = match x.element {
            ElementType::F32 => ElementType::I32,
            ElementType::F64 => ElementType::I64,
            _ => return Err(invalid!("expected f32 or f64, found {x}")),
        };
        ensure!(
            matches!(self.function, Reduction::Sum | Reduction::Min | Reduction::Max),
            "trees cannot be combined by {}",
            self.function
        );
        same_element(&[x, leaves])?;
        for (table, element, width) in
            [(columns, ElementType::I32, 2), (nodes, keys, 3), (trees, ElementType::I32, 3)]
        {
            has_element(table, element)?;
            let [_, found] = lengths(table)?;
            cx.require_equal("the widths of a table", &[found], &[Size::Fixed(width)])?;
        }
        let ([rows, _], [_, _]) = (lengths(x)?, lengths(leaves)?);
        Ok(x.with_shape(vec![rows, self.targets.into()]))
    }

    fn reference(
        &self,
        inputs: &[TensorView<'_>],
        mut output: TensorViewMut<'_>,
        _: &SizeValues,
    ) -> Result<(), Invalid> {
        let (x, leaves) = (inputs[0], inputs[4]);
        let cell = |table: usize, row: i128, column: usize| {
            let [rows, width] = [0, 1].map(|axis| inputs[table].shape()[axis]);
            ensure!((0..rows as i128).contains(&row) && column < width, "the trees are damaged");
            Ok::<_, Invalid>(inputs[table].get(row as usize * width + column))
        };
        let whole = |table, row, column| cell(table, row, column).map(Scalar::to_int);
        let is_above = |row: usize, node: i128| {
            let column = whole(2, node, 1)?;
            let number = cell(0, row as i128, whole(1, column, 0)? as usize)?.to_f64();
            Ok::<_, Invalid>(match number.is_nan() {
                true => whole(1, column, 1)? == 1,
                false => i128::from(Self::key(number, x.element_type())) > whole(2, node, 0)?,
            })
        };
        output.fill(std::iter::repeat_n(self.start().into(), output.view().len()));
        for (row, tree) in (0..x.shape()[0])
            .flat_map(|row| (0..inputs[3].shape()[0]).map(move |it| (row, it as i128)))
        {
            let mut node = whole(3, tree, 0)?;
            for _ in 0..whole(3, tree, 1)? {
                if whole(2, node, 1)? != 0 {
                    node = whole(2, node, 2)? + i128::from(is_above(row, node)?);
                }
            }
            for offset in 0..leaves.shape()[1] {
                let target = (whole(3, tree, 2)? as usize).saturating_add(offset);
                ensure!(target < self.targets, "the trees are damaged");
                let (at, score) =
                    (row * self.targets + target, cell(4, whole(2, node, 0)?, offset)?);
                let (total, score) = (output.view().get(at).to_f64(), score.to_f64());
                output.set(
                    at,
                    Scalar::Float(match self.function {
                        Reduction::Min => total.min(score),
                        Reduction::Max => total.max(score),
                        _ => total + score,
                    }),
                );
            }
        }
        Ok(())
    }
}

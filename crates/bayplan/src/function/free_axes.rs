//! Lengths for the free axes that a caller leaves open.

use bayplan_tensor::shape::{Dims, MAX_RANK};

use super::Function;
use crate::Result;

/// One axis can be tied to what is known through several others, each of which takes a round.
const ROUNDS: usize = 8;

impl Function {
    /// Completes the shape of each input, in the order of [`inputs`](Self::inputs).
    ///
    /// A length that is `None` becomes what the model requires of that axis, or else 1.
    pub fn complete_shapes(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[Option<usize>]>)>,
    ) -> Result<Vec<Vec<usize>>> {
        let (inputs, mut slots, mut open) = (&self.0.inputs, Vec::new(), Vec::new());
        inputs.arrange(input_shapes, &mut slots)?;
        inputs.require_all(&slots)?;
        let mut shapes = vec![Dims::new(); slots.len()];
        for (input, given) in slots.iter().enumerate() {
            let Some(given) = given.as_ref().map(AsRef::as_ref) else { continue };
            let fixed = |axis: usize| inputs.infos[input].shape().get(axis)?.fixed();
            let lengths: Vec<_> =
                (0..given.len()).map(|axis| given[axis].or(fixed(axis))).collect();
            let shape: Vec<_> = lengths.iter().map(|len| len.unwrap_or(1)).collect();
            inputs.check_shape(input, &shape)?;
            if shape.len() > MAX_RANK {
                return Err(
                    inputs.infos[input].refusal(&format!("is over the limit of {MAX_RANK} axes"))
                );
            }
            open.extend(
                (0..shape.len()).filter(|&axis| lengths[axis].is_none()).map(|it| (input, it)),
            );
            shapes[input] = shape.into_iter().collect();
        }
        let first = self.first().ok().filter(|it| {
            it.has_only_tensors() && self.inputs().len() == slots.iter().flatten().count()
        });
        for first in first.into_iter().cycle().take(ROUNDS) {
            first.add_state_shapes(&first.new_state(), &mut shapes);
            if !first.signature.meet_requirements(&mut shapes, &open) {
                break;
            }
        }
        let given = shapes.iter().zip(&slots).filter(|(_, slot)| slot.is_some());
        Ok(given.map(|(shape, _)| shape.to_vec()).collect())
    }
}

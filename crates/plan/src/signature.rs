//! What a compiled graph takes and gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use bayplan_graph::ops::ReadSizes;
use bayplan_graph::size::{Relation, Requirement, SizeValues, Sizes, Source};
use bayplan_graph::{Graph, Invalid, Origin, Size, TensorType, ValueId, invalid};
use bayplan_tensor::TensorView;
use bayplan_tensor::scalar::ReadScalars;
use bayplan_tensor::shape::Dims;

use crate::{RunError, WrongGuess};

const UNDEFINED: &str = "the model's arithmetic on shapes overflows or divides by zero";

/// An input or an output.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: Arc<str>,
    pub ty: TensorType,
    /// Whether its shape depends on data, and so is known only once the run is over.
    pub is_late: bool,
}

impl Port {
    /// The shape of the memory that a [`Call`](crate::backend::Call) holds for an output.
    pub fn shape_before_run(&self, sizes: &SizeValues) -> Dims {
        sizes.dims(if self.is_late { &[Size::ZERO] } else { &self.ty.shape })
    }
}

/// The part of a graph that every back end shares, and that is needed to work a run's sizes out.
#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub sizes: Sizes,
    /// For each stage, the requirements that can be checked once its sizes are known.
    requirements: Vec<Vec<Requirement>>,
}

impl Signature {
    pub fn of(graph: &Graph) -> Self {
        let port = |(name, value): &(String, ValueId)| Port {
            name: name.as_str().into(),
            ty: graph.ty(*value).clone(),
            is_late: graph.is_late(*value),
        };
        let mut requirements = vec![Vec::new(); graph.sizes().stage_count()];
        for needed in graph.requirements() {
            let stage = graph.sizes().stage_of(&[needed.left, needed.right]);
            requirements[stage.max(needed.earliest_stage)].push(needed.clone());
        }
        Self {
            inputs: graph.inputs().iter().map(port).collect(),
            outputs: graph.outputs().iter().map(port).collect(),
            sizes: graph.sizes().clone(),
            requirements,
        }
    }

    /// Works out stage 0 from the inputs' shapes, which must have the ranks of their types.
    pub fn evaluate<'a>(
        &self,
        shape_of: impl Fn(usize) -> &'a [usize],
        values: &mut SizeValues,
    ) -> Result<(), Invalid> {
        let all_defined = values.evaluate(&self.sizes, 0, |source| match source {
            Source::Axis { input, axis } => shape_of(input)[axis] as i64,
            _ => unreachable!("only a body has other symbols at stage 0"),
        });
        let describe = |inputs: BTreeSet<usize>| {
            let shapes = inputs.into_iter().map(|input| {
                format!("`{}` has shape {:?}", self.inputs[input].name, shape_of(input))
            });
            shapes.collect::<Vec<_>>().join(", ")
        };
        if let Some((needed, cause)) = self.unmet(0, values) {
            let inputs = self.axes_behind([needed.left, needed.right]).into_iter();
            let (shapes, origin) = (describe(inputs.map(|it| it.0).collect()), &needed.origin);
            return Err(invalid!(
                "the input shapes do not fit the model: {shapes}\nat {origin}: {cause}"
            ));
        }
        if all_defined {
            return Ok(());
        }
        Err(invalid!("{UNDEFINED}: {}", describe((0..self.inputs.len()).collect())))
    }

    /// Gives each `unknown` axis of an input the length that the model needs it to share with
    /// something known, or else 0.
    pub fn settle_axes(&self, shapes: &mut [Dims], unknown: &[(usize, usize)]) {
        // A length of 1 leaves a broadcast with the other side's.
        unknown.iter().for_each(|&(input, axis)| shapes[input][axis] = 1);
        let (mut values, mut is_stale) = (SizeValues::default(), true);
        let (mut left, mut before) = (BTreeSet::from_iter(unknown.iter().copied()), usize::MAX);
        // One axis can be tied to what is known through another.
        while std::mem::replace(&mut before, left.len()) > left.len() {
            let ties = self.requirements[0].iter().filter(|it| it.relation != Relation::AtLeast);
            for (own, other) in ties.flat_map(|it| [(it.left, it.right), (it.right, it.left)]) {
                if let Some(Source::Axis { input, axis }) =
                    self.sizes.as_symbol(own).map(|it| it.source)
                    && left.contains(&(input, axis))
                    && (other.fixed().is_some() || !self.axes_behind([other]).is_subset(&left))
                {
                    if is_stale {
                        let _ = self.evaluate(|input| &shapes[input], &mut values);
                    }
                    shapes[input][axis] = values.get(other).max(0) as usize;
                    is_stale = shapes[input][axis] != 1;
                    left.remove(&(input, axis));
                }
            }
        }
        left.into_iter().for_each(|(input, axis)| shapes[input][axis] = 0);
    }

    /// Gives those of the `open` axes, which are sorted, the length that an unmet requirement asks
    /// of them. Returns whether it changed any.
    pub fn meet_requirements(&self, shapes: &mut [Dims], open: &[(usize, usize)]) -> bool {
        let (mut values, mut has_changed) = (SizeValues::default(), false);
        let _ = self.evaluate(|input| &shapes[input], &mut values);
        for needed in &self.requirements[0] {
            let (left, right) = (values.get(needed.left), values.get(needed.right));
            if needed.check(left, right).is_ok() {
                continue;
            }
            // The lengths begin at 1, so the shorter side is the one to change.
            let (own, len) = if left < right { (needed.left, right) } else { (needed.right, left) };
            if let Some(Source::Axis { input, axis }) =
                self.sizes.as_symbol(own).map(|it| it.source)
                && open.binary_search(&(input, axis)).is_ok()
            {
                (shapes[input][axis], has_changed) = (shapes[input][axis].max(len as usize), true);
            }
        }
        has_changed
    }

    /// Works out the stage that `node` begins, from its operand.
    pub fn read(
        &self,
        node: &ReadSizes,
        operand: TensorView<'_>,
        origin: &Origin,
        values: &mut SizeValues,
    ) -> Result<(), RunError> {
        let element = |index| operand.get(index).to_int();
        let (low, high) = (node.bounds.low, node.bounds.high);
        let allowed = i128::from(low)..=high.into();
        if let Some(value) = (0..operand.len()).map(element).find(|x| !allowed.contains(x)) {
            let cause = invalid!("a computed size is {value}, but must be from {low} to {high}");
            return Err(RunError::node(origin, cause));
        }
        self.settle(node.stage, origin, values, |source| match source {
            Source::Data { index, .. } => element(index) as i64,
            _ => unreachable!("a later stage has no other symbols"),
        })
    }

    /// Works out a stage that the node at `origin` begins.
    pub(crate) fn settle(
        &self,
        stage: usize,
        origin: &Origin,
        values: &mut SizeValues,
        read: impl Fn(Source) -> i64,
    ) -> Result<(), RunError> {
        let all_defined = values.evaluate(&self.sizes, stage, read);
        match self.unmet(stage, values) {
            Some((needed, cause)) => Err(match self.wrong_guess(stage, values) {
                Some(guess) => RunError::Guess { guess, cause },
                None => RunError::node(&needed.origin, cause),
            }),
            None if all_defined => Ok(()),
            None => Err(RunError::node(origin, invalid!("{UNDEFINED}"))),
        }
    }

    /// The stage's first requirement that is not met, if that is a guess.
    pub fn wrong_guess(&self, stage: usize, values: &SizeValues) -> Option<WrongGuess> {
        let (needed, _) = self.unmet(stage, values)?;
        Some(WrongGuess {
            site: needed.guess?,
            truth: values.get(needed.left),
            origin: needed.origin.clone(),
        })
    }

    fn unmet(&self, stage: usize, values: &SizeValues) -> Option<(&Requirement, Invalid)> {
        self.requirements[stage].iter().find_map(|needed| {
            Some((needed, needed.check(values.get(needed.left), values.get(needed.right)).err()?))
        })
    }

    /// The axes of the inputs on which `sizes` depend, each as `(input, axis)`.
    fn axes_behind(&self, sizes: impl IntoIterator<Item = Size>) -> BTreeSet<(usize, usize)> {
        let axes = self.sizes.symbols_in(sizes).filter_map(|symbol| match symbol.source {
            Source::Axis { input, axis } => Some((input, axis)),
            _ => None,
        });
        axes.collect()
    }
}

//! Lets a graph be built on the value that a size is guessed to have.

use crate::size::{Relation, Requirement, Sizes, Source};
use crate::{Builder, Size};

const WRONG_GUESS: &str =
    "these inputs need another variant of the model, which this kind of run cannot compile";

impl Builder {
    /// Fails each run in which `size` is not `value`, in a way that names the guess.
    pub fn assume(&mut self, guess: u64, size: Size, value: i64) {
        if size == Size::Fixed(value) || self.assumed.insert(size, value) == Some(value) {
            return;
        }
        self.guessed_stage = self.guessed_stage.max(self.graph.sizes.stage_of(&[size]));
        self.graph.requirements.push(Requirement {
            origin: self.origin.clone(),
            subject: WRONG_GUESS,
            left: size,
            relation: Relation::Holds,
            right: Size::Fixed(value),
            earliest_stage: self.guessed_stage,
            guess: Some(guess),
        });
    }

    pub fn assumed(&self, size: Size) -> Option<i64> {
        self.assumed.get(&size).copied()
    }

    /// The value of `size`, if `symbol` gives those of all its symbols.
    pub fn value_given(&self, size: Size, symbol: impl Fn(Source) -> Option<i64>) -> Option<i64> {
        let replace = |source| symbol(source).map(Size::Fixed);
        match self.graph.sizes.substitute(size, &mut Sizes::default(), replace)? {
            Size::Fixed(value) => Some(value),
            Size::Free(_) => None,
        }
    }
}

//! Conditions on sizes that only a run's inputs can settle.

use super::{Size, Sizes};
use crate::{Invalid, Origin, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    AtLeast,
    /// Equal, or one of the two is 1.
    Broadcast,
    /// Equal, or the left is 1.
    BroadcastsTo,
    /// Equal, for a truth and 1. The subject is the whole message.
    Holds,
}

/// A relation that a node needs between two sizes. It outlives the node, so that removing or fusing
/// nodes never makes a model accept inputs that it would have refused.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub origin: Origin,
    /// What the left size, or both, stand for.
    pub subject: &'static str,
    pub left: Size,
    pub relation: Relation,
    pub right: Size,
    /// It is checked no earlier, since it rests on a guess that this stage confirms.
    pub earliest_stage: usize,
    /// Present if `right` is a guess at `left`. The number tells which.
    pub guess: Option<u64>,
}

impl Requirement {
    pub(crate) fn is_proven(&self, sizes: &Sizes) -> bool {
        let (left, right) = (self.left, self.right);
        match self.relation {
            Relation::Equal | Relation::Holds => left == right,
            Relation::AtLeast => sizes.is_at_least(left, right),
            Relation::Broadcast => left == right || left == Size::ONE || right == Size::ONE,
            Relation::BroadcastsTo => left == right || left == Size::ONE,
        }
    }

    /// Tests the relation on the values that the two sizes turned out to have.
    pub fn check(&self, left: i64, right: i64) -> Result<(), Invalid> {
        let subject = self.subject;
        match self.relation {
            Relation::Equal if left != right => {
                Err(invalid!("{subject} must be equal, but are {left} and {right}"))
            }
            Relation::AtLeast if left < right => {
                Err(invalid!("{subject} must be at least {right}, but is {left}"))
            }
            Relation::Broadcast if left != right && left != 1 && right != 1 => {
                Err(invalid!("{subject} must be equal or 1, but are {left} and {right}"))
            }
            Relation::BroadcastsTo if left != right && left != 1 => {
                Err(invalid!("{subject} must be {right} or 1, but is {left}"))
            }
            Relation::Holds if left != right => Err(invalid!("{subject}")),
            _ => Ok(()),
        }
    }
}

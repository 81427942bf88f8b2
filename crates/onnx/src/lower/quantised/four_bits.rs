//! The data and zero point of a node that takes 4-bit initializers.

use bayplan_graph::{Builder, ValueId, invalid};

use crate::item::Item;
use crate::lower::{Inputs, Lowered};
use crate::nibbles::Nibbles;

pub(crate) struct FourBits<'a> {
    pub data: &'a Nibbles,
    /// With a byte for each element.
    pub zero: Option<ValueId>,
}

impl<'a> FourBits<'a> {
    /// The first input and the one at `zero`, or `None` if they are ordinary tensors.
    pub fn of(b: &mut Builder, inputs: &'a Inputs, zero: usize) -> Lowered<Option<Self>> {
        match [0, zero].map(|index| inputs.get(index).and_then(Option::as_ref)) {
            [None | Some(Item::Tensor(_)), None | Some(Item::Tensor(_))] => Ok(None),
            [Some(Item::Nibbles(data)), None] => Ok(Some(Self { data, zero: None })),
            [Some(Item::Nibbles(data)), Some(Item::Nibbles(zero))] if data.wide == zero.wide => {
                Ok(Some(Self { data, zero: Some(b.constant(zero.widened()?)) }))
            }
            _ => Err(invalid!("the data and its zero point must be tensors of the same type")),
        }
    }
}

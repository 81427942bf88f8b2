//! What a name in a model can stand for. A graph has only tensors, so the rest ends here.

use std::rc::Rc;

use bayplan_graph::{Builder, Invalid, ValueId, invalid};

use crate::lower::Sequence;
use crate::nibbles::Nibbles;

#[derive(Clone)]
pub(crate) enum Item {
    Tensor(ValueId),
    Sequence(Sequence),
    Nibbles(Rc<Nibbles>),
}

impl Item {
    pub fn tensor(&self) -> Result<ValueId, Invalid> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Sequence(_) => {
                Err(invalid!("it is a sequence, where only a tensor is supported"))
            }
            Self::Nibbles(_) => Err(invalid!(
                "4-bit integers are supported only as the data and zero point of DequantizeLinear \
                 and GatherBlockQuantized"
            )),
        }
    }

    /// See [`Builder::capture`].
    pub fn capture(self, b: &mut Builder, levels: usize) -> Self {
        match self {
            Self::Tensor(value) => Self::Tensor(b.capture(value, levels)),
            Self::Sequence(sequence) => Self::Sequence(sequence.capture(b, levels)),
            Self::Nibbles(_) => self,
        }
    }
}

//! What a name in a model can stand for. A graph has only tensors of numbers, so the rest ends here.

use std::rc::Rc;

use bayplan_graph::{Builder, Invalid, ValueId, invalid};
use bayplan_tensor::SmallType;

use crate::lower::Sequence;
use crate::nibbles::Nibbles;

#[derive(Clone)]
pub(crate) enum Item {
    Tensor(ValueId),
    Sequence(Sequence),
    Nibbles(Rc<Nibbles>),
    /// A tensor or a sequence whose numbers stand for something else.
    Coded(Coding, Box<Self>),
    /// A vector of keys, and one of their values.
    Map(Box<[Self; 2]>),
    /// A vector of keys, and a matrix with a row of values for each map.
    Maps(Box<[Self; 2]>),
    /// An optional value that is absent. One that is present is just itself.
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coding {
    /// The numbers are spans of this text.
    Text(ValueId),
    Small(SmallType),
}

impl Item {
    pub fn strings([spans, text]: [ValueId; 2]) -> Self {
        Self::Coded(Coding::Text(text), Self::Tensor(spans).into())
    }

    pub fn small(ty: SmallType, codes: ValueId) -> Self {
        Self::Coded(Coding::Small(ty), Self::Tensor(codes).into())
    }

    pub fn tensor(&self) -> Result<ValueId, Invalid> {
        let found = match self {
            Self::Tensor(value) => return Ok(*value),
            Self::Sequence(_) => "is a sequence".to_owned(),
            Self::Nibbles(_) => "holds 4-bit integers".to_owned(),
            Self::Coded(Coding::Text(_), _) => "holds strings".to_owned(),
            Self::Coded(Coding::Small(ty), _) => format!("holds {ty}"),
            Self::Map(_) => "is a map".to_owned(),
            Self::Maps(_) => "is a sequence of maps".to_owned(),
            Self::Nothing => "is an absent optional".to_owned(),
        };
        Err(invalid!("it {found}, where only a tensor of numbers is supported"))
    }

    /// The spans and the text, if it is a tensor of strings.
    pub fn as_strings(&self) -> Option<[ValueId; 2]> {
        let Self::Coded(Coding::Text(text), spans) = self else { return None };
        Some([spans.tensor().ok()?, *text])
    }

    /// A tensor of any kind, with what `change` makes of its numbers, spans or codes.
    pub fn map_numbers(
        self,
        change: impl FnOnce(ValueId) -> Result<ValueId, Invalid>,
    ) -> Result<Self, Invalid> {
        match self {
            Self::Coded(coding, inner) => {
                Ok(Self::Coded(coding, Self::Tensor(change(inner.tensor()?)?).into()))
            }
            other => change(other.tensor()?).map(Self::Tensor),
        }
    }

    /// The same, with a 4-bit initializer as any other tensor of its type.
    pub fn unpacked(&self, b: &mut Builder) -> Result<Self, Invalid> {
        let Self::Nibbles(nibbles) = self else { return Ok(self.clone()) };
        Ok(Self::small(nibbles.small_type(), b.constant(nibbles.codes()?)))
    }

    /// See [`Builder::capture`].
    pub fn capture(self, b: &mut Builder, levels: usize) -> Self {
        let mut pair = |pair: Box<[Self; 2]>| Box::new(pair.map(|it| it.capture(b, levels)));
        match self {
            Self::Map(both) => Self::Map(pair(both)),
            Self::Maps(both) => Self::Maps(pair(both)),
            Self::Tensor(value) => Self::Tensor(b.capture(value, levels)),
            Self::Sequence(sequence) => Self::Sequence(sequence.capture(b, levels)),
            Self::Coded(Coding::Text(text), inner) => {
                Self::Coded(Coding::Text(b.capture(text, levels)), inner.capture(b, levels).into())
            }
            Self::Coded(coding, inner) => Self::Coded(coding, inner.capture(b, levels).into()),
            Self::Nibbles(_) | Self::Nothing => self,
        }
    }
}

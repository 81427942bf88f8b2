//! Takes items into and out of the bodies of branches and loops, which know only tensors.

use bayplan_graph::{Builder, ValueId, ensure, invalid};
use bayplan_tensor::SmallType;

use super::Sequence;
use super::packed::{Form, Packed};
use crate::item::{Coding, Item};
use crate::lower::Lowered;

/// How a list of items is laid out as tensors.
#[derive(Clone, PartialEq)]
pub(crate) struct Passage(Vec<Kind>);

#[derive(Clone, PartialEq)]
enum Kind {
    Tensor,
    /// Two tensors.
    Sequence(Form),
    /// The spans, and then their text.
    Strings(Box<Self>),
    Small(SmallType, Box<Self>),
    Nothing,
}

impl Passage {
    pub fn pack(b: &mut Builder, items: &[Item]) -> Lowered<(Self, Vec<ValueId>)> {
        let mut tensors = Vec::new();
        let kinds = items.iter().map(|item| Kind::pack(b, item, &mut tensors));
        Ok((Self(kinds.collect::<Lowered<_>>()?), tensors))
    }

    /// The passage that fits the items of both.
    pub fn meet(&self, other: &Self) -> Lowered<Self> {
        ensure!(self.0.len() == other.0.len(), "the bodies give different numbers of values");
        self.0
            .iter()
            .zip(&other.0)
            .map(|(ours, theirs)| ours.meet(theirs))
            .collect::<Lowered<_>>()
            .map(Self)
    }

    /// Undoes [`pack`](Self::pack). Any further tensors stay what they are.
    pub fn unpack(&self, b: &mut Builder, tensors: Vec<ValueId>) -> Lowered<Vec<Item>> {
        let mut tensors = tensors.into_iter();
        let mut next = || tensors.next().expect("this passage fits the tensors");
        let items: Vec<_> =
            self.0.iter().map(|kind| kind.unpack(b, &mut next)).collect::<Lowered<_>>()?;
        Ok(items.into_iter().chain(tensors.map(Item::Tensor)).collect())
    }
}

impl Kind {
    fn pack(b: &mut Builder, item: &Item, tensors: &mut Vec<ValueId>) -> Lowered<Self> {
        Ok(match item.unpacked(b)? {
            Item::Sequence(sequence) => {
                let Packed { elements, shapes, form } = sequence.pack(b)?;
                tensors.extend([elements, shapes]);
                Self::Sequence(form)
            }
            Item::Coded(Coding::Text(text), spans) => {
                let spans = Self::pack(b, &spans, tensors)?;
                tensors.push(text);
                Self::Strings(spans.into())
            }
            Item::Coded(Coding::Small(ty), codes) => {
                Self::Small(ty, Self::pack(b, &codes, tensors)?.into())
            }
            Item::Nothing => Self::Nothing,
            other => other.tensor().map(|it| tensors.push(it)).map(|()| Self::Tensor)?,
        })
    }

    fn meet(&self, other: &Self) -> Lowered<Self> {
        Ok(match (self, other) {
            (Self::Sequence(ours), Self::Sequence(theirs)) => Self::Sequence(ours.meet(theirs)?),
            (Self::Strings(ours), Self::Strings(theirs)) => {
                Self::Strings(ours.meet(theirs)?.into())
            }
            (Self::Small(a, ours), Self::Small(b, theirs)) if a == b => {
                Self::Small(*a, ours.meet(theirs)?.into())
            }
            _ if self == other => self.clone(),
            _ => {
                return Err(invalid!(
                    "a value cannot be of one kind at one time and of another later"
                ));
            }
        })
    }

    fn unpack(&self, b: &mut Builder, next: &mut dyn FnMut() -> ValueId) -> Lowered<Item> {
        Ok(match self {
            Self::Tensor => Item::Tensor(next()),
            Self::Sequence(form) => {
                let packed = Packed { elements: next(), shapes: next(), form: form.clone() };
                Item::Sequence(Sequence::Packed(packed.with_form(b, form.clone())?))
            }
            Self::Strings(spans) => {
                let spans = spans.unpack(b, next)?;
                Item::Coded(Coding::Text(next()), spans.into())
            }
            Self::Small(ty, codes) => {
                Item::Coded(Coding::Small(*ty), codes.unpack(b, next)?.into())
            }
            Self::Nothing => Item::Nothing,
        })
    }
}

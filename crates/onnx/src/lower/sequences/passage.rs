//! Takes sequences into and out of the bodies of branches and loops, which know only tensors.

use bayplan_graph::{Builder, ValueId, ensure, invalid};

use super::Sequence;
use super::packed::{Form, Packed};
use crate::item::Item;
use crate::lower::Lowered;

/// How a list of items is laid out as tensors: one for a tensor, and two for a sequence.
#[derive(Clone, PartialEq)]
pub(crate) struct Passage(Vec<Option<Form>>);

impl Passage {
    pub fn pack(b: &mut Builder, items: &[Item]) -> Lowered<(Self, Vec<ValueId>)> {
        let (mut forms, mut tensors) = (Vec::new(), Vec::new());
        for item in items {
            if let Item::Sequence(sequence) = item {
                let Packed { elements, shapes, form } = sequence.pack(b)?;
                tensors.extend([elements, shapes]);
                forms.push(Some(form));
            } else {
                tensors.push(item.tensor()?);
                forms.push(None);
            }
        }
        Ok((Self(forms), tensors))
    }

    /// The passage that fits the items of both.
    pub fn meet(&self, other: &Self) -> Lowered<Self> {
        ensure!(self.0.len() == other.0.len(), "the bodies give different numbers of values");
        let forms = self.0.iter().zip(&other.0).map(|pair| match pair {
            (None, None) => Ok(None),
            (Some(ours), Some(theirs)) => ours.meet(theirs).map(Some),
            _ => Err(invalid!("a value cannot be a sequence at one time and a tensor at another")),
        });
        forms.collect::<Lowered<_>>().map(Self)
    }

    /// Undoes [`pack`](Self::pack). Any further tensors stay what they are.
    pub fn unpack(&self, b: &mut Builder, tensors: Vec<ValueId>) -> Lowered<Vec<Item>> {
        let (mut tensors, mut items) = (tensors.into_iter(), Vec::new());
        let mut next = || tensors.next().expect("this passage fits the tensors");
        for form in &self.0 {
            items.push(match form {
                None => Item::Tensor(next()),
                Some(form) => {
                    let packed = Packed { elements: next(), shapes: next(), form: form.clone() };
                    Item::Sequence(Sequence::Packed(packed.with_form(b, form.clone())?))
                }
            });
        }
        items.extend(tensors.map(Item::Tensor));
        Ok(items)
    }
}

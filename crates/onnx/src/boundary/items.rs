//! The graph's side of the boundary.

use bayplan_graph::{Builder, InputAxis, Invalid, ValueId};
use bayplan_tensor::ElementType;

use super::{Form, part_name};
use crate::Declared;
use crate::item::{Coding, Item};
use crate::lower::Sequence;

pub(crate) fn add_input(b: &mut Builder, input: &Declared, form: &Form) -> Result<Item, Invalid> {
    let first = b.inputs().len();
    Inputs { b, input, first }.item(form)
}

struct Inputs<'a> {
    b: &'a mut Builder,
    input: &'a Declared,
    first: usize,
}

impl Inputs<'_> {
    fn add(&mut self, element: ElementType, axes: &[InputAxis]) -> Result<ValueId, Invalid> {
        let name = part_name(&self.input.name, self.b.inputs().len() - self.first);
        self.b.input(&name, element, axes)
    }

    fn item(&mut self, form: &Form) -> Result<Item, Invalid> {
        let free = |rank| vec![InputAxis::Free(None); rank];
        Ok(match *form {
            Form::Tensor(element, rank) => Item::Tensor(match &self.input.shape {
                Some(axes) if axes.len() == rank => self.add(element, axes)?,
                // A vector of one number stands in for a scalar.
                Some(_) => self.add(element, &vec![InputAxis::Fixed(1); rank])?,
                None => self.add(element, &free(rank))?,
            }),
            Form::List(element, ref ranks) => {
                let tensors = ranks.iter().map(|&rank| self.add(element, &free(rank)));
                Item::Sequence(Sequence::List(element, tensors.collect::<Result<_, _>>()?))
            }
            Form::Packed(element, rank) => {
                let table = [InputAxis::Free(None), InputAxis::Fixed(rank)];
                let parts = [self.add(element, &free(1))?, self.add(ElementType::I64, &table)?];
                Item::Sequence(Sequence::of_parts(self.b, parts, rank))
            }
            Form::Strings(ref spans) => {
                let spans = self.item(spans)?;
                Item::Coded(Coding::Text(self.add(ElementType::U8, &free(1))?), spans.into())
            }
            Form::Small(ty, ref codes) => Item::Coded(Coding::Small(ty), self.item(codes)?.into()),
            Form::Map(ref both) => Item::Map([self.item(&both[0])?, self.item(&both[1])?].into()),
            Form::Maps(ref both) => Item::Maps([self.item(&both[0])?, self.item(&both[1])?].into()),
            Form::Nothing => Item::Nothing,
        })
    }
}

/// Adds the item's tensors to `outputs`.
pub(crate) fn lay_out_output(
    b: &mut Builder,
    name: &str,
    item: &Item,
    outputs: &mut Vec<(String, ValueId)>,
) -> Result<Form, Invalid> {
    let mut tensors = Vec::new();
    let form = lay_out(b, item, &mut tensors)?;
    outputs.extend(tensors.into_iter().zip(0..).map(|(value, at)| (part_name(name, at), value)));
    Ok(form)
}

fn lay_out(b: &mut Builder, item: &Item, tensors: &mut Vec<ValueId>) -> Result<Form, Invalid> {
    let mut pair = |both: &[Item; 2]| -> Result<_, Invalid> {
        Ok(Box::new([lay_out(b, &both[0], tensors)?, lay_out(b, &both[1], tensors)?]))
    };
    Ok(match item {
        Item::Map(both) => Form::Map(pair(both)?),
        Item::Maps(both) => Form::Maps(pair(both)?),
        Item::Tensor(value) => {
            tensors.push(*value);
            Form::Tensor(b.ty(*value).element, b.ty(*value).rank())
        }
        Item::Sequence(Sequence::List(element, list)) => {
            tensors.extend(list);
            Form::List(*element, list.iter().map(|&it| b.ty(it).rank()).collect())
        }
        Item::Sequence(sequence) => {
            let packed = sequence.pack(b)?;
            tensors.extend([packed.elements, packed.shapes]);
            Form::Packed(packed.form.element, packed.form.rank())
        }
        Item::Nibbles(_) => {
            let codes = item.unpacked(b)?;
            lay_out(b, &codes, tensors)?
        }
        Item::Coded(Coding::Small(ty), codes) => {
            Form::Small(*ty, lay_out(b, codes, tensors)?.into())
        }
        Item::Coded(Coding::Text(text), spans) => {
            let spans = lay_out(b, spans, tensors)?;
            tensors.push(*text);
            Form::Strings(spans.into())
        }
        Item::Nothing => Form::Nothing,
    })
}

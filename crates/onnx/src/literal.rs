//! A tensor of any type that a model's file holds.

use std::rc::Rc;

use bayplan_graph::{Builder, Constant, Invalid, invalid};
use bayplan_tensor::{SmallType, Strings, Tensor, Value, strings};

use crate::item::Item;
use crate::nibbles::Nibbles;

#[derive(Clone)]
pub(crate) enum Literal {
    Numbers(Constant),
    Strings(Strings),
    Small(SmallType, Constant),
    Nibbles(Rc<Nibbles>),
}

impl Literal {
    pub fn item(&self, b: &mut Builder) -> Result<Item, Invalid> {
        Ok(match self {
            Self::Numbers(numbers) => Item::Tensor(b.constant(numbers.clone())),
            Self::Strings(all) => {
                let [spans, text] = strings::parts(all)
                    .map(|it| Tensor::from_bytes(it.element_type(), it.shape(), it.as_bytes()));
                Item::strings([b.constant(spans?), b.constant(text?)])
            }
            Self::Small(ty, codes) => Item::small(*ty, b.constant(codes.clone())),
            Self::Nibbles(nibbles) => Item::Nibbles(nibbles.clone()),
        })
    }

    pub fn value(self) -> Result<Value, Invalid> {
        Ok(match self {
            Self::Numbers(numbers) => Value::Tensor(numbers.to_tensor()?),
            Self::Strings(all) => Value::Strings(all),
            Self::Small(ty, codes) => Value::Small(ty, codes.to_tensor()?),
            Self::Nibbles(it) => Value::Small(it.small_type(), it.codes()?.to_tensor()?),
        })
    }

    pub fn numbers(self) -> Result<Constant, Invalid> {
        let Self::Numbers(numbers) = self else {
            return Err(invalid!("only a tensor of ordinary numbers is supported here"));
        };
        Ok(numbers)
    }

    pub fn element_count(&self) -> usize {
        match self {
            Self::Numbers(all) | Self::Small(_, all) => all.element_count(),
            Self::Strings(all) => all.iter().len(),
            Self::Nibbles(all) => all.shape.iter().product(),
        }
    }
}

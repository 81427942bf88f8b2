//! How the values that a model takes and gives are laid out as a graph's tensors.

mod items;
mod values;

use bayplan_tensor::{ElementType, SmallType, ValueType};
pub(crate) use items::{add_input, lay_out_output};
pub use values::Part;

use crate::Declared;

/// All that a graph must know of a value before it is compiled. Its tensors come in this order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// Of this rank.
    Tensor(ElementType, usize),
    /// A sequence, with a tensor of each of these ranks.
    List(ElementType, Vec<usize>),
    /// A sequence of any length and one rank: all elements, and a table of the shapes.
    Packed(ElementType, usize),
    /// Spans in this form, and then their text.
    Strings(Box<Self>),
    Small(SmallType, Box<Self>),
    Map(Box<[Self; 2]>),
    Maps(Box<[Self; 2]>),
    Nothing,
}

impl Form {
    /// The form that the declaration leaves, if an optional is present.
    pub fn declared(input: &Declared) -> Option<Self> {
        match input.ty.as_ref().ok()?.present() {
            ValueType::Map(both) => {
                let [keys, values] = both.each_ref().map(|ty| Self::of_tensor(ty, 1));
                Some(Self::Map([keys?, values?].into()))
            }
            ty => Self::of_tensor(ty, input.shape.as_ref()?.len()),
        }
    }

    pub fn of_tensor(ty: &ValueType, rank: usize) -> Option<Self> {
        Self::coded(ty, |element| Self::Tensor(element, rank))
    }

    /// What `numbers` makes of the type in which elements of `ty` are stored, with their coding.
    fn coded(ty: &ValueType, numbers: impl FnOnce(ElementType) -> Self) -> Option<Self> {
        Some(match ty {
            ValueType::Tensor(element) => numbers(*element),
            ValueType::Strings => Self::Strings(numbers(ElementType::I64).into()),
            ValueType::Small(ty) => Self::Small(*ty, numbers(ElementType::U8).into()),
            _ => return None,
        })
    }

    pub fn tensor_count(&self) -> usize {
        match self {
            Self::Tensor(..) => 1,
            Self::List(_, ranks) => ranks.len(),
            Self::Packed(..) => 2,
            Self::Strings(inner) => inner.tensor_count() + 1,
            Self::Small(_, inner) => inner.tensor_count(),
            Self::Map(both) | Self::Maps(both) => both.iter().map(Self::tensor_count).sum(),
            Self::Nothing => 0,
        }
    }

    /// Whether it is one tensor of any kind, whose shape is that of its first part.
    pub fn has_shape(&self) -> bool {
        match self {
            Self::Strings(inner) | Self::Small(_, inner) => inner.has_shape(),
            _ => matches!(self, Self::Tensor(..)),
        }
    }

    pub fn value_type(&self) -> ValueType {
        let map = |both: &[Self; 2]| ValueType::Map(both.each_ref().map(Self::value_type).into());
        let coded = |ty| if self.has_shape() { ty } else { ValueType::Sequence(Box::new(ty)) };
        match self {
            Self::Tensor(element, _) | Self::List(element, _) | Self::Packed(element, _) => {
                coded(ValueType::Tensor(*element))
            }
            Self::Strings(_) => coded(ValueType::Strings),
            Self::Small(ty, _) => coded(ValueType::Small(*ty)),
            Self::Map(both) => map(both),
            Self::Maps(both) => ValueType::Sequence(map(both).into()),
            Self::Nothing => ValueType::Optional(ValueType::Unknown.into()),
        }
    }
}

/// The name of one of a value's tensors.
fn part_name(value: &str, index: usize) -> String {
    if index == 0 { value.to_owned() } else { format!("{value} (part {index})") }
}

//! Attributes in a neutral form, so that one list per operator serves printing and parsing.

use bayplan_tensor::{ElementType, SmallType};

use super::{
    Accumulation, Border, Cell, Interpolation, PadMode, Pooling, Reduction, Rounding, Spelling,
    Splitting, Unary, Update, Zeroed,
};
use crate::Size;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Attribute {
    Size(Size),
    Float(f64),
    Word(String),
    List(Vec<Attribute>),
}

impl Attribute {
    pub fn free_sizes(&self) -> Vec<Size> {
        match self {
            Self::Size(size @ Size::Free(_)) => vec![*size],
            Self::List(items) => items.iter().flat_map(Self::free_sizes).collect(),
            _ => Vec::new(),
        }
    }

    fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }

    fn size(&self) -> Option<Size> {
        if let Self::Size(size) = self { Some(*size) } else { None }
    }

    fn integer(&self) -> Option<i64> {
        if let Self::Size(Size::Fixed(value)) = self { Some(*value) } else { None }
    }
}

pub(crate) type Visitor<'a> = dyn FnMut(&'static str, &mut dyn Field) + 'a;

/// A field of an operator.
pub(crate) trait Field {
    fn get(&self) -> Attribute;

    /// Returns `None` if the attribute is of the wrong kind.
    fn set(&mut self, attribute: &Attribute) -> Option<()>;
}

macro_rules! fields {
    ($($($ty:ty),+: $get:expr, $parse:expr;)*) => {$($(
        impl Field for $ty {
            fn get(&self) -> Attribute {
                let get: fn(Self) -> Attribute = $get;
                get(*self)
            }

            fn set(&mut self, attribute: &Attribute) -> Option<()> {
                let parse: fn(&Attribute) -> Option<Self> = $parse;
                *self = parse(attribute)?;
                Some(())
            }
        }
    )+)*};
}

fields! {
    Size: Attribute::Size, Attribute::size;
    i64: |value| Attribute::Size(Size::Fixed(value)), Attribute::integer;
    usize: |value| Attribute::Size(value.into()), |attribute| attribute.size()?.fixed();
    f64: Attribute::Float, |attribute| match attribute {
        Attribute::Float(value) => Some(*value),
        other => other.integer().map(|value| value as f64),
    };
    bool, Accumulation, Border, Cell, Interpolation, PadMode, Pooling, Reduction, Rounding, Spelling, Splitting, Update, Zeroed:
        |value| Attribute::Word(value.to_string()), |attribute| attribute.word()?.parse().ok();
    ElementType: |value| Attribute::Word(value.to_string()), |attribute| {
        let name = attribute.word()?;
        ElementType::ALL.iter().copied().find(|element| element.to_string() == name)
    };
    SmallType: |value| Attribute::Word(value.to_string()), |attribute| {
        let name = attribute.word()?;
        SmallType::ALL.iter().copied().find(|ty| ty.to_string() == name)
    };
}

impl<T: Field + Default> Field for Vec<T> {
    fn get(&self) -> Attribute {
        Attribute::List(self.iter().map(Field::get).collect())
    }

    fn set(&mut self, attribute: &Attribute) -> Option<()> {
        let Attribute::List(items) = attribute else { return None };
        self.resize_with(items.len(), T::default);
        self.iter_mut().zip(items).try_for_each(|(field, item)| field.set(item))
    }
}

/// Only the name. An activation's own attributes are listed after it.
impl Field for Option<Unary> {
    fn get(&self) -> Attribute {
        Attribute::Word(self.map_or("none", <&str>::from).to_owned())
    }

    fn set(&mut self, attribute: &Attribute) -> Option<()> {
        *self = Some(attribute.word()?.parse().ok()?);
        Some(())
    }
}

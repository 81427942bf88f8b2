//! Initializers of 4-bit integers, which stay packed for the products that can read them so.

use std::cell::OnceCell;

use bayplan_graph::{Constant, Encoded, Invalid, WeightFormat};
use bayplan_tensor::{ElementType, SmallType, Tensor};

pub(crate) struct Nibbles {
    /// `i8` or `u8`: the type that holds the same numbers.
    pub wide: ElementType,
    pub shape: Vec<usize>,
    /// A vector of `u8`, each with two elements, the earlier in its low bits.
    pairs: Constant,
    widened: OnceCell<Constant>,
}

impl Nibbles {
    pub fn new(wide: ElementType, shape: Vec<usize>, pairs: Constant) -> Self {
        Self { wide, shape, pairs, widened: OnceCell::new() }
    }

    pub fn small_type(&self) -> SmallType {
        if self.wide == ElementType::I8 { SmallType::I4 } else { SmallType::U4 }
    }

    pub fn codes(&self) -> Result<Constant, Invalid> {
        unpack(&self.pairs, 4, &self.shape)
    }

    /// The bytes where they are, with a last axis of half the length, unless rows share bytes.
    pub fn rows_of_pairs(&self) -> Option<Constant> {
        let mut shape = self.shape.clone();
        *shape.last_mut().filter(|len| len.is_multiple_of(2))? /= 2;
        self.pairs.reshaped(shape.into_iter().collect()).ok()
    }

    /// The numbers as weights that stay 4-bit.
    pub fn encoded(&self) -> Option<Encoded> {
        let format = if self.wide == ElementType::I8 { WeightFormat::I4 } else { WeightFormat::U4 };
        Encoded::new(format, self.pairs.clone(), &self.shape, *self.shape.last()?).ok()
    }

    /// The same numbers with a byte for each. All readers share one copy.
    pub fn widened(&self) -> Result<Constant, Invalid> {
        if let Some(known) = self.widened.get() {
            return Ok(known.clone());
        }
        let is_signed = self.wide == ElementType::I8;
        let high_half = |byte: u8| match is_signed {
            true => (byte.cast_signed() >> 4).cast_unsigned(),
            false => byte >> 4,
        };
        let mut tensor = Tensor::zeros(self.wide, &self.shape)?;
        let numbers = self.pairs.bytes().iter().flat_map(|&pair| [pair << 4, pair].map(high_half));
        tensor.view_mut().as_mut_bytes().iter_mut().zip(numbers).for_each(|(to, from)| *to = from);
        self.pairs.evict();
        Ok(self.widened.get_or_init(|| tensor.into()).clone())
    }
}

/// A `u8` for each code of so many bits. Earlier codes are in lower bits.
pub(crate) fn unpack(packed: &Constant, bits: usize, shape: &[usize]) -> Result<Constant, Invalid> {
    let (mut codes, bytes) = (Tensor::zeros(ElementType::U8, shape)?, packed.bytes());
    for (first, code) in (0..).step_by(bits).zip(codes.as_mut_slice::<u8>()?) {
        let pair = u16::from_le_bytes([bytes[first / 8], bytes[(first + bits - 1) / 8]]);
        *code = (pair >> (first % 8) & ((1 << bits) - 1)) as u8;
    }
    packed.evict();
    Ok(codes.into())
}

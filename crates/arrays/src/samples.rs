//! Rows of elements of any type, as `f64`.

use bayplan_tensor::scalar::{self, Scalar, WriteScalars};
use bayplan_tensor::{ElementType, TensorViewMut};

use crate::boxes::Row;

/// Replaces `values` with `len` elements of `bytes`.
pub fn load(element: ElementType, bytes: &[u8], row: Row, len: usize, values: &mut Vec<f64>) {
    let places = (0..len).map(|at| row.first + at * row.step);
    values.clear();
    match element {
        ElementType::U8 => values.extend(places.map(|at| f64::from(bytes[at]))),
        ElementType::U16 => {
            values.extend(places.map(|at| f64::from(u16::from_le_bytes(bytes.as_chunks().0[at]))));
        }
        ElementType::F32 => {
            values.extend(places.map(|at| f64::from(f32::from_le_bytes(bytes.as_chunks().0[at]))));
        }
        _ => values.extend(places.map(|at| scalar::read(element, bytes, at).to_f64())),
    }
}

/// Stores `values`, which must be whole and in range for an integer type.
pub fn store(values: &[f64], target: &mut TensorViewMut<'_>, row: Row) {
    let places = (0..).map(|at| row.first + at * row.step).zip(values);
    match target.element_type() {
        ElementType::U8 => {
            let bytes = target.as_mut_bytes();
            places.for_each(|(at, &value)| bytes[at] = value as u8);
        }
        ElementType::F32 => {
            let elements = target.as_mut_bytes().as_chunks_mut().0;
            places.for_each(|(at, &value)| elements[at] = (value as f32).to_le_bytes());
        }
        _ => places.for_each(|(at, &value)| target.set(at, Scalar::Float(value))),
    }
}

/// The level of full brightness, for the types whose elements are levels.
pub fn max_level(element: ElementType) -> Option<f64> {
    match element {
        ElementType::U8 => Some(u8::MAX.into()),
        ElementType::U16 => Some(u16::MAX.into()),
        _ => None,
    }
}

/// The least and the greatest value of an integer type, as far as `f64` holds them exactly.
pub fn integer_range(element: ElementType) -> [f64; 2] {
    use ElementType::{Bool, U8, U16, U32, U64};
    let bits = if element == Bool { 1 } else { element.bits().min(53) as i32 };
    match element {
        Bool | U8 | U16 | U32 | U64 => [0.0, 2_f64.powi(bits) - 1.0],
        _ => [-(2_f64.powi(bits - 1)), 2_f64.powi(bits - 1) - 1.0],
    }
}

/// What `value` becomes as an element of this type.
pub fn as_stored(element: ElementType, value: f64) -> f64 {
    let stored = scalar::collect(element, &[1], [Scalar::Float(value)]);
    stored.map_or(value, |it| it.view().to_f64_vec()[0])
}

//! Casts between any two types. Those of 16-bit floats go through `f32`.

use bayplan_kernels::cast::{from_halves, to_brain_float, to_halves, to_i32s, to_i64s};
use bayplan_kernels::element::Element;
use bayplan_kernels::exact::Map;
use bayplan_tensor::ElementType::{self, BF16, Bool, F16, F32, F64};
use bayplan_tensor::scalar::round_to_odd;
use bayplan_tensor::shape::element_bytes;

use super::Kernel;
use super::exact::mapped;
use super::typed::{with_integer, with_number, with_word};

pub(super) fn select(from: ElementType, to: ElementType) -> Option<Box<dyn Kernel>> {
    Some(mapped("cast", conversion(from, to)?))
}

#[allow(clippy::unnecessary_cast, reason = "the same code serves every pair of types")]
fn conversion(from: ElementType, to: ElementType) -> Option<Map> {
    let through = |between| Some(conversion(from, between)?.then(conversion(between, to)?));
    Some(match (from, to) {
        (F16, F32) => Map::of_slices(from_halves),
        (BF16, F32) => Map::new(|bits: u16| u32::from(bits) << 16),
        (F32, F16) => Map::of_slices(to_halves),
        (F32, BF16) => Map::new(to_brain_float),
        (F64, F16 | BF16) => Map::new(round_to_odd).then(conversion(F32, to)?),
        // Through `f32`, these would be rounded twice.
        (_, BF16) if from.bits() > 16 => {
            conversion(from, F64)?.then(Map::new(|x| to_brain_float(round_to_odd(x))))
        }
        (F16 | BF16, _) | (_, F16 | BF16) => through(F32)?,
        (Bool, Bool) => Map::new(|x: u8| x.min(1)),
        (Bool, _) => conversion(Bool, Bool)?.then(conversion(ElementType::U8, to)?),
        (_, Bool) => with_number!(from, |T| Map::new(|x: T| u8::from(x != T::ZERO)))?,
        // The reference rounds twice, too.
        (_, F32) if from.bits() == 64 => with_number!(from, |T| Map::new(|x: T| x as f64 as f32))?,
        (_, F32) => with_number!(from, |T| Map::new(|x: T| x as f32))?,
        (_, F64) => with_number!(from, |T| Map::new(|x: T| x as f64))?,
        (F32, ElementType::I32) => Map::of_slices(to_i32s),
        (F32, _) if to.bits() < 32 => through(ElementType::I32)?,
        (F32, _) => through(F64)?,
        (F64, ElementType::I64 | ElementType::U64) => Map::of_slices(to_i64s),
        (F64, _) => through(ElementType::I64)?,
        _ => with_integer!(from, |T| with_word!(element_bytes(to), |Y| Map::new(|x: T| x as Y)))?,
    })
}

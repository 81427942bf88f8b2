//! Element-wise steps on every type but `f32`, and the comparisons and remainders of that too.

use bayplan_graph::ops::{Binary, Iota, Unary};
use bayplan_graph::{Invalid, Op};
use bayplan_kernels::cast::small_whole_part;
use bayplan_kernels::double_functions as doubles;
use bayplan_kernels::element::Element;
use bayplan_kernels::exact::{self, Map, Zip};
use bayplan_tensor::shape::element_bytes;
use bayplan_tensor::{ElementType, TensorViewMut};

use super::element_wise::strides;
use super::typed::{with_integer, with_number, with_word};
use super::{Inputs, Kernel};

pub(super) fn select_binary(op: Binary, [a, b]: [ElementType; 2]) -> Option<Box<dyn Kernel>> {
    let zip = match (a, op) {
        _ if a != b => None,
        (ElementType::Bool, _) => logic(op),
        (_, Binary::Less) => with_number!(a, |T| Zip::new(|a: T, b| u8::from(a < b))),
        (_, Binary::LessEqual) => with_number!(a, |T| Zip::new(|a: T, b| u8::from(a <= b))),
        (_, Binary::Max) => with_number!(a, |T| Zip::new(T::greater)),
        (_, Binary::Min) => with_number!(a, |T| Zip::new(T::lesser)),
        (ElementType::F32, Binary::Equal) => Some(Zip::new(|a: f32, b| u8::from(a == b))),
        (ElementType::F32, _) => Some(Zip::new(move |a: f32, b| remainder(op, a, b))),
        (ElementType::F64, _) => Some(doubles(op)),
        _ if a.is_integer() => integers(op, a),
        _ => None,
    };
    Some(zipped(op, zip?))
}

pub(super) fn zipped(op: Binary, zip: Zip) -> Box<dyn Kernel> {
    Box::new(Zipped { op, zip })
}

#[inline(always)]
fn is_negative<T: Element>(x: T) -> bool {
    x < T::ZERO
}

fn logic(op: Binary) -> Option<Zip> {
    Some(match op {
        Binary::And => Zip::new(|a: u8, b| a.min(b).min(1)),
        Binary::Or => Zip::new(|a: u8, b| (a | b).min(1)),
        Binary::Equal => Zip::new(|a: u8, b| u8::from((a == 0) == (b == 0))),
        _ => return None,
    })
}

/// While the quotient is small, its product with the divisor is exact in `f64`.
#[inline(always)]
fn remainder(op: Binary, a: f32, b: f32) -> f32 {
    let (a, b) = (f64::from(a), f64::from(b));
    let quotient = (a / b).trunc();
    let is_quick = op == Binary::Rem && quotient.abs() < f64::from(1 << 24) && b.is_finite();
    (if is_quick { (a - quotient * b).copysign(a) } else { op.apply_to_floats(a, b) }) as f32
}

fn doubles(op: Binary) -> Zip {
    match op {
        Binary::Add => Zip::new(|a: f64, b| a + b),
        Binary::Div => Zip::new(|a: f64, b| a / b),
        Binary::Equal => Zip::new(|a: f64, b| u8::from(a == b)),
        Binary::Mul => Zip::new(|a: f64, b| a * b),
        Binary::Sub => Zip::new(|a: f64, b| a - b),
        _ => Zip::new(move |a, b| op.apply_to_floats(a, b)),
    }
}

/// No divisor is zero by the time that these run.
#[allow(clippy::unnecessary_cast, reason = "the same code serves every width")]
fn integers(op: Binary, element: ElementType) -> Option<Zip> {
    let bytes = element_bytes(element);
    Some(match op {
        // These give the same bits with and without a sign.
        Binary::Add => with_word!(bytes, |T| Zip::new(T::wrapping_add)),
        Binary::BitAnd => with_word!(bytes, |T| Zip::new(|a: T, b| a & b)),
        Binary::BitOr => with_word!(bytes, |T| Zip::new(|a: T, b| a | b)),
        Binary::BitXor => with_word!(bytes, |T| Zip::new(|a: T, b| a ^ b)),
        Binary::Equal => with_word!(bytes, |T| Zip::new(|a: T, b| u8::from(a == b))),
        Binary::Mul => with_word!(bytes, |T| Zip::new(T::wrapping_mul)),
        Binary::ShiftLeft => {
            with_word!(bytes, |T| Zip::new(|a: T, b| a.unbounded_shl(b.min(64) as u32)))
        }
        Binary::Sub => with_word!(bytes, |T| Zip::new(T::wrapping_sub)),

        // Vectors have no division of integers, but that of `f64` is exact enough for these.
        Binary::Div if element == ElementType::I32 => {
            Zip::new(|a: i32, b| small_whole_part(f64::from(a) / f64::from(b)) as i32)
        }
        Binary::Div => with_integer!(element, |T| Zip::new(T::wrapping_div))?,
        Binary::Mod => with_integer!(element, |T| Zip::new(|a: T, b| {
            let rest = a.wrapping_rem(b);
            if rest != 0 && is_negative(rest) != is_negative(b) { rest + b } else { rest }
        }))?,
        Binary::Pow => with_integer!(element, |T| Zip::new(move |a: T, b| {
            let by_floats = |_| op.apply_to_floats(a as f64, b as f64) as i128 as T;
            u32::try_from(b as i128).map_or_else(by_floats, |exponent| a.wrapping_pow(exponent))
        }))?,
        Binary::Rem => with_integer!(element, |T| Zip::new(T::wrapping_rem))?,
        Binary::ShiftRight => with_integer!(element, |T| Zip::new(|a: T, b| {
            a.unbounded_shr((b as u64).min(64) as u32)
        }))?,
        _ => return None,
    })
}

pub(super) fn select_unary(op: Unary, element: ElementType) -> Option<Box<dyn Kernel>> {
    let map = match (element, op) {
        (_, Unary::Not) => Map::new(|x: u8| u8::from(x == 0)),
        (ElementType::F64, Unary::Abs) => Map::new(f64::abs),
        (ElementType::F64, Unary::Ceil) => Map::new(f64::ceil),
        (ElementType::F64, Unary::Clip { low, high }) => Map::new(move |x: f64| {
            let raised = if low > x { low } else { x };
            if high < raised { high } else { raised }
        }),
        (ElementType::F64, Unary::Cos | Unary::Sin) => {
            Map::of_slices(move |isa, x, y| doubles::sinusoids(isa, op == Unary::Cos, x, y))
        }
        (ElementType::F64, Unary::Exp) => Map::new(doubles::exp),
        (ElementType::F64, Unary::Sigmoid) => Map::new(doubles::sigmoid),
        (ElementType::F64, Unary::Tanh) => Map::new(doubles::tanh),
        (ElementType::F64, Unary::Floor) => Map::new(f64::floor),
        (ElementType::F64, Unary::Neg) => Map::new(|x: f64| -x),
        (ElementType::F64, Unary::Reciprocal) => Map::new(f64::recip),
        (ElementType::F64, Unary::Round) => Map::new(f64::round_ties_even),
        (ElementType::F64, Unary::Sqrt) => Map::new(f64::sqrt),
        (_, Unary::Relu) => with_number!(element, |T| Map::new(|x: T| x.greater(T::ZERO)))?,
        (ElementType::F64, _) => Map::new(move |x| op.apply_to_float(x)),
        (_, Unary::Abs) => with_integer!(element, |T| Map::new(|x: T| if is_negative(x) {
            x.wrapping_neg()
        } else {
            x
        }))?,
        (_, Unary::Neg) => with_integer!(element, |T| Map::new(T::wrapping_neg))?,
        (_, Unary::Sign) => {
            with_integer!(element, |T| Map::new(|x: T| T::from(x > 0) - T::from(is_negative(x))))?
        }
        _ => return None,
    };
    Some(mapped(op.into(), map))
}

pub(super) fn mapped(name: &'static str, map: Map) -> Box<dyn Kernel> {
    Box::new(Mapped { name, map })
}

struct Mapped {
    name: &'static str,
    map: Map,
}

impl Kernel for Mapped {
    fn describe(&self) -> String {
        self.name.to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        self.map.run(inputs.cpu, inputs.views[0].as_bytes(), result.as_mut_bytes());
        Ok(())
    }
}

struct Zipped {
    op: Binary,
    zip: Zip,
}

impl Kernel for Zipped {
    fn describe(&self) -> String {
        <&str>::from(self.op).to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let element = result.element_type();
        if element.is_integer()
            && matches!(self.op, Binary::Div | Binary::Mod | Binary::Rem)
            && with_word!(element_bytes(element), |T| inputs.elements::<T>(1).contains(&0))
        {
            return inputs.run_reference(Op::Binary(self.op), result);
        }
        let strides = strides::<2>(inputs);
        let operands = [0, 1].map(|at| (inputs.views[at].as_bytes(), &strides[at][..]));
        self.zip.run(inputs.cpu, operands, &inputs.shapes.result(), result.as_mut_bytes());
        Ok(())
    }
}

impl Kernel for Iota {
    fn describe(&self) -> String {
        "iota".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        exact::iota(inputs.cpu, 0, result.into_slice()?);
        Ok(())
    }
}

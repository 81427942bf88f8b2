//! What the SIMD unit does in each lane.

use crate::{DataType, Raw, SimdOp};

/// The result, and whether it saturated.
#[inline]
pub(super) fn apply(ty: DataType, op: SimdOp, a: Raw, b: Raw) -> (Raw, bool) {
    let truth = |is_true: bool| ty.raw(f32::from(u8::from(is_true)));
    let (x, y) = (ty.value(a), ty.value(b));
    let exact = match op {
        SimdOp::Increment => return ty.add(a, 1, truth(true)),
        SimdOp::Decrement => return ty.add(a, -1, truth(true)),
        SimdOp::Add => return ty.add(a, 1, b),
        SimdOp::Subtract => return ty.add(a, -1, b),
        SimdOp::Multiply => return ty.multiply_add(a, b, 0),
        SimdOp::Zero => 0,
        SimdOp::NoOp | SimdOp::Move => a,
        SimdOp::Not => truth(x == 0.0),
        SimdOp::And => truth(x != 0.0 && y != 0.0),
        SimdOp::Or => truth(x != 0.0 || y != 0.0),
        // The most negative number wraps round to itself.
        SimdOp::Abs if ty.fixed().is_some() => ty.narrow(a.wrapping_abs()),
        SimdOp::Abs => a & Raw::MAX,
        SimdOp::GreaterThan => truth(x > y),
        SimdOp::GreaterThanEqual => truth(x >= y),
        SimdOp::Min => {
            if y < x {
                b
            } else {
                a
            }
        }
        SimdOp::Max => {
            if y > x {
                b
            } else {
                a
            }
        }
    };
    (exact, false)
}

//! Element-wise operators as WGSL expressions.

use bayplan_graph::Op;
use bayplan_graph::ops::{Binary, Unary};

use crate::shader::literal;

/// What the expressions call.
pub(super) const LIBRARY: &str = include_str!("wgsl/functions.wgsl");

/// `op` of the named values, where the GPU has it. Truth is 1 or 0.
pub(super) fn expression(op: &Op, values: &[String]) -> Option<String> {
    match (op, values) {
        (Op::Unary(function), [x]) => unary(*function, x),
        (Op::Binary(function), [a, b]) => binary(*function, a, b),
        (Op::Select(_), [condition, yes, no]) => {
            Some(format!("select({no}, {yes}, {condition} != 0.0)"))
        }
        _ => None,
    }
}

pub(super) fn unary(function: Unary, x: &str) -> Option<String> {
    use Unary::*;
    let name = <&str>::from(function);
    Some(match function {
        Abs | Ceil | Exp | Floor | Round => format!("{name}({x})"),
        Cos | Erf | Expm1 | Gelu | GeluTanh | HardSwish | Log | Log1p | Relu | Sigmoid | Sign
        | Silu | Sin | Softplus | Sqrt | Tanh => format!("{name}_of({x})"),
        Clip { low, high } => format!("clip({x}, {}, {})", literal(low), literal(high)),
        LeakyRelu { slope } => format!("select({x}, {x} * {}, {x} < 0.0)", literal(slope)),
        Neg => format!("-{x}"),
        Reciprocal => format!("quotient(1.0, {x})"),
        Acos | Acosh | Asin | Asinh | Atan | Atanh | Cosh | Not | Sinh | Tan => return None,
    })
}

fn binary(function: Binary, a: &str, b: &str) -> Option<String> {
    let compare = |relation| format!("f32({a} {relation} {b} && !is_nan({a}) && !is_nan({b}))");
    Some(match function {
        Binary::Add => format!("{a} + {b}"),
        Binary::Sub => format!("{a} - {b}"),
        Binary::Mul => format!("{a} * {b}"),
        Binary::Div => format!("quotient({a}, {b})"),
        Binary::Pow => format!("power({a}, {b})"),
        Binary::Max => format!("greater({a}, {b})"),
        Binary::Min => format!("lesser({a}, {b})"),
        Binary::Equal => compare("=="),
        Binary::Less => compare("<"),
        Binary::LessEqual => compare("<="),
        _ => return None,
    })
}

//! Element-wise nodes and copies whose results are integers or truths. All are computed as `i64`.

use bayplan_graph::ops::{Binary, RavelAlong, Unary};
use bayplan_graph::{Op, ValueId};
use bayplan_plan::indices::are_within;
use bayplan_plan::views::View;
use bayplan_tensor::ElementType;
use bayplan_tensor::shape::{element_bytes, strides};

use super::addressing::ShaderAddressing;
use super::{Kernel, Launch, Selector, functions, volume};
use crate::shader::{Given, ShaderBuilder, Walk, Width, is_long};

const THREADS: usize = 128;

/// A divisor must be a constant, and a longer one is not searched for zeros.
const MAX_DIVISORS: usize = 4096;

const RAVEL: &str = "
struct Given {
    line: Walk,
    step: u32,
}
fn element(position: u32) -> vec2u {
    return vec2u(walk_line(position) + indices_long(position).x * given.step, 0u);
}
";

/// It lacks `element(position)`, which gives a `vec2u`.
pub(super) fn shader<'a>(cx: &'a Selector<'_>, result: ElementType) -> ShaderBuilder<'a> {
    (cx.shader(include_str!("wgsl/integers.wgsl"), THREADS).with(functions::LIBRARY))
        .constant("ELEMENT_BYTES", element_bytes(result))
        .constant("EACH", each(result))
        .result_of_words()
        .taking(move |it, groups| {
            groups.runs_of((THREADS * each(result)) as i64).within(it.number("count"))
        })
        .touching(|it, positions| it.touch("result", positions))
}

pub(super) fn launch(result: ElementType, count: usize, given: Given) -> Launch {
    Launch::single(count.div_ceil(THREADS * each(result)), given.number("count", count))
}

fn each(result: ElementType) -> usize {
    size_of::<u32>().div_ceil(element_bytes(result))
}

pub(super) fn select(
    cx: &Selector<'_>,
    value: ValueId,
    op: &Op,
    operands: &[ValueId],
) -> Option<Kernel> {
    let (element, shape) = (cx.element(value), cx.shape(value));
    let mut views: Vec<_> = operands.iter().map(|&operand| View::behind(cx, operand)).collect();
    let has_floats = operands.iter().any(|&operand| cx.element(operand).is_float());
    let expression = match op {
        _ if !has_floats && !operands.iter().all(|&it| is_long(cx.element(it))) => return None,
        Op::RavelAlong(ravel) => return select_ravel(cx, value, ravel, operands[0]),
        Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) => {
            views = views.into_iter().map(|view| view.then(op.clone(), shape.clone())).collect();
            "v0".to_owned()
        }
        _ if has_floats => of_floats(op, element)?,
        Op::Binary(function) => binary(*function, can_divide_by(cx, operands[1]))?.to_owned(),
        Op::Cast(_) if element == ElementType::Bool => "truth(is_true(v0))".to_owned(),
        Op::Cast(_) => "v0".to_owned(),
        Op::Select(_) => "select(v2, v1, is_true(v0))".to_owned(),
        Op::Unary(function) => unary(*function)?.to_owned(),
        _ => return None,
    };
    let (mut shader, mut lines) = (shader(cx, element), String::new());
    for (number, view) in views.iter().enumerate() {
        let (name, suffix) = (format!("v{number}"), if has_floats { "" } else { "_long" });
        lines += &format!("    let {name} = read_{name}{suffix}(walk_{name}(position));\n");
        shader = (shader.read(&format!("read_{name}"), view.stored, Width::Single))
            .text(format!("struct Given {{\n{name}: Walk,\n}}"))
            .touching(move |it, at| it.touch(&format!("read_{name}"), it.walk(&name, at)));
    }
    let function =
        format!("fn element(position: u32) -> vec2u {{\n{lines}    return {expression};\n}}");
    Some(Kernel::new(op.name(), [shader.text(function).build()], move |sizes| {
        let (shape, mut given) = (sizes.dims(&shape), Given::default());
        for (number, view) in views.iter().enumerate() {
            given = given.walk(format!("v{number}"), view.split::<0>(&shape, sizes).0);
        }
        Ok(launch(element, volume(&shape), given))
    }))
}

/// Only for the indices of a search, which need no check.
fn select_ravel(
    cx: &Selector<'_>,
    value: ValueId,
    ravel: &RavelAlong,
    indices: ValueId,
) -> Option<Kernel> {
    are_within(cx.graph, indices, ravel.shape[ravel.axis]).then_some(())?;
    let shader = shader(cx, ElementType::I64).with(RAVEL);
    let shader = shader.read("indices", cx.memory_of(indices), Width::Single).build();
    let (RavelAlong { axis, shape: indexed }, shape) = (ravel.clone(), cx.shape(value));
    Some(Kernel::new("ravel_along", [shader], move |sizes| {
        let (shape, mut steps) = (sizes.dims(&shape), strides(&sizes.dims(&indexed)));
        let step = std::mem::take(&mut steps[axis]);
        let given =
            Given::default().walk("line", Walk::new(&shape, &steps, 0)).stride("step", step);
        Ok(launch(ElementType::I64, volume(&shape), given))
    }))
}

fn of_floats(op: &Op, result: ElementType) -> Option<String> {
    Some(match op {
        Op::Cast(_) if result == ElementType::Bool => {
            "truth((bitcast<u32>(v0) << 1u) != 0u)".to_owned()
        }
        Op::Cast(_) => "truncated(v0)".to_owned(),
        Op::Binary(Binary::Equal | Binary::Less | Binary::LessEqual) => {
            format!("truth({} != 0.0)", functions::expression(op, &["v0".into(), "v1".into()])?)
        }
        _ => return None,
    })
}

fn unary(function: Unary) -> Option<&'static str> {
    Some(match function {
        Unary::Abs => "magnitude(v0)",
        Unary::Neg => "negated(v0)",
        Unary::Not => "truth(!is_true(v0))",
        Unary::Relu => "select(v0, vec2u(), is_negative(v0))",
        Unary::Sign => "select(truth(is_true(v0)), to_long(-1), is_negative(v0))",
        _ => return None,
    })
}

fn binary(function: Binary, can_divide: bool) -> Option<&'static str> {
    Some(match function {
        Binary::Add => "long_sum(v0, v1)",
        Binary::And | Binary::BitAnd => "v0 & v1",
        Binary::Or | Binary::BitOr => "v0 | v1",
        Binary::BitXor => "v0 ^ v1",
        Binary::Div if can_divide => "long_quotient(v0, v1)",
        Binary::Equal => "truth(all(v0 == v1))",
        Binary::Less => "truth(is_less(v0, v1))",
        Binary::LessEqual => "truth(!is_less(v1, v0))",
        Binary::Max => "select(v0, v1, is_less(v0, v1))",
        Binary::Min => "select(v1, v0, is_less(v0, v1))",
        Binary::Mod if can_divide => "long_modulus(v0, v1)",
        Binary::Mul => "long_product(v0, v1)",
        Binary::Rem if can_divide => "long_remainder(v0, v1)",
        Binary::Sub => "long_sum(v0, negated(v1))",
        _ => return None,
    })
}

/// Whether it is a constant with no zero, which a shader could not report, and fits 31 bits.
fn can_divide_by(cx: &Selector<'_>, divisor: ValueId) -> bool {
    let divisor = cx.graph.as_constant(divisor).filter(|it| it.element_count() <= MAX_DIVISORS);
    divisor.is_some_and(|it| it.scalars().all(|it| (1..1 << 31).contains(&it.to_int().abs())))
}

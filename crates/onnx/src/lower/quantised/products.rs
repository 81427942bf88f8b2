//! Matrix products of 8-bit integers.

use bayplan_graph::ops::{Binary, IntegerMatMul};
use bayplan_graph::{Builder, Size, ValueId, ensure};
use bayplan_tensor::ElementType;

use super::grid::{Grid, single};
use crate::lower::operands::{add_bias, require_broadcast, row_len, shape_of};
use crate::lower::shapes::drop_axes;
use crate::lower::{Lowered, Operator, operator};
use crate::node::Node;

pub(super) const EXACT: &str =
    "Sums are exact, where ONNX Runtime may saturate those of `u8` times `i8` on x86.";

const FUSED: &str = "Sums are exact, where ONNX Runtime may saturate those of `u8` times `i8` on \
                     x86. The bias is added last, as before the fusion, where ONNX Runtime may \
                     scale it too if a scale varies by row or the weights have a batch axis.";

pub(super) const OPERATORS: &[Operator] = &[
    operator("MatMulInteger", 4, &[], matmul_integer).note(EXACT),
    operator("QLinearMatMul", 8, &[], qlinear_matmul).note(EXACT),
    operator("com.microsoft.DynamicQuantizeMatMul", 5, &[], dynamic_matmul).note(FUSED),
    operator("com.microsoft.MatMulIntegerToFloat", 7, &[], matmul_to_float).note(FUSED),
    operator("com.microsoft.QGemm", 9, &["alpha", "transA", "transB"], qgemm).note(EXACT),
];

/// An operand of a product.
#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub codes: ValueId,
    pub zero: Option<ValueId>,
}

impl Factor {
    pub fn of(node: &Node<'_>, codes: usize, zero: usize) -> Lowered<Self> {
        Ok(Self { codes: node.input(codes)?, zero: node.optional(zero) })
    }

    /// Requires that one zero point serves the whole tensor.
    pub fn per_tensor(self, b: &mut Builder) -> Lowered<Self> {
        Ok(Self { zero: self.zero.map(|zero| single(b, zero)).transpose()?, ..self })
    }

    pub fn zero_point(self, b: &mut Builder) -> Lowered {
        self.zero.map_or_else(|| b.scalar(b.ty(self.codes).element, 0_i64), Ok)
    }
}

/// The sums of a product, which keep their axes for rows and columns until they are finished.
struct Sums {
    value: ValueId,
    /// The axes that were added to make a matrix of a vector.
    added: Vec<usize>,
}

impl Sums {
    /// As in NumPy, a vector is a row on the left and a column on the right.
    fn new(b: &mut Builder, mut lhs: Factor, mut rhs: Factor) -> Lowered<Self> {
        let mut added_from_end = Vec::new();
        if let [len] = b.ty(lhs.codes).shape[..] {
            lhs.codes = b.reshape(lhs.codes, vec![Size::ONE, len])?;
            added_from_end.push(2);
        }
        if let [len] = b.ty(rhs.codes).shape[..] {
            rhs.codes = b.reshape(rhs.codes, vec![len, Size::ONE])?;
            added_from_end.push(1);
        }
        let (lhs_zero, rhs_zero) = (lhs.zero_point(b)?, rhs.zero_point(b)?);
        let lhs_zero = per_row(b, lhs_zero)?;
        let value = b.add(IntegerMatMul, &[lhs.codes, rhs.codes, lhs_zero, rhs_zero])?;
        let added = added_from_end.iter().map(|back| b.ty(value).rank() - back).collect();
        Ok(Self { value, added })
    }
}

fn scale_sums(b: &mut Builder, sums: ValueId, factor: ValueId) -> Lowered {
    require_broadcast(b, factor, "scale", &b.ty(sums).shape.clone())?;
    let sums = b.cast(sums, b.ty(factor).element)?;
    b.binary(Binary::Mul, sums, factor)
}

/// A vector that goes with the left operand has an element for each row.
fn per_row(b: &mut Builder, part: ValueId) -> Lowered {
    let [rows] = b.ty(part).shape[..] else { return Ok(part) };
    b.reshape(part, vec![rows, Size::ONE])
}

/// What 1 in a sum stands for. Both scales broadcast to the sums.
pub(super) fn unit(b: &mut Builder, scales: [ValueId; 2]) -> Lowered {
    let [lhs, rhs] = scales.map(|scale| Grid { scale, zero: None }.float_scale(b));
    b.binary(Binary::Mul, lhs?, rhs?)
}

/// The product of two quantised operands as floats, plus a bias.
///
/// ONNX Runtime's optimiser takes the scales from a Mul in whatever order they stand there. So
/// either may be the weights', and each broadcasts to the product as it did in that Mul.
pub(crate) fn real_product(
    b: &mut Builder,
    [lhs, rhs]: [Factor; 2],
    scales: [ValueId; 2],
    bias: Option<ValueId>,
) -> Lowered {
    let unit = unit(b, scales)?;
    let sums = Sums::new(b, lhs, rhs)?;
    let product = scale_sums(b, sums.value, unit)?;
    let product = drop_axes(b, product, &sums.added)?;
    let product = b.cast(product, b.ty(scales[1]).element)?;
    let bias = bias.map(|bias| as_vector(b, bias)).transpose()?;
    add_bias(b, product, bias)
}

/// ONNX Runtime's optimiser fuses a bias with leading axes of length 1, and leaves them on it.
fn as_vector(b: &mut Builder, bias: ValueId) -> Lowered {
    match b.ty(bias).shape[..] {
        [ref leading @ .., len] if leading.iter().all(|&axis| axis == Size::ONE) => {
            b.reshape(bias, vec![len])
        }
        _ => Ok(bias),
    }
}

fn matmul_integer(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let sums = Sums::new(b, Factor::of(node, 0, 2)?, Factor::of(node, 1, 3)?)?;
    drop_axes(b, sums.value, &sums.added)
}

fn qlinear_matmul(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let sums = Sums::new(b, Factor::of(node, 0, 2)?, Factor::of(node, 3, 5)?)?;
    let lhs_scale = per_row(b, node.input(1)?)?;
    let unit = unit(b, [lhs_scale, node.input(4)?])?;
    let codes = requantize(b, node, 6, sums.value, unit)?;
    drop_axes(b, codes, &sums.added)
}

fn matmul_to_float(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let factors = [Factor::of(node, 0, 4)?, Factor::of(node, 1, 5)?];
    real_product(b, factors, [node.input(2)?, node.input(3)?], node.optional(6))
}

fn dynamic_matmul(b: &mut Builder, node: &Node<'_>) -> Lowered {
    dynamic_product(b, node.input(0)?, Factor::of(node, 1, 3)?, node.input(2)?, node.optional(4))
}

/// As [`real_product`], for floats `x` that are first rounded to one grid that spans them.
pub(crate) fn dynamic_product(
    b: &mut Builder,
    x: ValueId,
    weights: Factor,
    scale: ValueId,
    bias: Option<ValueId>,
) -> Lowered {
    let grid = Grid::spanning(b, x)?;
    let lhs = Factor { codes: grid.quantize(b, x, ElementType::U8)?, zero: grid.zero };
    real_product(b, [lhs, weights], [grid.scale, scale], bias)
}

fn qgemm(b: &mut Builder, node: &Node<'_>) -> Lowered {
    let mut factor = |index, name, flag| -> Lowered<Factor> {
        let mut factor = Factor::of(node, index, index + 2)?;
        shape_of::<2>(b, factor.codes, name)?;
        if node.flag(flag, false)? {
            factor.codes = b.transpose(factor.codes, &[1, 0])?;
        }
        Ok(factor)
    };
    let (lhs, rhs) = (factor(0, "A", "transA")?, factor(3, "B", "transB")?);
    let lhs = lhs.per_tensor(b)?;
    let mut sums = Sums::new(b, lhs, rhs)?.value;
    require_broadcast(b, node.input(4)?, "b_scale", &[row_len(b, sums)?])?;
    if let Some(addend) = node.optional(6) {
        require_broadcast(b, addend, "C", &b.ty(sums).shape.clone())?;
        sums = b.binary(Binary::Add, sums, addend)?;
    }
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    let lhs_scale = single(b, node.input(1)?)?;
    let lhs_scale = b.binary_scalar(Binary::Mul, lhs_scale, alpha)?;
    let unit = unit(b, [lhs_scale, node.input(4)?])?;

    let is_quantised = node.optional(7).is_some();
    ensure!(is_quantised == node.optional(8).is_some(), "`y_scale` and `y_zero_point` go together");
    if is_quantised { requantize(b, node, 7, sums, unit) } else { scale_sums(b, sums, unit) }
}

/// Sums that count in `unit`, on the grid at the node's input `index`.
fn requantize(
    b: &mut Builder,
    node: &Node<'_>,
    index: usize,
    sums: ValueId,
    unit: ValueId,
) -> Lowered {
    let output = Grid::uniform(b, node, index)?;
    let step = output.float_scale(b)?;
    // One factor, rounded once, is how ONNX Runtime and the reference break near ties.
    let factor = b.binary(Binary::Div, unit, step)?;
    let steps = scale_sums(b, sums, factor)?;
    output.round(b, steps, b.ty(node.input(index + 1)?).element)
}

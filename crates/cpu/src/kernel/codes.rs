//! Steps between `f32` and 8-bit codes on a known grid.

use bayplan_graph::ops::{self, Binary, Dequantize, Formula, Reduce, Reduction, Requantize, Term};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Constant, Graph, Invalid, Op, TensorType, ValueId};
use bayplan_kernels::exact::{Map, Zip};
use bayplan_kernels::quantize::{Grid, combine};
use bayplan_kernels::reduce;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::exact::{mapped, zipped};
use super::{Inputs, Kernel};

pub(super) fn grid(ops::Grid { scale, zero, signed }: ops::Grid) -> Grid {
    Grid { scale: scale as f32, zero: zero as f32, is_signed: signed }
}

pub(super) fn select_dequantize(Dequantize(own): Dequantize) -> Box<dyn Kernel> {
    let grid = grid(own);
    mapped("dequantise", Map::new(move |code| grid.value(code)))
}

pub(super) fn select_requantize(Requantize(own): Requantize) -> Box<dyn Kernel> {
    let grid = grid(own);
    mapped(
        "quantise",
        Map::of_slices(move |isa, values, codes| grid.quantize_here(isa, values, codes)),
    )
}

/// A sum or a mean of what codes stand for, which adds the codes instead.
pub(super) fn select_sum(
    graph: &Graph,
    op: &Op,
    operands: &[ValueId],
) -> Option<(Box<dyn Kernel>, Vec<ValueId>)> {
    let Op::Reduce(op @ Reduce { function: Reduction::Mean | Reduction::Sum, .. }) = op else {
        return None;
    };
    let (&Op::Dequantize(Dequantize(own)), codes) = graph.producer(operands[0])? else {
        return None;
    };
    Some((Box::new(CodeSum(op.clone(), grid(own))), codes.to_vec()))
}

/// The formulas from codes to codes that need no registers: any of one tensor, and a sum or a product
/// of two.
pub(super) fn select_formula(
    graph: &Graph,
    formula: &Formula,
    operands: &[ValueId],
    result: &TensorType,
) -> Option<Box<dyn Kernel>> {
    let Op::Requantize(Requantize(to)) = formula.terms.last()?.op else { return None };
    let is_whole =
        |&it: &ValueId| graph.ty(it).shape == result.shape && graph.ty(it).element.is_integer();
    match (&formula.terms[..], operands) {
        (
            [
                Term { op: Op::Dequantize(a), .. },
                Term { op: Op::Dequantize(b), .. },
                Term { op: Op::Binary(how), values },
                _,
            ],
            [_, _],
        ) if matches!(how, Binary::Add | Binary::Mul)
            && values[0] != values[1]
            && formula.axes.is_empty() =>
        {
            let mut from = [grid(a.0), grid(b.0)];
            from.swap(0, formula.terms[0].values[0]);
            let (to, is_product) = (grid(to), *how == Binary::Mul);
            let zip = Zip::of_slices(move |isa, codes, output| {
                combine(isa, is_product, from, codes, to, output)
            });
            Some(zipped(*how, zip))
        }
        (_, [first, others @ ..]) if is_whole(first) && formula.is_element_wise() => {
            let table = tabulate(graph, formula, graph.ty(*first).element, others, result)?;
            Some(mapped("table", Map::new(move |code: u8| table[usize::from(code)])))
        }
        _ => None,
    }
}

/// The formula's result for each code, if its `other` operands are single numbers.
fn tabulate(
    graph: &Graph,
    formula: &Formula,
    element: ElementType,
    others: &[ValueId],
    result: &TensorType,
) -> Option<[u8; 256]> {
    let number =
        |&it: &ValueId| graph.as_constant(it)?.reshaped(Default::default()).ok()?.aligned().ok();
    let numbers: Vec<_> = others.iter().map(number).collect::<Option<_>>()?;
    let (codes, mut table): ([u8; 256], _) = (std::array::from_fn(|code| code as u8), [0; 256]);
    let views = [TensorView::from_bytes(element, &[256], &codes)]
        .into_iter()
        .chain(numbers.iter().map(Constant::view));
    let views: Vec<_> = views.collect::<Result<_, _>>().ok()?;
    let output = TensorViewMut::from_bytes(result.element, &[256], &mut table).ok()?;
    Op::from(formula.clone()).reference(&views, output, &SizeValues::default()).ok()?;
    Some(table)
}

struct CodeSum(Reduce, Grid);

impl Kernel for CodeSum {
    fn describe(&self) -> String {
        format!("reduce {} of codes", self.0.function)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (Self(op, grid), codes, output) = (self, inputs.views[0], result.into_slice()?);
        let is_mean = op.function == Reduction::Mean;
        if codes.is_empty() {
            output.fill(if is_mean { f32::NAN } else { 0.0 });
        } else {
            reduce::sum_codes(
                inputs.cpu,
                is_mean,
                (codes.shape(), &op.axes),
                (codes.as_bytes(), *grid),
                output,
            );
        }
        Ok(())
    }
}

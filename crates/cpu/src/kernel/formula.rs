//! Formulas, as lists of vector instructions.

use bayplan_graph::ops::{Dequantize, Formula, Reading, Source, Term, Unary};
use bayplan_graph::{Graph, Invalid, Op, ValueId};
use bayplan_kernels::Cpu;
use bayplan_kernels::formula::{self, Data, Instruction, Layout, MAX_READS, Reads};
use bayplan_kernels::quantize::Grid;
use bayplan_tensor::{ElementType, TensorView, TensorViewMut};

use super::codes::grid;
use super::element_wise::{vectorised, vectorised_pair};
use super::{Inputs, Kernel, Shapes};

pub(super) fn select(graph: &Graph, op: &Formula, operands: &[ValueId]) -> Option<Box<dyn Kernel>> {
    // A last term that makes codes is no instruction, and one that reads them counts as a view.
    let (terms, last) = (&op.terms, op.terms.last()?);
    let to_codes = if let Op::Requantize(it) = last.op { Some(grid(it.0)) } else { None };
    let terms = (operands.len()..).zip(&terms[..terms.len() - usize::from(to_codes.is_some())]);
    let (views, mut arithmetic): (Vec<_>, Vec<_>) =
        terms.partition(|(_, it)| Formula::is_view(&it.op) || matches!(it.op, Op::Dequantize(_)));
    let copy = Term {
        op: Unary::Clip { low: f64::NEG_INFINITY, high: f64::INFINITY }.into(),
        ..last.clone()
    };
    if arithmetic.is_empty() {
        arithmetic.push((usize::MAX, &copy));
    }
    let stored = (0..operands.len()).chain(views.iter().map(|&(value, _)| value));
    let is_read = |value: &usize| arithmetic.iter().any(|(_, term)| term.values.contains(value));
    let reads: Vec<usize> = stored.filter(is_read).collect();

    let in_order = || reads.iter().chain(arithmetic.iter().map(|(value, _)| value));
    let instructions = arithmetic.iter().map(|(_, term)| {
        let value = |at: usize| in_order().position(|&value| value == term.values[at]);
        Some(match term.op {
            Op::Unary(function) => Instruction::Unary(vectorised(function)?, value(0)?),
            Op::Binary(function) => {
                Instruction::Binary(vectorised_pair(function)?, [value(0)?, value(1)?])
            }
            _ => Instruction::Select([value(0)?, value(1)?, value(2)?]),
        })
    });
    let instructions = instructions.collect::<Option<_>>().filter(|_| reads.len() <= MAX_READS)?;

    let last_select = op.terms.last().filter(|last| matches!(last.op, Op::Select(_)));
    let overwritable = operands.iter().enumerate().map(|(at, &operand)| {
        let mut in_the_way = views.iter().map(|&(_, view)| view).chain(last_select);
        op.axes.is_empty()
            && to_codes.is_none()
            && graph.ty(operand).element == ElementType::F32
            && !in_the_way.any(|term| term.values.contains(&at))
    });
    let (overwritable, program) =
        (overwritable.collect(), formula::Formula::new(reads.len(), instructions));
    Some(Box::new(Fused { op: op.clone(), program, reads, overwritable, to_codes }))
}

struct Fused {
    op: Formula,
    program: formula::Formula,
    /// The operands and views that arithmetic reads.
    reads: Vec<usize>,
    overwritable: Vec<bool>,
    to_codes: Option<Grid>,
}

impl Kernel for Fused {
    fn describe(&self) -> String {
        let terms = self.op.terms.iter().map(|term| term.op.name());
        let last = (!self.op.axes.is_empty()).then_some("transpose");
        ["formula"].into_iter().chain(terms).chain(last).collect::<Vec<_>>().join(" + ")
    }

    fn can_overwrite(&self, operand: usize) -> bool {
        self.overwritable[operand]
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        self.program.scratch_bytes(cpu, &shapes.result(), self.to_codes.is_some())
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (shape, len) = (inputs.shapes.result(), result.view().len());
        let operands = (inputs.views.len(), &(|at| inputs.shapes.operand(at)) as _);
        let mut reads = Reads::new(&shape);
        for &value in &self.reads {
            if inputs.in_output == Some(value) {
                reads.push(Data::Output, None);
                continue;
            }
            let term = value.checked_sub(inputs.views.len()).map(|at| &self.op.terms[at]);
            if let Some(Term { op: Op::Dequantize(Dequantize(own)), values }) = term {
                let Reading { operand, source: Source { start, strides }, rotation } =
                    self.op.reading(values[0], operands, shape.len(), inputs.shapes.sizes);
                let codes = Data::Codes(inputs.views[operand].as_bytes(), grid(*own));
                reads.push(codes, Some(&Layout { start, strides, rotation }));
                continue;
            }
            let stored = inputs.views.get(value).filter(|_| self.op.axes.is_empty());
            match stored.map(data) {
                Some(Data::Floats(all)) if [1, len].contains(&all.len()) => {
                    reads.push(Data::Floats(all), None)
                }
                _ => {
                    let Reading { operand, source: Source { start, strides }, rotation } =
                        self.op.reading(value, operands, shape.len(), inputs.shapes.sizes);
                    reads.push(
                        data(&inputs.views[operand]),
                        Some(&Layout { start, strides, rotation }),
                    );
                }
            }
        }
        match self.to_codes {
            Some(grid) => {
                self.program.run_to_codes(inputs.cpu, &reads, grid, scratch, result.as_mut_bytes())
            }
            None => self.program.run(inputs.cpu, &reads, scratch, result.into_slice()?),
        }
        Ok(())
    }
}

fn data<'a>(operand: &TensorView<'a>) -> Data<'a> {
    match operand.element_type() {
        ElementType::F32 => Data::Floats(bytemuck::cast_slice(operand.as_bytes())),
        _ => Data::Flags(operand.as_bytes()),
    }
}

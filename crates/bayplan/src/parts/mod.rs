//! Running a function on parts of its inputs, with the same result as on the whole.

mod grid;
mod room;
mod task;
mod workspace;

use std::ops::Range;

use bayplan_arrays::boxes::{Ranges, shape_of};
use bayplan_graph::cutting::{Cut, Ruler};
use bayplan_tensor::shape::{self, Dims};

pub(crate) use self::grid::{Grid, Planner};
pub(crate) use self::room::{Room, arena_bytes, context_without};
pub use self::task::FunctionTask;
pub(crate) use self::workspace::Workspace;
use crate::{Dim, Error, Function, Result};

/// How a run can be cut along one axis, as [`Function::split`] finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// A part of the input begins at a multiple of this.
    pub alignment: usize,
    /// The elements that a part needs before its own, and after them.
    pub halo: [usize; 2],
}

impl Function {
    /// How a run with named input shapes can be cut along `axis` of its largest input.
    ///
    /// # Errors
    ///
    /// Parts would not give the same result as the whole. The message names the node in the way.
    pub fn split(
        &self,
        input_shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
        axis: usize,
    ) -> Result<Split> {
        let whole = Whole::new(self, self.first()?.shapes_for(input_shapes)?)?;
        let cut = &whole.cuts[whole.cut_along(axis)?];
        let ruler = whole.leading_ruler(cut);
        Ok(Split { alignment: ruler.step, halo: cut.halo(ruler) })
    }
}

/// One run that may be too large to do at once, and the axes along which it can be cut.
#[derive(Debug)]
pub(crate) struct Whole {
    pub function: Function,
    pub inputs: Vec<Dims>,
    pub outputs: Vec<Dims>,
    /// The largest input, by whose axes cuts are named.
    pub leader: usize,
    /// Whether it is read from a file whose first axis varies fastest.
    pub is_fortran: bool,
    pub cuts: Vec<Cut>,
    /// The leader's other axes, each with why it cannot be cut.
    refusals: Vec<(usize, String)>,
}

impl Whole {
    /// Refuses a function that no shapes would let run in parts.
    pub fn check_function(function: &Function) -> Result<()> {
        let compiled = function.first()?;
        if !compiled.has_only_tensors() {
            return Err(Error::argument("only a function of tensors of numbers can run in parts"));
        }
        if !compiled.carried.is_empty() {
            return Err(Error::argument("a function that carries state cannot run in parts"));
        }
        Ok(())
    }

    pub fn new(function: &Function, inputs: Vec<Dims>) -> Result<Self> {
        Self::check_function(function)?;
        let compiled = function.first()?;
        let (signature, sizes) = (&compiled.signature, compiled.sizes_for(&inputs)?);
        let outputs = (0..signature.outputs.len()).map(|at| compiled.output_shape(at, &sizes));
        let leader = largest_input(&inputs)?;
        let (mut cuts, mut refusals) = (Vec::<Cut>::new(), Vec::new());
        let outputs = outputs.collect::<Result<_>>()?;
        for axis in 0..inputs[leader].len() {
            if function.inputs()[leader].shape()[axis].fixed().is_some() {
                refusals.push((axis, "the model fixes its length".to_owned()));
                continue;
            }
            // Which inputs share the axis is a guess, but whatever can be proven is right.
            let alike = |at| alike_axis(function, &inputs, (leader, axis), at);
            let alike: Vec<_> = (0..inputs.len()).map(alike).collect();
            let alone: Vec<_> =
                (0..inputs.len()).map(|at| (at == leader).then_some(axis)).collect();
            let cut = |axes| compiled.skeleton.cut(&sizes, axes);
            match cut(&alike).or_else(|cause| cut(&alone).map_err(|_| cause)) {
                Ok(cut) if cuts.iter().any(|earlier| share_an_axis(earlier, &cut)) => {
                    refusals.push((axis, "an output merges it with an earlier axis".to_owned()));
                }
                Ok(cut) => cuts.push(cut),
                Err(cause) => refusals.push((axis, cause.0)),
            }
        }
        let function = function.clone();
        Ok(Self { function, inputs, outputs, leader, is_fortran: false, cuts, refusals })
    }

    /// Gives up the cuts that `is_unwanted` picks.
    pub fn keep_whole(&mut self, cause: &str, is_unwanted: impl Fn(&Cut) -> bool) {
        for cut in Vec::from_iter(self.cuts.extract_if(.., |cut| is_unwanted(cut))) {
            self.refusals.push((self.leading_ruler(&cut).axis, cause.to_owned()));
        }
    }

    pub fn all_steps(&self) -> Ranges {
        self.cuts.iter().map(|cut| 0..cut.steps).collect()
    }

    /// What a run for `steps`, which has a range for each cut, reads of an input.
    pub fn read(&self, input: usize, steps: &[Range<usize>]) -> Ranges {
        self.narrow(&self.inputs[input], steps, |cut| cut.inputs[input], Cut::with_halo)
    }

    /// What that run computes of an output, rightly or not.
    pub fn computed(&self, output: usize, steps: &[Range<usize>]) -> Ranges {
        self.narrow(&self.outputs[output], steps, |cut| Some(cut.outputs[output]), Cut::with_halo)
    }

    /// What is kept of that.
    pub fn kept(&self, output: usize, steps: &[Range<usize>]) -> Ranges {
        self.narrow(&self.outputs[output], steps, |cut| Some(cut.outputs[output]), Cut::share)
    }

    fn narrow(
        &self,
        shape: &[usize],
        steps: &[Range<usize>],
        ruler: impl Fn(&Cut) -> Option<Ruler>,
        range: fn(&Cut, Ruler, &Range<usize>) -> Range<usize>,
    ) -> Ranges {
        let mut ranges = shape::whole(shape);
        for (cut, steps) in self.cuts.iter().zip(steps) {
            if let Some(ruler) = ruler(cut) {
                ranges[ruler.axis] = range(cut, ruler, steps);
            }
        }
        ranges
    }

    fn leading_ruler(&self, cut: &Cut) -> Ruler {
        cut.inputs[self.leader].expect("every cut is of the largest input")
    }

    /// The position among the cuts.
    pub fn cut_along(&self, axis: usize) -> Result<usize> {
        let found = self.cuts.iter().position(|cut| self.leading_ruler(cut).axis == axis);
        found.ok_or_else(|| {
            let cause = self.refusals.iter().find(|(own, _)| *own == axis);
            Error::argument(self.refusal(axis, cause.map_or("it has no such axis", |it| &it.1)))
        })
    }

    fn refusal(&self, axis: usize, cause: &str) -> String {
        let name = self.function.inputs()[self.leader].name();
        format!("input `{name}` cannot be split on axis {axis}: {cause}")
    }

    /// A line for each axis that would be worth cutting.
    fn refusal_lines(&self) -> String {
        let long = self.refusals.iter().filter(|(axis, _)| self.inputs[self.leader][*axis] > 1);
        long.map(|(axis, cause)| format!("\n{}", self.refusal(*axis, cause))).collect()
    }
}

/// The free axis of `input` that is as long as the leader's, and has its name or else its place.
pub(crate) fn alike_axis(
    function: &Function,
    shapes: &[Dims],
    (leader, axis): (usize, usize),
    input: usize,
) -> Option<usize> {
    let (dims, wanted) =
        (function.inputs()[input].shape(), &function.inputs()[leader].shape()[axis]);
    let from_end = (axis + dims.len()).checked_sub(shapes[leader].len());
    let fits =
        |&at: &usize| dims[at].fixed().is_none() && shapes[input][at] == shapes[leader][axis];
    let is_named_alike = |at: usize| *wanted != Dim::Free(None) && dims[at] == *wanted;
    let merit = |&at: &usize| (is_named_alike(at), at == axis, Some(at) == from_end);
    (0..dims.len()).filter(fits).max_by_key(merit).filter(|at| merit(at) != (false, false, false))
}

fn share_an_axis(a: &Cut, b: &Cut) -> bool {
    a.outputs.iter().zip(&b.outputs).any(|(a, b)| a.axis == b.axis)
}

/// The position of the first of those with the most elements.
pub(crate) fn largest_input(shapes: &[Dims]) -> Result<usize> {
    let by_size = (0..shapes.len()).rev().max_by_key(|&at| shapes[at].iter().product::<usize>());
    by_size.ok_or_else(|| Error::argument("the model has no input to cut"))
}

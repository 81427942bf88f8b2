//! Proves that a graph can run on a part of its inputs, and finds the halo that this needs.
//!
//! A part is the whole less some *steps* at each end of one axis. A step is so long that every
//! stride and division rounds as it does for the whole. Each value of such a run is then a part of
//! the whole value, but for some *spoiled* elements beside each end that was cut.

mod axes;
mod flow;
mod notes;

use std::ops::Range;

use self::flow::Flow;
pub(crate) use self::notes::Note;
pub use self::notes::Resampling;
use crate::ops::SizeList;
use crate::size::{Shrinkage, SizeValues, Source};
use crate::{Definition, Graph, Invalid, Node, Op, invalid};

/// An imported graph without its weights and bodies.
#[derive(Debug)]
pub struct Skeleton(Graph);

/// An axis of the inputs along which a run can be cut.
#[derive(Clone, Debug)]
pub struct Cut {
    /// `None` for an input that every part needs whole.
    pub inputs: Vec<Option<Ruler>>,
    pub outputs: Vec<Ruler>,
    /// How many steps the outputs have. The last takes whatever is left of each.
    pub steps: usize,
    /// The steps that a part needs before its own.
    before: usize,
    /// What a part can leave out at the end, plus the step at which it ends.
    end: usize,
}

/// Where the steps are in a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Ruler {
    pub axis: usize,
    pub step: usize,
    pub len: usize,
}

impl Skeleton {
    /// No pass may have run on `graph`.
    pub fn of(graph: &Graph) -> Self {
        let strip = |node: &Node| {
            let definition = match &node.definition {
                Definition::Constant(_) => Definition::Op(SizeList::default().into(), Vec::new()),
                Definition::Op(Op::Control(_), operands) => {
                    Definition::Op(Op::Control(Default::default()), operands.clone())
                }
                other => other.clone(),
            };
            Node { definition, ty: node.ty.clone(), origin: node.origin.clone(), ..*node }
        };
        Self(Graph {
            nodes: graph.nodes.iter().map(strip).collect(),
            inputs: graph.inputs.clone(),
            outputs: graph.outputs.clone(),
            sizes: graph.sizes.clone(),
            requirements: graph.requirements.clone(),
            notes: graph.notes.clone(),
        })
    }

    /// Cuts the inputs together, each along its one of `axes` if it has one. `values` are the sizes
    /// of the whole run, for a graph that was made from this one.
    pub fn cut(&self, values: &SizeValues, axes: &[Option<usize>]) -> Result<Cut, Invalid> {
        let graph = &self.0;
        let of_nodes = graph.nodes().flat_map(|(value, node)| {
            let attributes = graph.producer(value).map(|(op, _)| op.free_sizes());
            node.ty.shape.iter().copied().chain(attributes.unwrap_or_default())
        });
        let roots = of_nodes.chain(graph.requirements.iter().flat_map(|it| [it.left, it.right]));
        let mut shrinkage = Shrinkage::of(
            &graph.sizes,
            values,
            roots,
            |source| matches!(source, Source::Axis { input, axis } if axes[input] == Some(axis)),
        );
        let parts = Flow::through(graph, &mut shrinkage).outputs()?;
        if let Some(needed) = graph.requirements.iter().find(|needed| !shrinkage.keep(needed)) {
            return Err(invalid!("{} needs the axis to have its whole length", needed.origin));
        }

        let ruler = |value, axis| {
            let size = graph.ty(value).shape[axis];
            let (step, len) = (shrinkage.loss(size).unwrap_or(0), shrinkage.whole(size));
            Ruler { axis, step: step as usize, len: len as usize }
        };
        let inputs = graph.inputs.iter().zip(axes);
        let inputs = inputs.map(|((_, it), axis)| axis.map(|axis| ruler(*it, axis)));
        let outputs = graph.outputs.iter().zip(&parts).map(|((_, it), part)| ruler(*it, part.axis));
        let (outputs, most) = (outputs.collect::<Vec<_>>(), shrinkage.most_steps as usize);
        let steps = outputs.iter().map(|it| it.len.div_ceil(it.step)).min().unwrap_or(1).max(1);
        // Starting from these, even a part of one step leaves out no more than `most`.
        let (mut before, mut end) = ((steps - 1).saturating_sub(most), (most + 1).min(steps));
        for (ruler, part) in outputs.iter().zip(parts) {
            let [low, high] = part.spoiled.map(|count| count as usize);
            before = before.max(low.div_ceil(ruler.step));
            end = end.min(ruler.len.saturating_sub(high) / ruler.step);
        }
        Ok(Cut { inputs: inputs.collect(), outputs, steps, before, end })
    }
}

impl Cut {
    /// The elements along `ruler` of a run that gives these steps.
    pub fn with_halo(&self, ruler: Ruler, steps: &Range<usize>) -> Range<usize> {
        let (first, left_out) =
            (steps.start.saturating_sub(self.before), self.end.saturating_sub(steps.end));
        first * ruler.step..ruler.len - left_out * ruler.step
    }

    /// The elements of an output that belong to these steps.
    pub fn share(&self, ruler: Ruler, steps: &Range<usize>) -> Range<usize> {
        let edge = |step| if step == self.steps { ruler.len } else { step * ruler.step };
        edge(steps.start)..edge(steps.end)
    }

    /// The most elements of an input that a part needs before and after its own steps.
    pub fn halo(&self, ruler: Ruler) -> [usize; 2] {
        [self.before * ruler.step, ruler.len.saturating_sub(self.end * ruler.step)]
    }
}

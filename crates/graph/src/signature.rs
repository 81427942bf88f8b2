//! What a compiled graph takes and gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::size::{Expr, Requirement, SizeValues, Sizes};
use crate::{Graph, Invalid, TensorType, ValueId, invalid};

/// An input or an output.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: Arc<str>,
    pub ty: TensorType,
}

/// The part of a graph that every back end shares, and that is needed to check a caller's inputs.
#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub sizes: Sizes,
    requirements: Vec<Requirement>,
}

impl Signature {
    pub fn of(graph: &Graph) -> Self {
        let port = |(name, value): &(String, ValueId)| Port {
            name: name.as_str().into(),
            ty: graph.ty(*value).clone(),
        };
        Self {
            inputs: graph.inputs.iter().map(port).collect(),
            outputs: graph.outputs.iter().map(port).collect(),
            sizes: graph.sizes.clone(),
            requirements: graph.requirements.clone(),
        }
    }

    /// Works out every size from the inputs' shapes, which must have the ranks of their types.
    pub fn evaluate<'a>(
        &self,
        shape_of: impl Fn(usize) -> &'a [usize],
        values: &mut SizeValues,
    ) -> Result<(), Invalid> {
        let all_defined =
            values.evaluate(&self.sizes, |symbol| shape_of(symbol.input)[symbol.axis]);
        let describe = |inputs: BTreeSet<usize>| {
            let shapes = inputs.into_iter().map(|input| {
                format!("`{}` has shape {:?}", self.inputs[input].name, shape_of(input))
            });
            shapes.collect::<Vec<_>>().join(", ")
        };
        for needed in &self.requirements {
            needed.check(values.get(needed.left), values.get(needed.right)).map_err(|cause| {
                let shapes = describe(self.inputs_behind(needed));
                invalid!(
                    "the input shapes do not fit the model: {shapes}\nat {}: {cause}",
                    needed.origin
                )
            })?;
        }
        if all_defined {
            return Ok(());
        }
        let shapes = describe((0..self.inputs.len()).collect());
        Err(invalid!("the model's arithmetic on shapes overflows or divides by zero: {shapes}"))
    }

    fn inputs_behind(&self, needed: &Requirement) -> BTreeSet<usize> {
        let parts = self.sizes.parts_of([needed.left, needed.right]).into_iter();
        let inputs = parts.filter_map(|part| match self.sizes.expr(part) {
            Expr::Symbol(index) => Some(self.sizes.symbols()[*index].input),
            _ => None,
        });
        inputs.collect()
    }
}

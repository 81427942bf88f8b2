//! Builds the bodies of branches and loops, and brings in what they use from outside.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ops::{Body, SizeList};
use crate::size::{Sizes, Source, Symbol};
use crate::{Builder, Definition, Graph, Invalid, Op, Size, TensorType, ValueId};

/// The graph around a body, and what the body has taken from it so far.
#[derive(Debug, Default)]
pub(crate) struct Enclosure {
    outer: Builder,
    /// The values that became inputs, in order.
    operands: Vec<ValueId>,
    outer_sizes: Vec<Size>,
    inner_values: HashMap<ValueId, ValueId>,
    inner_sizes: HashMap<Size, Size>,
}

/// A finished body, and the values outside that are its last inputs.
pub(crate) struct Closure {
    pub body: Body,
    pub operands: Vec<ValueId>,
}

impl Builder {
    /// How many graphs are around the one being built.
    pub fn depth(&self) -> usize {
        self.enclosure.as_ref().map_or(0, |enclosure| enclosure.outer.depth() + 1)
    }

    /// The value in this body that stands for one of the graph `levels` further out.
    ///
    /// Constants and sizes stay what they are. Anything else becomes an input.
    pub fn capture(&mut self, value: ValueId, levels: usize) -> ValueId {
        let Some(enclosure) = self.enclosure.as_mut().filter(|_| levels > 0) else { return value };
        let value = enclosure.outer.capture(value, levels - 1);
        if let Some(&known) = enclosure.inner_values.get(&value) {
            return known;
        }
        let node = enclosure.outer.node(value).clone();
        let inner = match node.definition {
            Definition::Constant(constant) => self.constant(constant),
            Definition::Op(Op::SizeList(list), _) => {
                let values = list.values.iter().map(|&size| self.capture_size(size)).collect();
                self.push(Definition::Op(SizeList { values, ..list }.into(), Vec::new()), node.ty)
            }
            _ => {
                enclosure.operands.push(value);
                let shape = node.ty.shape.iter().map(|&size| self.capture_size(size)).collect();
                self.body_input(node.ty.with_shape(shape))
            }
        };
        self.enclosure().inner_values.insert(value, inner);
        inner
    }

    /// The size in this body that stands for one of the graph just outside.
    pub fn capture_size(&mut self, size: Size) -> Size {
        let Size::Free(_) = size else { return size };
        let enclosure = self.enclosure.as_mut().expect("this is a body");
        *enclosure.inner_sizes.entry(size).or_insert_with(|| {
            let outer = &enclosure.outer.graph.sizes;
            let name = outer.as_symbol(size).and_then(|symbol| symbol.name.clone());
            let source = Source::Outer(enclosure.outer_sizes.len());
            enclosure.outer_sizes.push(size);
            self.graph.sizes.new_symbol(Symbol { source, name }, outer.bounds(size))
        })
    }

    pub(crate) fn body_input(&mut self, ty: TensorType) -> ValueId {
        self.push_input(&format!("in{}", self.inputs().len()), ty)
    }

    /// Has `build` add the nodes of a body, and return its outputs.
    pub(crate) fn body(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<Vec<ValueId>, Invalid>,
    ) -> Result<Closure, Invalid> {
        let mut inner = Self::default();
        inner.set_origin(self.origin.clone());
        inner.enclosure =
            Some(Box::new(Enclosure { outer: std::mem::take(self), ..Enclosure::default() }));
        let outputs = build(&mut inner);
        let Enclosure { outer, operands, outer_sizes, .. } = std::mem::take(inner.enclosure());
        *self = outer;

        let named = outputs?.into_iter().zip(0..).map(|(value, at)| (format!("out{at}"), value));
        let graph = Arc::new(inner.finish(named.collect()));
        Ok(Closure { body: Body { graph, outer_sizes }, operands })
    }

    fn enclosure(&mut self) -> &mut Enclosure {
        self.enclosure.as_mut().expect("this is a body")
    }
}

impl Body {
    /// The size outside that one inside always equals, if it depends on nothing else.
    pub(crate) fn size_outside(&self, size: Size, outer: &mut Sizes) -> Option<Size> {
        self.graph.sizes.substitute(size, outer, |source| match source {
            Source::Outer(index) => Some(self.outer_sizes[index]),
            _ => None,
        })
    }
}

impl Graph {
    pub(crate) fn output_types(&self) -> impl ExactSizeIterator<Item = &TensorType> + Clone {
        self.outputs.iter().map(|(_, value)| self.ty(*value))
    }
}

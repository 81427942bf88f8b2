//! One ONNX node's inputs and attributes, as lowering functions read them.

use std::borrow::Cow;
use std::hash::Hash;

use bayplan_graph::{Builder, Invalid, Size, ValueId, ensure, invalid};
use bayplan_tensor::Tensor;

use crate::item::Item;
use crate::literal::Literal;
use crate::proto::{AttributeProto, AttributeType, GraphProto, NodeProto};
use crate::scope::Scope;
use crate::tensors::strings_of;

pub(crate) struct Node<'a> {
    pub proto: &'a NodeProto,
    pub opset: i64,
    pub inputs: Vec<Option<ValueId>>,
    pub scope: &'a Scope<'a>,
}

impl Node<'_> {
    pub fn optional(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<ValueId, Invalid> {
        self.optional(index).ok_or_else(|| invalid!("input {index} is missing"))
    }

    /// Every input of an operator that takes one or more.
    pub fn all_inputs(&self) -> Result<Vec<ValueId>, Invalid> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// Whether the node names output `index`.
    pub fn has_output(&self, index: usize) -> bool {
        self.proto.output.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>, Invalid> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool, Invalid> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// A flag that ONNX Runtime's kernel compares with 1. Any other value, such as the -1 that it
    /// saves for `smooth_softmax`, is off.
    pub fn is_one(&self, name: &str) -> Result<bool, Invalid> {
        Ok(self.int(name)? == Some(1))
    }

    pub fn float(&self, name: &str) -> Result<Option<f64>, Invalid> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|attribute| attribute.f.into()))
    }

    pub fn ints(&self, name: &str) -> Result<Option<&[i64]>, Invalid> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn floats(&self, name: &str) -> Result<Option<&[f32]>, Invalid> {
        Ok(self.attribute(name, AttributeType::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn text(&self, name: &str) -> Result<Option<Cow<'_, str>>, Invalid> {
        let found = self.attribute(name, AttributeType::String)?;
        Ok(found.map(|attribute| String::from_utf8_lossy(&attribute.s)))
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<Cow<'_, str>>>, Invalid> {
        let found = self.attribute(name, AttributeType::Strings)?;
        Ok(found.map(|found| found.strings.iter().map(|s| String::from_utf8_lossy(s)).collect()))
    }

    /// A list of integers, none of which may be negative.
    pub fn counts(&self, name: &str) -> Result<Option<Vec<usize>>, Invalid> {
        let Some(values) = self.ints(name)? else { return Ok(None) };
        let counts: Result<_, _> = values.iter().map(|&value| usize::try_from(value)).collect();
        counts.map(Some).map_err(|_| invalid!("`{name}` is {values:?}, but cannot be negative"))
    }

    /// An attribute as a tensor, whether it is one, a list or a single element.
    pub fn literal(&self, name: &str) -> Result<Option<Literal>, Invalid> {
        let Some(found) = self.proto.attribute.iter().find(|it| it.name == name) else {
            return Ok(None);
        };
        let (tensors, numbers) =
            (self.scope.importer.tensors, |it: Tensor| Literal::Numbers(it.into()));
        Ok(Some(match found.r#type() {
            AttributeType::Float => numbers(Tensor::new(&[], &[found.f])?),
            AttributeType::Int => numbers(Tensor::new(&[], &[found.i])?),
            AttributeType::String => {
                Literal::Strings(strings_of(&[], std::slice::from_ref(&found.s))?)
            }
            AttributeType::Floats => numbers(Tensor::new(&[found.floats.len()], &found.floats)?),
            AttributeType::Ints => numbers(Tensor::new(&[found.ints.len()], &found.ints)?),
            AttributeType::Strings => {
                Literal::Strings(strings_of(&[found.strings.len()], &found.strings)?)
            }
            AttributeType::Tensor => tensors.literal(required(found.t.as_ref(), name)?)?,
            AttributeType::SparseTensor => {
                tensors.dense(required(found.sparse_tensor.as_ref(), name)?)?
            }
            AttributeType::Graph | AttributeType::Undefined => {
                return Err(invalid!("`{name}` must hold elements"));
            }
        }))
    }

    /// The value of a size that the graph's form depends on. See [`guesses`](crate::guesses).
    ///
    /// `part` tells the node's guesses apart, and `candidates` has the likeliest first.
    pub fn guess(&self, b: &mut Builder, part: impl Hash, size: Size, candidates: &[i64]) -> i64 {
        if let Size::Fixed(value) = size {
            return value;
        }
        let (importer, site) = (self.scope.importer, self.scope.site(self.proto, part));
        let value =
            importer.guesser.borrow_mut().guess(b, importer.evidence, (site, size), candidates);
        b.assume(site, size, value);
        value
    }

    /// `x` with fixed lengths, which are those of the run at hand.
    pub fn with_fixed_shape(
        &self,
        b: &mut Builder,
        x: ValueId,
        name: &str,
    ) -> Result<ValueId, Invalid> {
        let mut shape = b.ty(x).shape.clone();
        for (axis, len) in shape.iter_mut().enumerate().filter(|(_, len)| len.fixed().is_none()) {
            if self.scope.importer.evidence.shapes.is_none() {
                return Err(self.scope.importer.await_run(&format!("the shape of `{name}`")));
            }
            *len = Size::Fixed(self.guess(b, (name, axis), *len, &[1, 2, 3, 4, 0, 5, 6, 8]));
        }
        b.reshape(x, shape)
    }

    pub fn graph(&self, name: &str) -> Result<Option<&GraphProto>, Invalid> {
        Ok(self.attribute(name, AttributeType::Graph)?.and_then(|found| found.g.as_deref()))
    }

    /// Lowers the graph attribute `name` into what `b` is building, and returns its outputs.
    pub fn lower_graph(
        &self,
        b: &mut Builder,
        name: &str,
        inputs: &[ValueId],
    ) -> Result<Vec<ValueId>, Invalid> {
        let inputs: Vec<_> = inputs.iter().copied().map(Item::Tensor).collect();
        let outputs = self.lower_graph_of_items(b, (name, 0), &inputs)?;
        let tensors: Result<_, _> = outputs.iter().map(Item::tensor).collect();
        tensors.map_err(|cause| invalid!("an output of `{name}`: {cause}"))
    }

    /// `turn` tells several copies of one graph apart.
    pub fn lower_graph_of_items(
        &self,
        b: &mut Builder,
        (name, turn): (&str, usize),
        inputs: &[Item],
    ) -> Result<Vec<Item>, Invalid> {
        let (graph, site) =
            (required(self.graph(name)?, name)?, self.scope.site(self.proto, (name, turn)));
        let outputs = self.scope.lower_subgraph(b, (graph, site), inputs);
        outputs.map_err(|cause| invalid!("`{name}`: {cause}"))
    }

    /// What a string attribute stands for. The first option is the default.
    pub fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T, Invalid> {
        let given =
            self.attribute(name, AttributeType::String)?.filter(|found| !found.s.is_empty());
        let Some(given) = given else { return Ok(options[0].1) };
        let found = options.iter().find(|(word, _)| word.as_bytes() == given.s);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<_> = options.iter().map(|(word, _)| *word).collect();
            let given = String::from_utf8_lossy(&given.s);
            invalid!("`{name}` is `{given}`, but must be one of {}", words.join(", "))
        })
    }

    /// Sizes that are input `index`, or that older opsets give as the attribute `name`.
    pub fn sizes(
        &self,
        b: &mut Builder,
        index: usize,
        name: &str,
    ) -> Result<Option<Vec<Size>>, Invalid> {
        let Some(value) = self.optional(index) else {
            return Ok(self
                .ints(name)?
                .map(|ints| ints.iter().copied().map(Size::Fixed).collect()));
        };
        let value = self.with_fixed_shape(b, value, name)?;
        b.read_sizes(value).map(Some).map_err(|cause| invalid!("`{name}`: {cause}"))
    }

    /// The `axis` attribute, counted from the front.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize, Invalid> {
        resolve_axis(self.int("axis")?.unwrap_or(default), rank)
    }

    fn attribute(&self, name: &str, ty: AttributeType) -> Result<Option<&AttributeProto>, Invalid> {
        let found = self.proto.attribute.iter().find(|attribute| attribute.name == name);
        ensure!(
            found.is_none_or(|found| found.r#type == ty as i32),
            "`{name}` must be of type {ty:?}"
        );
        Ok(found)
    }
}

pub(crate) fn required<T>(value: Option<T>, name: &str) -> Result<T, Invalid> {
    value.ok_or_else(|| invalid!("`{name}` is missing"))
}

/// The one number in a list.
pub(crate) fn only<T: Copy>(values: Option<Vec<T>>, name: &str) -> Result<T, Invalid> {
    match required(values, name)?[..] {
        [value] => Ok(value),
        _ => Err(invalid!("`{name}` must be one number")),
    }
}

pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize, Invalid> {
    let end = rank as i64;
    ensure!((-end..end).contains(&axis), "axis {axis} is out of range for {rank} axes");
    Ok(axis.rem_euclid(end) as usize)
}

/// Counts each axis from the front, keeping their order.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>, Invalid> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&axis), "axis {axis} is given twice");
        resolved.push(axis);
    }
    Ok(resolved)
}

//! Adds nodes to a graph, typing and folding each as it comes.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use bayplan_tensor::ElementType;
use bayplan_tensor::scalar::{self, Scalar};
use bayplan_tensor::shape::permute;

use crate::bodies::Enclosure;
use crate::constant::Recipe;
use crate::ops::{ArgPool, Binary, Cast, Reshape, SizeList, Slice, Transpose, Typing, Unary};
use crate::size::{Bounds, Relation, Requirement, Sizes, Source, Symbol};
use crate::{
    Constant, Definition, Graph, Invalid, Node, Op, Origin, Size, TensorType, ValueId, ensure,
    shape_folding,
};

/// Constants up to this many elements fold at once, since types can depend on them. Larger ones
/// wait for the folding pass, so that a weight is not transposed only to be packed again.
const EAGER_FOLD_ELEMENTS: usize = 4096;

/// The reference is slow, so a product or pool of more terms is left to the target's kernels.
const MAX_FOLDED_TERMS: usize = 1 << 22;

/// An axis of a graph input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputAxis {
    Fixed(usize),
    /// Any length. The name is for display only: equal names do not make equal lengths.
    Free(Option<String>),
}

/// A graph under construction, which can be read through `Deref`.
#[derive(Debug, Default)]
pub struct Builder {
    pub(crate) graph: Graph,
    pub(crate) origin: Origin,
    required: HashSet<(Size, Relation, Size)>,
    /// The values that sizes are guessed to have, and the last stage that confirms one.
    pub(crate) assumed: HashMap<Size, i64>,
    pub(crate) guessed_stage: usize,
    /// For each value that was read as sizes, the list of those.
    pub(crate) size_lists: HashMap<ValueId, ValueId>,
    /// What is around the graph, if it is a body.
    pub(crate) enclosure: Option<Box<Enclosure>>,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

/// Goes on building a finished graph.
impl From<Graph> for Builder {
    fn from(graph: Graph) -> Self {
        Self { graph, ..Self::default() }
    }
}

impl Builder {
    /// Sets the origin of the nodes that follow.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn sizes(&mut self) -> &mut Sizes {
        &mut self.graph.sizes
    }

    pub fn input(
        &mut self,
        name: &str,
        element: ElementType,
        axes: &[InputAxis],
    ) -> Result<ValueId, Invalid> {
        let shape = axes.iter().enumerate().map(|(axis, length)| match length {
            InputAxis::Fixed(len) => Size::from(*len),
            InputAxis::Free(name) => self.free_axis(axis, name.clone()),
        });
        let ty = TensorType { element, shape: shape.collect() };
        ty.check_limits()?;
        Ok(self.push_input(name, ty))
    }

    /// A symbol for an axis of the input that is added next.
    pub(crate) fn free_axis(&mut self, axis: usize, name: Option<String>) -> Size {
        let source = Source::Axis { input: self.graph.inputs.len(), axis };
        self.sizes().new_symbol(Symbol { source, name }, Bounds::LENGTH)
    }

    pub(crate) fn push_input(&mut self, name: &str, ty: TensorType) -> ValueId {
        let value = self.push(Definition::Input(self.graph.inputs.len()), ty);
        self.graph.inputs.push((name.to_owned(), value));
        value
    }

    pub fn constant(&mut self, constant: impl Into<Constant>) -> ValueId {
        let constant = constant.into();
        let ty = constant.ty();
        self.push(Definition::Constant(constant), ty)
    }

    /// Adds a node, or the constant or sizes that it folds to.
    pub fn add(&mut self, op: impl Into<Op>, operands: &[ValueId]) -> Result<ValueId, Invalid> {
        let op = op.into();
        let Graph { nodes, sizes, .. } = &mut self.graph;
        let types: Vec<_> = operands.iter().map(|operand| &nodes[operand.0].ty).collect();
        let mut typing = Typing::new(sizes, &self.origin);
        let ty = op.infer(&types, &mut typing)?;
        let requirements = typing.into_requirements();
        self.record(requirements);

        let is_small = ty.fixed_len().is_some_and(|len| len <= EAGER_FOLD_ELEMENTS);
        if (is_small || matches!(op, Op::Reshape(_)))
            && let Some(constant) = self.evaluate(&op, operands, &ty)?
        {
            return Ok(self.constant(constant));
        }
        if let Some(sizes) = shape_folding::fold(self, &op, operands, &ty) {
            return self.add(sizes, &[]);
        }
        Ok(self.push(Definition::Op(op, operands.to_vec()), ty))
    }

    /// Fails now if `left` and `right` cannot be so related, or else each run in which they are
    /// not.
    pub fn require(
        &mut self,
        subject: &'static str,
        left: Size,
        relation: Relation,
        right: Size,
    ) -> Result<(), Invalid> {
        let mut typing = Typing::new(&mut self.graph.sizes, &self.origin);
        typing.require(subject, left, relation, right)?;
        let requirements = typing.into_requirements();
        self.record(requirements);
        Ok(())
    }

    /// The same for a size that is 1 for true, with the message for when it is not.
    pub fn require_true(&mut self, truth: Size, message: &'static str) -> Result<(), Invalid> {
        self.require(message, truth, Relation::Holds, Size::ONE)
    }

    /// Keeps the requirements that no earlier node has made.
    fn record(&mut self, mut requirements: Vec<Requirement>) {
        requirements.retain(|new| self.required.insert((new.left, new.relation, new.right)));
        requirements.iter_mut().for_each(|new| new.earliest_stage = self.guessed_stage);
        self.graph.requirements.extend(requirements);
    }

    pub fn finish(mut self, outputs: Vec<(String, ValueId)>) -> Graph {
        self.graph.outputs = outputs;
        self.graph
    }

    pub(crate) fn push(&mut self, definition: Definition, ty: TensorType) -> ValueId {
        self.graph.nodes.push(Node { definition, ty, origin: self.origin.clone(), is_half: false });
        ValueId(self.graph.nodes.len() - 1)
    }

    /// The node's result, if nothing about it is left to run time and it is quick to compute. A
    /// large one may be only a recipe.
    pub(crate) fn evaluate(
        &self,
        op: &Op,
        operands: &[ValueId],
        ty: &TensorType,
    ) -> Result<Option<Constant>, Invalid> {
        let constants: Option<Vec<_>> = operands.iter().map(|&v| self.as_constant(v)).collect();
        let (Some(constants), Some(shape)) = (constants, ty.fixed_shape()) else { return Ok(None) };
        if let Op::Reshape(_) = op {
            return constants[0].reshaped(shape).map(Some);
        }
        let terms_each: usize = match op {
            Op::MatMul(_) | Op::IntegerMatMul(_) | Op::ScaledMatMul(_) => {
                constants[0].shape().last().copied().unwrap_or(0)
            }
            Op::Conv(_) | Op::IntegerConv(_) => constants[1].shape()[1..].iter().product(),
            Op::Pool(pool) | Op::ArgPool(ArgPool(pool)) => pool.kernel.iter().product(),
            Op::Resample(_) => constants[1].shape()[0],
            Op::Attention(_)
            | Op::Eliminate(_)
            | Op::Forest(_)
            | Op::Recurrence(_)
            | Op::RoiAlign(_)
            | Op::Suppress(_) => MAX_FOLDED_TERMS,
            _ => 0,
        };
        let terms = terms_each.saturating_mul(shape.iter().product());
        if terms > MAX_FOLDED_TERMS || !op.is_foldable() {
            return Ok(None);
        }
        let constants: Vec<_> = constants.into_iter().cloned().collect();
        let is_large = shape.iter().product::<usize>() > EAGER_FOLD_ELEMENTS;
        let deferred = is_large.then(|| Recipe::defer(op, constants.clone(), ty.element, &shape));
        match deferred.flatten() {
            None => Ok(Some(Recipe::compute_now(op, &constants, ty.element, &shape)?.into())),
            deferred => Ok(deferred),
        }
    }
}

/// Shorthands for the commonest nodes. Each adds nothing where it would change nothing.
impl Builder {
    /// A constant with no axes.
    pub fn scalar(
        &mut self,
        element: ElementType,
        value: impl Into<Scalar>,
    ) -> Result<ValueId, Invalid> {
        Ok(self.constant(scalar::collect(element, &[], [value.into()])?))
    }

    /// An `i64` tensor of these sizes, with one axis.
    pub fn size_vector(&mut self, values: &[Size]) -> Result<ValueId, Invalid> {
        let (shape, values) = (vec![values.len()], values.to_vec());
        self.add(SizeList { shape, values, ..SizeList::default() }, &[])
    }

    /// An `i64` tensor of this size, with no axes.
    pub fn size_scalar(&mut self, value: Size) -> Result<ValueId, Invalid> {
        self.add(SizeList { values: vec![value], ..SizeList::default() }, &[])
    }

    pub fn unary(&mut self, function: Unary, x: ValueId) -> Result<ValueId, Invalid> {
        self.add(function, &[x])
    }

    pub fn binary(&mut self, function: Binary, a: ValueId, b: ValueId) -> Result<ValueId, Invalid> {
        self.add(function, &[a, b])
    }

    /// Applies `function` to `a` and a number of the same element type.
    pub fn binary_scalar(
        &mut self,
        function: Binary,
        a: ValueId,
        b: impl Into<Scalar>,
    ) -> Result<ValueId, Invalid> {
        let b = self.scalar(self.ty(a).element, b)?;
        self.binary(function, a, b)
    }

    pub fn cast(&mut self, x: ValueId, to: ElementType) -> Result<ValueId, Invalid> {
        if self.ty(x).element == to { Ok(x) } else { self.add(Cast { to }, &[x]) }
    }

    /// Reshapes `x`, or what `x` is itself a reshape of.
    pub fn reshape(&mut self, x: ValueId, shape: Vec<Size>) -> Result<ValueId, Invalid> {
        let source = match self.producer(x) {
            Some((Op::Reshape(_), &[source])) if self.ty(x).shape != shape => source,
            _ => x,
        };
        if self.ty(source).shape == shape {
            Ok(source)
        } else {
            self.add(Reshape { shape }, &[source])
        }
    }

    /// Takes `len` elements along `axis`, from `start` on. They must lie inside `x`.
    pub fn narrow(
        &mut self,
        x: ValueId,
        axis: usize,
        start: Size,
        len: Size,
    ) -> Result<ValueId, Invalid> {
        let mut slice = Slice::whole(&self.ty(x).shape);
        ensure!(axis < slice.shape.len(), "{} has no axis {axis}", self.ty(x));
        let (whole, end) = (slice.shape[axis], self.sizes().add(start, len));
        self.require("the start of a part", start, Relation::AtLeast, Size::ZERO)?;
        self.require("the length of an axis that is cut", whole, Relation::AtLeast, end)?;
        (slice.starts[axis], slice.shape[axis]) = (start, len);
        if (start, len) == (Size::ZERO, whole) { Ok(x) } else { self.add(slice, &[x]) }
    }

    /// Transposes `x`, or what `x` is itself a transpose of.
    pub fn transpose(&mut self, x: ValueId, axes: &[usize]) -> Result<ValueId, Invalid> {
        let rank = self.ty(x).rank();
        ensure!(Transpose::is_permutation(axes, rank), "{axes:?} is no order of {rank} axes");
        let (source, axes) = match self.producer(x) {
            Some((Op::Transpose(first), &[source])) => {
                (source, permute(&first.axes, axes).to_vec())
            }
            _ => (x, axes.to_vec()),
        };
        if axes.is_sorted() { Ok(source) } else { self.add(Transpose { axes }, &[source]) }
    }
}

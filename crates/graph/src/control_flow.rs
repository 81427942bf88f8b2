//! Adds branches and loops, and works out what is known of their results' shapes.

use bayplan_tensor::ElementType;

use crate::ops::{Body, Control, ResultOf};
use crate::size::Bounds;
use crate::{Builder, Graph, Invalid, Size, TensorType, ValueId, ensure, invalid};

/// How often a loop's body is built on guessed lengths, before none is taken to be known.
const MAX_GUESSES: usize = 3;

/// A shape with `None` for each length that only the run can tell.
type PartialShape = Vec<Option<Size>>;

type BuildBody<'a> = &'a mut dyn FnMut(&mut Builder, Iteration) -> Result<Vec<ValueId>, Invalid>;

/// What the body of a loop is given.
#[derive(Debug)]
pub struct Iteration {
    /// An `i64` that counts from 0.
    pub index: ValueId,
    /// A `bool` that is true, and that a body returns if it never ends the loop early.
    pub go_on: ValueId,
    pub carried: Vec<ValueId>,
}

impl Builder {
    /// The values that `build` gives for the truth of `condition`.
    ///
    /// If that is known, they are built right here. If not, `build` is called for two bodies, and
    /// must [`capture`](Self::capture) what it reads. [`depth`](Self::depth) tells which it is.
    pub fn branch(
        &mut self,
        condition: ValueId,
        mut build: impl FnMut(&mut Self, bool) -> Result<Vec<ValueId>, Invalid>,
    ) -> Result<Vec<ValueId>, Invalid> {
        let condition = self.single(condition, ElementType::Bool, "the condition")?;
        if let Some([Size::Fixed(truth)]) = self.as_sizes(condition).as_deref() {
            return build(self, *truth != 0);
        }
        let (yes, no) = (self.body(|b| build(b, true))?, self.body(|b| build(b, false))?);
        let (ours, theirs) = (yes.body.graph.output_types(), no.body.graph.output_types());
        ensure!(ours.len() == theirs.len(), "the branches give different numbers of values");
        let shapes = ours.zip(theirs).map(|(a, b)| {
            ensure!(
                (a.element, a.rank()) == (b.element, b.rank()),
                "the branches give {a} and {b}, but must agree in element type and rank"
            );
            let pairs = self.outside(&yes.body, a).into_iter().zip(self.outside(&no.body, b));
            Ok(pairs.map(|(a, b)| a.filter(|_| a == b)).collect())
        });
        let shapes = shapes.collect::<Result<_, Invalid>>()?;
        let operands = [vec![condition], yes.operands, no.operands].concat();
        self.add_control(Control { carried: 0, bodies: vec![yes.body, no.body] }, &operands, shapes)
    }

    /// A loop of at most `count` iterations, which begins if `condition` holds.
    ///
    /// `build` returns whether to go on, the next values of `carried`, and values to stack. It may
    /// be called several times, and must [`capture`](Self::capture) what it reads from outside. The
    /// results are the last values of `carried`, and the stacks.
    pub fn repeat(
        &mut self,
        count: ValueId,
        condition: ValueId,
        carried: &[ValueId],
        mut build: impl FnMut(&mut Self, Iteration) -> Result<Vec<ValueId>, Invalid>,
    ) -> Result<Vec<ValueId>, Invalid> {
        self.repeat_with([count, condition], carried, &mut build, true)
    }

    /// If it `may_capture`, values that the body hands on as it got them are not carried.
    fn repeat_with(
        &mut self,
        [count, condition]: [ValueId; 2],
        carried: &[ValueId],
        build: BuildBody<'_>,
        may_capture: bool,
    ) -> Result<Vec<ValueId>, Invalid> {
        let count = self.single(count, ElementType::I64, "the number of iterations")?;
        let condition = self.single(condition, ElementType::Bool, "the condition")?;
        let first: Vec<_> = carried.iter().map(|&value| self.ty(value).clone()).collect();
        // Each length is taken to stay as it began, until a body built on that shows otherwise. One
        // that begins as 0 is there to grow.
        let guess = |&len: &Size| (len != Size::ZERO).then_some(len);
        let mut shapes: Vec<PartialShape> =
            first.iter().map(|ty| ty.shape.iter().map(guess).collect()).collect();
        let mut guesses_left = MAX_GUESSES;
        let closure = loop {
            let closure = self.body(|b| b.loop_body(&first, &shapes, build))?;
            let next = closure.body.graph.output_types().skip(1);
            let mut is_settled = true;
            for ((shape, first), next) in shapes.iter_mut().zip(&first).zip(next) {
                ensure!(
                    (first.element, first.rank()) == (next.element, next.rank()),
                    "a carried value goes from {first} to {next}, but must keep its element type \
                     and rank"
                );
                for (len, next) in shape.iter_mut().zip(self.outside(&closure.body, next)) {
                    is_settled &= len.take_if(|len| Some(*len) != next).is_none();
                }
            }
            if is_settled {
                break closure;
            }
            guesses_left -= 1;
            if guesses_left == 0 {
                shapes.iter_mut().for_each(|shape| shape.fill(None));
            }
        };

        let Graph { inputs, outputs, .. } = &*closure.body.graph;
        let is_large = |at: usize| first[at].fixed_len() != Some(1);
        let is_unchanging = |&at: &usize| inputs[2 + at].1 == outputs[1 + at].1 && is_large(at);
        let unchanging: Vec<_> = (0..carried.len()).filter(is_unchanging).collect();
        if may_capture && !unchanging.is_empty() {
            return self.repeat_capturing([count, condition], carried, &unchanging, build);
        }

        let iterations = self.known_iterations(count, condition, &closure.body);
        for ty in closure.body.graph.output_types().skip(1 + carried.len()) {
            // A body that never runs has had none of its lengths checked.
            let row = self.outside(&closure.body, ty).into_iter();
            let row = row.map(|len| Some(self.sizes().max(len?, Size::ZERO)));
            shapes.push([iterations].into_iter().chain(row).collect());
        }
        let operands = [&[count, condition], carried, &closure.operands].concat();
        let control = Control { carried: carried.len(), bodies: vec![closure.body] };
        self.add_control(control, &operands, shapes)
    }

    /// Captures the values at the positions `unchanging`, so that they are not copied in each
    /// iteration, and weights stay constants.
    fn repeat_capturing(
        &mut self,
        limits: [ValueId; 2],
        carried: &[ValueId],
        unchanging: &[usize],
        build: BuildBody<'_>,
    ) -> Result<Vec<ValueId>, Invalid> {
        let without = |all: &[ValueId], first: usize| -> Vec<_> {
            let changes = |at: usize| unchanging.binary_search(&at.wrapping_sub(first)).is_err();
            (0..all.len()).filter(|&at| changes(at)).map(|at| all[at]).collect()
        };
        let mut build = |b: &mut Self, mut iteration: Iteration| {
            unchanging
                .iter()
                .for_each(|&at| iteration.carried.insert(at, b.capture(carried[at], 1)));
            Ok(without(&build(b, iteration)?, 1))
        };
        let mut results = self.repeat_with(limits, &without(carried, 0), &mut build, false)?;
        unchanging.iter().for_each(|&at| results.insert(at, carried[at]));
        Ok(results)
    }

    fn loop_body(
        &mut self,
        first: &[TensorType],
        shapes: &[PartialShape],
        build: BuildBody<'_>,
    ) -> Result<Vec<ValueId>, Invalid> {
        let index = self.body_input(TensorType::fixed(ElementType::I64, &[]));
        self.body_input(TensorType::fixed(ElementType::Bool, &[]));
        let carried = first.iter().zip(shapes).map(|(ty, shape)| {
            let shape = shape.iter().enumerate().map(|(axis, len)| match len {
                Some(len) => self.capture_size(*len),
                None => self.free_axis(axis, None),
            });
            let ty = ty.with_shape(shape.collect());
            self.body_input(ty)
        });
        let carried = carried.collect();
        let go_on = self.scalar(ElementType::Bool, true)?;
        let mut outputs = build(self, Iteration { index, go_on, carried })?;
        ensure!(outputs.len() > first.len(), "the body gives too few values for what it carries");
        outputs[0] = self.single(outputs[0], ElementType::Bool, "the body's condition")?;
        Ok(outputs)
    }

    /// How often a loop runs, if nothing can end it early and its count is a size.
    fn known_iterations(&mut self, count: ValueId, start: ValueId, body: &Body) -> Option<Size> {
        let go_on = body.graph.as_scalar(body.graph.outputs()[0].1)?;
        let is_counted = self.as_scalar(start)?.is_true() && go_on.is_true();
        let count = self.as_sizes(count).filter(|_| is_counted)?[0];
        Some(self.sizes().max(count, Size::ZERO))
    }

    fn add_control(
        &mut self,
        control: Control,
        operands: &[ValueId],
        shapes: Vec<PartialShape>,
    ) -> Result<Vec<ValueId>, Invalid> {
        let results = control.results();
        let node = self.add(control, operands)?;
        let is_late = shapes.iter().flatten().any(Option::is_none);
        let symbols = if is_late { self.new_stage(node, Bounds::LENGTH)? } else { Vec::new() };
        let mut symbols = symbols.into_iter();
        let typed = results.into_iter().zip(shapes).enumerate();
        let values = typed.map(|(index, ((element, _), shape))| {
            let shape = shape.into_iter().filter_map(|known| known.or(symbols.next())).collect();
            self.add(ResultOf { index, element, shape }, &[node])
        });
        values.collect()
    }

    /// `value` without axes, if it has one element of that type.
    pub fn single(
        &mut self,
        value: ValueId,
        element: ElementType,
        role: &str,
    ) -> Result<ValueId, Invalid> {
        let ty = self.ty(value).clone();
        let single = self.reshape(value, Vec::new()).ok().filter(|_| ty.element == element);
        single.ok_or_else(|| invalid!("{role} must be one {element}, but is {ty}"))
    }

    fn outside(&mut self, body: &Body, ty: &TensorType) -> PartialShape {
        ty.shape.iter().map(|&size| body.size_outside(size, self.sizes())).collect()
    }
}

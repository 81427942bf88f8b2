//! A value's elements as a function of their position, which a shader computes in place of reading.
//!
//! An expression takes in the views before it, and the element-wise nodes that nothing else reads.
//! Those are then never stored.

use bayplan_graph::ops::{Formula, Reading};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Op, Size, ValueId};
use bayplan_plan::views::View;
use bayplan_tensor::ElementType;

use super::{Selector, functions};
use crate::shader::{Footprint, Given, ShaderBuilder, Span, Walk, Width, half_name, is_half};

/// The most nodes that are taken in, besides the first.
const MAX_PARTS: usize = 8;

/// Which nodes may be computed in passing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Views,
    Casts,
    /// Only where each element is read about once.
    Arithmetic,
}

#[derive(Default)]
pub(super) struct Expression {
    /// Each with the name under which it is read.
    stored: Vec<(String, ValueId)>,
    parts: Vec<Part>,
    calls: Vec<Call>,
    text: String,
    /// The function that gives an element.
    root: String,
}

/// One function's call of another, or of a stored value's.
#[derive(Clone)]
struct Call {
    caller: String,
    /// The walk from the caller's position to the callee's.
    walk: String,
    is_rotated: bool,
    callee: String,
}

/// How one node reads its operands, which it numbers as a formula does.
struct Part {
    name: String,
    shape: Vec<Size>,
    reads: Reads,
}

enum Reads {
    /// With the rotation of their rows.
    Views(Vec<View>, usize),
    /// With the shapes of its operands, and the numbers of the values that it reads.
    Formula(Formula, Vec<Vec<Size>>, Vec<usize>),
}

impl Expression {
    /// Computes the node `value`, if the GPU can, in a shader that has `others` bindings besides.
    pub fn computing(cx: &Selector<'_>, value: ValueId, others: usize) -> Option<Self> {
        Self::within_limit(cx, others, |draft| draft.compute(value, Reach::Arithmetic))
    }

    /// Gives the elements of `value`, which it may read or compute.
    pub fn reading(cx: &Selector<'_>, value: ValueId, reach: Reach, others: usize) -> Self {
        Self::within_limit(cx, others, |draft| draft.read(value, reach))
            .expect("any value can be read")
    }

    fn within_limit(
        cx: &Selector<'_>,
        others: usize,
        make: impl Fn(&mut Draft<'_, '_>) -> Option<String>,
    ) -> Option<Self> {
        let attempt = |parts_left| {
            let mut draft = Draft { cx, parts_left, begun: 0, expression: Self::default() };
            make(&mut draft).map(|root| Self { root, ..draft.expression })
        };
        attempt(MAX_PARTS).filter(|it| it.fits(cx, others)).or_else(|| attempt(0))
    }

    /// Whether a shader can bind what it reads, and so many `others`.
    pub fn fits(&self, cx: &Selector<'_>, others: usize) -> bool {
        let mut values: Vec<_> = self.stored.iter().map(|(_, value)| *value).collect();
        values.sort_unstable();
        values.dedup();
        values.len() + others <= cx.settings.abilities.storage_bindings
    }

    /// Adds `NAME(position)`. A shader can have only one expression.
    pub fn add_to<'a>(&self, shader: ShaderBuilder<'a>, name: &str) -> ShaderBuilder<'a> {
        let read = |shader: ShaderBuilder<'a>, (name, value): &(String, _)| {
            shader.read(name, *value, Width::Single)
        };
        (self.stored.iter().fold(shader.with(functions::LIBRARY), read).text(&self.text))
            .text(format!("fn {name}(position: u32) -> f32 {{ return {}(position); }}", self.root))
    }

    /// Says what it reads for some of its positions.
    pub fn toucher(&self) -> impl Fn(&mut Footprint<'_>, Span) + use<> {
        let (root, calls) = (self.root.clone(), self.calls.clone());
        move |footprint, positions| touch(footprint, &calls, &root, positions)
    }

    pub fn give(&self, mut given: Given, sizes: &SizeValues) -> Given {
        for Part { name, shape, reads } in &self.parts {
            let shape = sizes.dims(shape);
            for (number, Reading { source, rotation, .. }) in reads.readings(shape.len(), sizes) {
                let name = format!("{name}_v{number}");
                if reads.is_rotated(number) {
                    given = given
                        .number(format!("{name}_width"), shape.last().map_or(1, |&len| len))
                        .number(format!("{name}_rotation"), rotation);
                }
                given = given.walk(name, Walk::new(&shape, &source.strides, source.start));
            }
        }
        given
    }
}

fn touch(footprint: &mut Footprint<'_>, calls: &[Call], function: &str, positions: Span) {
    footprint.touch(function, positions);
    for Call { walk, is_rotated, callee, .. } in calls.iter().filter(|it| it.caller == function) {
        let width = if *is_rotated { footprint.number(&format!("{walk}_width")) } else { 1 };
        let read = footprint.walk(walk, (positions / width).runs_of(width));
        touch(footprint, calls, callee, read);
    }
}

impl Reads {
    fn readings(&self, rank: usize, sizes: &SizeValues) -> Vec<(usize, Reading)> {
        match self {
            &Self::Views(ref views, rotation) => {
                let sources = views.iter().map(|view| view.source(rank, sizes)).enumerate();
                sources
                    .map(|(operand, source)| (operand, Reading { operand, source, rotation }))
                    .collect()
            }
            Self::Formula(formula, shapes, numbers) => {
                let shape_of = |operand: usize| sizes.dims(&shapes[operand]);
                let reading =
                    |number| formula.reading(number, (shapes.len(), &shape_of), rank, sizes);
                numbers.iter().map(|&number| (number, reading(number))).collect()
            }
        }
    }

    fn is_rotated(&self, number: usize) -> bool {
        match self {
            Self::Views(_, rotation) => *rotation > 0,
            Self::Formula(formula, shapes, _) => (number.checked_sub(shapes.len()))
                .is_some_and(|term| matches!(formula.terms[term].op, Op::Rotate(_))),
        }
    }
}

struct Draft<'a, 'graph> {
    cx: &'a Selector<'graph>,
    parts_left: usize,
    /// How many parts have a name.
    begun: usize,
    expression: Expression,
}

impl Draft<'_, '_> {
    /// The name of a function for the elements of `value`.
    fn read(&mut self, value: ValueId, reach: Reach) -> Option<String> {
        let (cx, value) = (self.cx, self.cx.memory_of(value));
        let needed = match cx.producer_on_gpu(value) {
            Some((Op::Expand(_) | Op::Slice(_) | Op::Transpose(_), _)) => Some(Reach::Views),
            _ if !cx.element(value).is_float() || !is_read_once(cx, value) => None,
            Some((Op::Cast(_), _)) => Some(Reach::Casts),
            Some((op, _)) => is_arithmetic(op).then_some(Reach::Arithmetic),
            None => None,
        };
        if self.parts_left > 0 && needed.is_some_and(|needed| needed <= reach) {
            self.parts_left -= 1;
            return self.compute(value, reach);
        }
        let name = format!("stored{}", self.expression.stored.len());
        self.expression.stored.push((name.clone(), value));
        Some(name)
    }

    /// The same for the node `value` itself. Its value number `N` is called `vN` there.
    fn compute(&mut self, value: ValueId, reach: Reach) -> Option<String> {
        let (cx, name) = (self.cx, format!("part{}", self.begun));
        let (op, operands) = cx.graph.producer(value)?;
        self.begun += 1;
        let Steps { reads, read, computed, reach: own } = match op {
            Op::Formula(formula) => Steps::of_formula(cx, formula, operands)?,
            _ => Steps::of_node(cx, value, op, operands)?,
        };
        let (mut fields, mut lines) = (String::new(), String::new());
        for &(number, stored) in &read {
            let (own_name, mut position) = (format!("{name}_v{number}"), "position".to_owned());
            fields += &format!("{own_name}: Walk,\n");
            if reads.is_rotated(number) {
                fields += &format!("{own_name}_width: u32,\n{own_name}_rotation: u32,\n");
                let width = format!("given.{own_name}_width");
                position += &format!(
                    " - position % {width} + (position + given.{own_name}_rotation) % {width}"
                );
            }
            let source = self.read(stored, own.min(reach))?;
            lines += &format!("    let v{number} = {source}(walk_{own_name}({position}));\n");
            let (caller, is_rotated) = (name.clone(), reads.is_rotated(number));
            self.expression.calls.push(Call { caller, walk: own_name, is_rotated, callee: source });
        }
        for (number, expression) in &computed {
            lines += &format!("    let v{number} = {expression};\n");
        }
        let last = computed.last().map_or(0, |(number, _)| *number);
        self.expression.text += &format!(
            "struct Given {{\n{fields}}}\nfn {name}(position: u32) -> f32 {{\n{lines}    return v{last};\n}}\n"
        );
        self.expression.parts.push(Part { name: name.clone(), shape: cx.shape(value), reads });
        Some(name)
    }
}

/// What one node reads, and then computes, each by its number.
struct Steps {
    reads: Reads,
    read: Vec<(usize, ValueId)>,
    computed: Vec<(usize, String)>,
    /// How far its operands may be computed in passing.
    reach: Reach,
}

impl Steps {
    fn of_node(cx: &Selector<'_>, value: ValueId, op: &Op, operands: &[ValueId]) -> Option<Self> {
        let mut views: Vec<_> = operands.iter().map(|&operand| View::behind(cx, operand)).collect();
        let (element, names) = (cx.element(value), (0..views.len()).map(|at| format!("v{at}")));
        let computed = match op {
            Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) => {
                views = views.into_iter().map(|it| it.then(op.clone(), cx.shape(value))).collect();
                None
            }
            Op::Cast(_) if is_half(element) => {
                // A long integer would be rounded twice.
                let from = cx.element(operands[0]);
                (from.is_float() || from.bits() <= 8).then_some(())?;
                Some(format!("from_{0}(to_{0}(v0))", half_name(element)))
            }
            Op::Cast(_) | Op::Rotate(_) => None,
            _ if element != ElementType::F32 => return None,
            _ => Some(functions::expression(op, &names.collect::<Vec<_>>())?),
        };
        let mut nodes = views.iter().flat_map(View::nodes);
        let may_repeat = computed.is_some() && views.len() > 1
            || nodes.any(|(op, _)| matches!(op, Op::Expand(_)));
        Some(Self {
            read: views.iter().map(|view| view.stored).enumerate().collect(),
            computed: Vec::from_iter(computed.map(|expression| (views.len(), expression))),
            reads: Reads::Views(views, if let Op::Rotate(rotate) = op { rotate.by } else { 0 }),
            reach: if may_repeat { Reach::Casts } else { Reach::Arithmetic },
        })
    }

    fn of_formula(cx: &Selector<'_>, formula: &Formula, operands: &[ValueId]) -> Option<Self> {
        let term = |number: usize| number.checked_sub(operands.len()).map(|at| &formula.terms[at]);
        let arithmetic = || formula.terms.iter().filter(|term| !Formula::is_view(&term.op));
        let (mut read, mut computed) = (Vec::new(), Vec::new());
        for number in 0..operands.len() + formula.terms.len() {
            if let Some(own) = term(number).filter(|own| !Formula::is_view(&own.op)) {
                let names: Vec<_> = own.values.iter().map(|value| format!("v{value}")).collect();
                computed.push((number, functions::expression(&own.op, &names)?));
            } else if arithmetic().any(|reader| reader.values.contains(&number)) {
                let viewed = std::iter::successors(Some(number), |&it| Some(term(it)?.values[0]));
                read.push((number, operands[viewed.last().expect("it begins with one")]));
            }
        }
        let shapes = operands.iter().map(|&operand| cx.shape(operand)).collect();
        let reads = Reads::Formula(formula.clone(), shapes, read.iter().map(|it| it.0).collect());
        Some(Self { reads, read, computed, reach: Reach::Casts })
    }
}

pub(super) fn is_arithmetic(op: &Op) -> bool {
    matches!(op, Op::Binary(_) | Op::Formula(_) | Op::Rotate(_) | Op::Select(_) | Op::Unary(_))
}

/// Whether one node reads `value`, also if views are counted through.
fn is_read_once(cx: &Selector<'_>, mut value: ValueId) -> bool {
    while let Some(&[reader]) = cx.sides.readers.get(value) {
        if !cx.graph.producer(reader).is_some_and(|(op, _)| op.is_forward_view()) {
            return true;
        }
        value = reader;
    }
    false
}

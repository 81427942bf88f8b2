//! Turns a model into a graph, or into the list of everything that stands in the way.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use bayplan_graph::{Builder, Graph, Invalid, Origin, ensure, invalid};

use crate::boundary::{add_input, lay_out_output};
use crate::functions::Functions;
use crate::guesses::Guesser;
use crate::model::{default_opset, qualified_name};
use crate::proto::{FunctionProto, NodeProto, OperatorSetIdProto};
use crate::scope::{Binding, Scope, output_origin};
use crate::tensors::TensorReader;
use crate::{Declared, Evidence, Form, Model, OPSETS, Obstacle, Site, legacy, lower};

/// A loop's body is lowered again when a carried shape turns out to change. This bounds the work,
/// which nested loops would multiply.
const LOWERINGS_PER_NODE: usize = 256;
/// How many combinations of guesses are tried before a model is refused.
const MAX_TRIES: usize = 16;

/// Which graph to make of a model.
#[derive(Clone, Debug)]
pub struct Request {
    /// Each with its form, unless only a run can tell that. One may take an initializer's place.
    pub inputs: Vec<(Declared, Option<Form>)>,
    /// Any of the model's values.
    pub outputs: Vec<String>,
    pub evidence: Evidence,
}

#[derive(Debug)]
pub struct Imported {
    pub graph: Graph,
    /// Each that was asked for, once.
    pub outputs: Vec<(String, Form)>,
    pub guesses: BTreeMap<Site, i64>,
    /// Whether one of them could well be wrong.
    pub has_alternatives: bool,
}

#[derive(Debug)]
pub struct Refusal {
    pub obstacles: Vec<Obstacle>,
    /// Whether a run's inputs may remove them all.
    pub awaits_run: bool,
}

struct Fault {
    origin: Origin,
    cause: String,
    /// Whether it stands whatever the types and shapes are.
    is_lasting: bool,
}

/// What all the scopes of one model share.
pub(crate) struct Importer<'a> {
    pub tensors: &'a TensorReader<'a>,
    pub functions: &'a Functions<'a>,
    pub evidence: &'a Evidence,
    pub guesser: RefCell<Guesser>,
    awaits_run: Cell<bool>,
    lowerings_left: Cell<usize>,
    next_stream: Cell<i64>,
    surveyed: RefCell<HashSet<*const FunctionProto>>,
    faults: RefCell<Vec<Fault>>,
}

pub(crate) fn import(
    model: &Model,
    tensors: &TensorReader<'_>,
    request: &Request,
) -> Result<Imported, Refusal> {
    let whole_model = |cause: Invalid| Refusal {
        obstacles: vec![Obstacle { cause: cause.0, places: Vec::new() }],
        awaits_run: false,
    };
    let functions = Functions::new(&model.header.functions);
    let node_count = functions.count_nodes(&model.graph.node).map_err(whole_model)?;
    let (mut next, mut first_refusal) = (Some(Guesser::default()), None);
    for _ in 0..MAX_TRIES {
        let Some(guesser) = next.take() else { break };
        let importer = Importer {
            tensors,
            functions: &functions,
            evidence: &request.evidence,
            guesser: guesser.into(),
            awaits_run: Cell::default(),
            lowerings_left: Cell::new(node_count * LOWERINGS_PER_NODE),
            next_stream: Cell::default(),
            surveyed: RefCell::default(),
            faults: RefCell::default(),
        };
        let (graph, outputs) = importer.main_graph(model, request).map_err(whole_model)?;
        let (faults, guesser) = (importer.faults.into_inner(), importer.guesser.into_inner());
        if faults.is_empty() {
            return Ok(Imported {
                graph,
                outputs,
                has_alternatives: guesser.has_alternatives(),
                guesses: guesser.made,
            });
        }
        let is_final = faults.iter().any(|it| it.is_lasting) || importer.lowerings_left.get() == 0;
        let awaits_run = importer.awaits_run.get() && !is_final;
        next = guesser.next_try().filter(|_| !is_final && !awaits_run);
        first_refusal.get_or_insert(Refusal { obstacles: by_cause(faults), awaits_run });
    }
    Err(first_refusal.expect("there was a try"))
}

fn by_cause(faults: Vec<Fault>) -> Vec<Obstacle> {
    let (mut obstacles, mut positions) = (Vec::new(), HashMap::new());
    for Fault { origin, cause, .. } in faults {
        let position = *positions.entry(cause.clone()).or_insert_with(|| {
            obstacles.push(Obstacle { cause, places: Vec::new() });
            obstacles.len() - 1
        });
        obstacles[position].places.push(origin);
    }
    obstacles
}

/// The version of the default domain among `imports`, or else `inherited`.
pub(crate) fn supported_opset(
    imports: &[OperatorSetIdProto],
    inherited: i64,
) -> Result<i64, Invalid> {
    let (oldest, newest) = (*OPSETS.start(), *OPSETS.end());
    let opset = default_opset(imports).unwrap_or(inherited);
    ensure!(
        OPSETS.contains(&opset),
        "the model uses opset {opset}, and opsets {oldest} to {newest} are supported; \
         `onnx.version_converter` converts between them"
    );
    Ok(opset)
}

impl Importer<'_> {
    /// The graph lacks whatever faults are listed for.
    fn main_graph(
        &self,
        model: &Model,
        request: &Request,
    ) -> Result<(Graph, Vec<(String, Form)>), Invalid> {
        let opset = supported_opset(&model.header.opset_import, *OPSETS.end())?;
        ensure!(!request.outputs.is_empty(), "the graph has no outputs");
        let mut b = Builder::default();
        let scope = Scope::of_graph(self, &model.graph, opset, &b);
        for (input, form) in &request.inputs {
            let origin: Origin = format!("input `{}`", input.name).into();
            b.set_origin(origin.clone());
            let item = self.note(&origin, input.ty.clone()).and_then(|_| match form {
                Some(form) => self.note(&origin, add_input(&mut b, input, form)),
                None => self.note_for_now(&origin, Err(self.await_run("its rank"))),
            });
            scope.define_input(&input.name, item.map_or(Binding::Blocked, Binding::Item), &origin);
        }

        let mut seen = HashSet::new();
        let names = request.outputs.iter().map(String::as_str);
        let names: Vec<_> = names.filter(|name| seen.insert(*name)).collect();
        let (items, mut tensors) = (scope.lower(&mut b, &model.graph.node, &names)?, Vec::new());
        let forms = names.into_iter().zip(items).filter_map(|(name, item)| {
            let form = lay_out_output(&mut b, name, &item?, &mut tensors);
            Some((name.to_owned(), self.note_for_now(&output_origin(name), form)?))
        });
        let forms = forms.collect();
        Ok((b.finish(tensors), forms))
    }

    /// The fault of something that cannot be guessed.
    pub fn await_run(&self, subject: &str) -> Invalid {
        self.awaits_run.set(true);
        invalid!(
            "only a run can tell {subject}; declare it in the model, or give the inputs' shapes"
        )
    }

    /// Calls `lower`. If it fails only for the types and shapes that it met, its faults are
    /// forgotten and the result is `None`.
    pub fn attempt<T>(
        &self,
        lower: impl FnOnce() -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let count = self.faults.borrow().len();
        let outcome = lower();
        let mut faults = self.faults.borrow_mut();
        if outcome.is_ok()
            || self.lowerings_left.get() == 0
            || faults.iter().any(|it| it.is_lasting)
        {
            return outcome.map(Some);
        }
        faults.truncate(count);
        Ok(None)
    }

    /// Counts the lowering of so many nodes against the limit.
    pub fn count_lowerings(&self, nodes: usize) -> Result<(), Invalid> {
        let left = self.lowerings_left.get().checked_sub(nodes);
        self.lowerings_left.set(left.unwrap_or(0));
        ensure!(left.is_some(), "too many loops whose values change shape lie in one another");
        Ok(())
    }

    /// A number that no other random generator of the model has.
    pub fn new_stream(&self) -> i64 {
        self.next_stream.replace(self.next_stream.get() + 1)
    }

    /// Lists the faults that show without types, inside a node that cannot be lowered.
    pub fn survey_inside(&self, node: &NodeProto, opset: i64) {
        let function = self.functions.called_by(node);
        let function = function.filter(|&function| self.surveyed.borrow_mut().insert(function));
        let in_function = function.into_iter().flat_map(|function| &function.node);
        for inner in node.subgraphs().flat_map(|graph| &graph.node).chain(in_function) {
            if self.functions.called_by(inner).is_none() {
                self.operator(&legacy::upgrade(inner, opset), &origin_of(inner));
            }
            self.survey_inside(inner, opset);
        }
    }

    /// The node's operator, or `None` once all the node's plain faults are listed.
    pub fn operator(&self, node: &NodeProto, origin: &Origin) -> Option<&'static lower::Operator> {
        let operator = self.note(origin, lower::find(&qualified_name(node)))?;
        let faults = operator.check(node);
        let is_sound = faults.is_empty();
        faults.into_iter().for_each(|fault| self.refuse(origin, fault));
        is_sound.then_some(operator)
    }

    pub fn note<T>(&self, origin: &Origin, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|cause| self.refuse(origin, cause)).ok()
    }

    /// The same for a fault that other types or shapes might not have.
    pub fn note_for_now<T>(&self, origin: &Origin, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|cause| self.list(origin, cause, false)).ok()
    }

    pub fn refuse(&self, origin: &Origin, cause: Invalid) {
        self.list(origin, cause, true);
    }

    fn list(&self, origin: &Origin, Invalid(cause): Invalid, is_lasting: bool) {
        self.faults.borrow_mut().push(Fault { origin: origin.clone(), cause, is_lasting });
    }
}

/// A node without a name goes by its first output.
pub(crate) fn origin_of(node: &NodeProto) -> Origin {
    let name = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
    format!("{} `{name}`", node.op_type).into()
}

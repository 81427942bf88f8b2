//! The graphs of one function: which of them fits a run, and compiling another where none does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bayplan_onnx::{Evidence, Form};
use bayplan_plan::trace;
use bayplan_tensor::shape::Dims;
use parking_lot::Mutex;

use super::{Compiled, Family};
use crate::compile::Ends;
use crate::source::Source;
use crate::{Error, ErrorKind, Model, Options, Result, Target};

/// Past this many, the one that was least recently looked for is dropped.
const MAX_VARIANTS: usize = 32;
/// One run corrects no more guesses than this.
const MAX_CORRECTIONS: usize = 256;

/// What a graph is compiled for, besides its guesses.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Key {
    /// For each of the function's inputs. An initializer that is not replaced has none.
    pub inputs: Vec<Option<Form>>,
    /// The positions of the function's outputs that it computes, in order.
    pub outputs: Vec<usize>,
}

pub(super) struct Variants {
    pub ends: Ends,
    pub options: Options,
    source: Weak<Source>,
    /// Keeps the source alive, if some valid inputs need a variant.
    _kept: Option<Arc<Source>>,
    has_changed: AtomicBool,
    /// The most recent is last.
    compiled: Mutex<Vec<Arc<Compiled>>>,
    /// Threads that meet a new rank together compile it once, and other runs do not wait for them.
    compiling: Mutex<()>,
}

impl Variants {
    /// `usual` is the graph that fits all usual runs, if there is one.
    pub fn new(
        model: &Model,
        ends: Ends,
        options: &Options,
        usual: Option<&Arc<Compiled>>,
    ) -> Self {
        let source = Some(&model.source).filter(|_| options.allows_variants());
        source.inspect(|source| source.note(&model.onnx, options, usual.is_none()));
        // For a guess that is hardly ever wrong, a mapping is worth keeping, but a copy is not.
        let is_needed =
            usual.is_none_or(|it| !it.guesses.is_empty() && model.source.path.is_some());
        Self {
            ends,
            options: options.clone(),
            source: source.map_or_else(Weak::new, Arc::downgrade),
            _kept: source.filter(|_| is_needed).cloned(),
            has_changed: AtomicBool::default(),
            compiled: Mutex::default(),
            compiling: Mutex::default(),
        }
    }

    pub fn can_compile(&self) -> bool {
        self.source.strong_count() > 0 && !self.has_changed.load(Ordering::Relaxed)
    }

    /// Whether a graph for fewer outputs would share its weights.
    pub fn can_leave_outputs_out(&self) -> bool {
        matches!(self.options.target, Target::Cpu) && self.can_compile()
    }

    fn compile(&self, key: &Key, evidence: Evidence) -> Result<Compiled> {
        let gone = "these inputs need another variant of the model: keep the `Model` alive";
        let model = self.source.upgrade().ok_or(Error::argument(gone))?.reopen();
        let model = model.inspect_err(|_| self.has_changed.store(true, Ordering::Relaxed))?;
        let imported = self.ends.import(&model, key, evidence).map_err(|refusal| {
            let lines: String = refusal.obstacles.iter().map(|it| format!("\n  {it}")).collect();
            Error::new(ErrorKind::Argument, format!("the inputs do not fit the model:{lines}"))
        })?;
        model.build(key.clone(), imported, &self.options)
    }
}

impl Family {
    /// Calls `attempt` until it has a graph whose guesses hold. `recent` is tried first.
    ///
    /// `shapes` gives those of the graph's inputs.
    pub(super) fn with_variant<T>(
        &self,
        key: &Key,
        mut recent: Option<Arc<Compiled>>,
        shapes: impl Fn() -> Vec<Dims>,
        mut attempt: impl FnMut(&Arc<Compiled>) -> Result<T>,
    ) -> Result<T> {
        let mut evidence = Evidence::default();
        loop {
            let compiled =
                recent.take().map_or_else(|| self.find_or_compile(key, &evidence, &shapes), Ok)?;
            let error = match attempt(&compiled) {
                Err(error) if self.variants.options.allows_variants() => error,
                outcome => return outcome,
            };
            let Some(guess) = error.wrong_guess() else { return Err(error) };
            if evidence.known.insert(guess.site, guess.truth).is_some()
                || evidence.known.len() > MAX_CORRECTIONS
            {
                return Err(Error::argument(format!(
                    "{}: a rank or a branch that must be the same in each iteration of a loop is not",
                    guess.origin
                )));
            }
            evidence.likely = compiled.guesses.clone();
        }
    }

    fn find_or_compile(
        &self,
        key: &Key,
        evidence: &Evidence,
        shapes: &dyn Fn() -> Vec<Dims>,
    ) -> Result<Arc<Compiled>> {
        let fits = |it: &&Arc<Compiled>| {
            let agrees = |(site, truth)| it.guesses.get(site).is_none_or(|own| own == truth);
            it.key == *key && evidence.known.iter().all(agrees)
        };
        if let Some(first) = self.first.iter().find(fits) {
            return Ok(first.clone());
        }
        let find = || {
            let mut all = self.variants.compiled.lock();
            let position = all.iter().rposition(|it| fits(&it))?;
            all[position..].rotate_left(1);
            all.last().cloned()
        };
        if let Some(found) = find() {
            return Ok(found);
        }
        let _turn = self.variants.compiling.lock();
        if let Some(found) = find() {
            return Ok(found);
        }
        let evidence = Evidence { shapes: Some(shapes()), ..evidence.clone() };
        let new = Arc::new(trace::phase("compile", || self.variants.compile(key, evidence))?);
        let mut all = self.variants.compiled.lock();
        if all.len() == MAX_VARIANTS {
            all.remove(0);
        }
        all.push(new.clone());
        Ok(new)
    }
}

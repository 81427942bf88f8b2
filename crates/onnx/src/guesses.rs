//! What only a run can know, but a graph must: a rank, for example, or the branch that settles one.
//!
//! The importer *guesses* such a size, and adds the requirement that it was right. A run that finds
//! otherwise tells the true value, and the model is imported again with that.

use std::collections::BTreeMap;

use bayplan_graph::size::Source;
use bayplan_graph::{Builder, Size};
use bayplan_tensor::shape::Dims;

/// Tells the place of a guess from all others, in every import of one model.
pub type Site = u64;

/// What is known of the run that a graph is for.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// Those of the graph's inputs. It is `None` if there is no run yet.
    pub shapes: Option<Vec<Dims>>,
    pub known: BTreeMap<Site, i64>,
    /// The guesses of the graph that it last tried.
    pub likely: BTreeMap<Site, i64>,
}

/// The guesses of one import, and which of their candidates to try.
#[derive(Default)]
pub(crate) struct Guesser {
    pub made: BTreeMap<Site, i64>,
    /// For the guesses that have alternatives, in order: the candidate's index, and their number.
    path: Vec<(Site, usize, usize)>,
    planned: BTreeMap<Site, usize>,
}

impl Guesser {
    /// The true value if the evidence has it, or else one of `candidates`, which has the likeliest first.
    pub fn guess(
        &mut self,
        b: &Builder,
        evidence: &Evidence,
        (site, size): (Site, Size),
        candidates: &[i64],
    ) -> i64 {
        let shapes = evidence.shapes.as_ref().filter(|_| b.depth() == 0);
        let measured = b.value_given(size, |source| match source {
            Source::Axis { input, axis } => Some(shapes?[input][axis] as i64),
            _ => None,
        });
        let certain = measured.or(evidence.known.get(&site).copied()).or(b.assumed(size));
        let value = certain.unwrap_or_else(|| {
            let likely = evidence.likely.get(&site);
            let others = candidates.iter().filter(|&it| Some(it) != likely);
            let all: Vec<_> = likely.into_iter().chain(others).collect();
            let index = self.planned.get(&site).map_or(0, |&index| index.min(all.len() - 1));
            if all.len() > 1 && !self.made.contains_key(&site) {
                self.path.push((site, index, all.len()));
            }
            *all[index]
        });
        self.made.insert(site, value);
        value
    }

    pub fn has_alternatives(&self) -> bool {
        !self.path.is_empty()
    }

    /// After an import that failed, the next combination of candidates.
    pub fn next_try(mut self) -> Option<Self> {
        let last = self.path.iter().rposition(|&(_, index, count)| index + 1 < count)?;
        self.path[last].1 += 1;
        let planned = self.path[..=last].iter().map(|&(site, index, _)| (site, index)).collect();
        Some(Self { planned, ..Self::default() })
    }
}

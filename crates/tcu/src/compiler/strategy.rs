//! What stays in local memory, and whether that fits.

use std::fmt::Write;

use bayplan_graph::{Invalid, invalid};
use strum::IntoEnumIterator;

use super::placement::{Placement, residents_within};
use super::{Compiled, Lowered, emit};
use crate::Architecture;

/// The drivers use the top two vectors of DRAM0 to learn that a run is over.
const PROBE_VECTORS: usize = 2;

/// The shares of local memory that `auto` tries to leave for what it spills, as divisors.
const SCRATCH_SHARES: [usize; 3] = [64, 8, 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Strategy {
    LocalIsolated,
    LocalVars,
    LocalConsts,
    LocalVarsAndConsts,
    /// The fastest of the others, and of plans that keep only some tensors in local memory.
    Auto,
}

/// The least depth of each memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    pub local: usize,
    pub accumulators: usize,
    pub dram0: usize,
    pub dram1: usize,
}

impl Needs {
    /// Each key of the architecture that is too small, with what it has and what is needed.
    fn shortfalls(self, it: &Architecture) -> impl Iterator<Item = (&'static str, usize, usize)> {
        let all = [
            ("local_depth", it.local_depth, self.local),
            ("accumulator_depth", it.accumulator_depth, self.accumulators),
            ("dram0_depth", it.dram0_depth, self.dram0),
            ("dram1_depth", it.dram1_depth, self.dram1),
        ];
        all.into_iter().filter(|(_, depth, needed)| needed > depth)
    }
}

impl Lowered {
    /// For `auto`, which can spill everything, these are the needs of `local-isolated`.
    pub fn needs(&self, strategy: Strategy) -> Needs {
        self.needs_of(&self.placement(strategy))
    }

    pub fn compile(&self, strategy: Strategy) -> Result<Compiled, Invalid> {
        let fitting = self.placements(strategy).into_iter().filter(|it| self.fits(it));
        let compiled = fitting.map(|placement| Compiled::new(self, placement));
        compiled.min_by_key(|it| it.summary.estimate.cycles).ok_or_else(|| self.misfit(strategy))
    }

    fn placement(&self, strategy: Strategy) -> Placement {
        let keeps_tensors = matches!(strategy, Strategy::LocalVars | Strategy::LocalVarsAndConsts);
        let keeps_constants =
            matches!(strategy, Strategy::LocalConsts | Strategy::LocalVarsAndConsts);
        let (network, constants) =
            (&self.translation.network, keeps_constants.then(|| self.constants.vector_count()));
        Placement::new(network, constants, &vec![keeps_tensors; network.tensors.len()])
    }

    fn placements(&self, strategy: Strategy) -> Vec<Placement> {
        if strategy != Strategy::Auto {
            return vec![self.placement(strategy)];
        }
        let fixed = Strategy::iter().filter(|&it| it != Strategy::Auto);
        let mut placements: Vec<_> = fixed.map(|strategy| self.placement(strategy)).collect();
        let network = &self.translation.network;
        for constants in [None, Some(self.constants.vector_count())] {
            let Some(free) = self.architecture.local_depth.checked_sub(constants.unwrap_or(0))
            else {
                continue;
            };
            for share in SCRATCH_SHARES {
                let residents = residents_within(network, free - free / share);
                let placement = Placement::new(network, constants, &residents);
                if !placements.contains(&placement) {
                    placements.push(placement);
                }
            }
        }
        placements
    }

    fn needs_of(&self, placement: &Placement) -> Needs {
        let network = &self.translation.network;
        Needs {
            local: emit::least_local(network, &self.works, placement, self.architecture.array_size),
            accumulators: emit::least_accumulators(network),
            dram0: placement.dram_end + PROBE_VECTORS,
            dram1: self.constants.vector_count(),
        }
    }

    fn fits(&self, placement: &Placement) -> bool {
        self.needs_of(placement).shortfalls(&self.architecture).next().is_none()
    }

    fn misfit(&self, strategy: Strategy) -> Invalid {
        let mut message = format!("the model does not fit with the strategy {strategy}:");
        for (key, depth, needed) in self.needs(strategy).shortfalls(&self.architecture) {
            let _ = write!(message, " it needs a `{key}` of {needed} vectors, and has {depth};");
        }
        let fitting =
            Strategy::iter().filter(|&it| self.placements(it).iter().any(|it| self.fits(it)));
        match &fitting.map(|it| it.to_string()).collect::<Vec<_>>()[..] {
            [] => invalid!("{message} no strategy fits"),
            names => invalid!("{message} it fits with {}", names.join(", ")),
        }
    }
}

//! Where the constants and each tensor live.
//!
//! Local memory holds the constants if they are preloaded, then the resident tensors, and then the
//! scratch through which all else passes. DRAM0 holds the inputs, the outputs and the other
//! tensors.

use std::ops::Range;

use bayplan_memory::{ALIGNMENT, Plan, Planner, Schedule, Step, check};

use super::network::{Network, TensorId};
use crate::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Local(usize),
    Dram(usize),
}

impl Home {
    pub fn store(self) -> Store {
        if let Self::Local(_) = self { Store::Local } else { Store::Dram0 }
    }

    pub fn address(self) -> usize {
        let (Self::Local(address) | Self::Dram(address)) = self;
        address
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub constants_are_local: bool,
    pub homes: Vec<Home>,
    /// The first vector of each memory that nothing lives in.
    pub local_end: usize,
    pub dram_end: usize,
}

impl Placement {
    /// `local_constants` is how many vectors of constants are preloaded, if they are.
    pub fn new(network: &Network, local_constants: Option<usize>, is_resident: &[bool]) -> Self {
        let mut homes = vec![Home::Dram(0); network.tensors.len()];
        let mut ports_end = 0;
        for (home, grid) in homes.iter_mut().zip(&network.tensors).filter(|(_, grid)| grid.is_port)
        {
            (*home, ports_end) = (Home::Dram(ports_end), ports_end + grid.vectors());
        }
        let mut place = |start: usize, resident: bool, home: fn(usize) -> Home| {
            let is_here = |tensor: TensorId| {
                !network.tensors[tensor].is_port && is_resident[tensor] == resident
            };
            let arena = Arena::of(network, is_here);
            arena.offsets.iter().for_each(|&(tensor, offset)| homes[tensor] = home(start + offset));
            start + arena.len
        };
        let local_end = place(local_constants.unwrap_or(0), true, Home::Local);
        let dram_end = place(ports_end, false, Home::Dram);
        Self { constants_are_local: local_constants.is_some(), homes, local_end, dram_end }
    }

    /// For each layer, the vectors of DRAM0 that are live.
    pub fn dram_live(&self, network: &Network) -> Vec<usize> {
        let mut live = vec![0; network.layers.len()];
        for ((grid, home), lifetime) in
            network.tensors.iter().zip(&self.homes).zip(lifetimes(network))
        {
            let lifetime = if grid.is_port { 0..live.len() } else { lifetime };
            if let Home::Dram(_) = home {
                live[lifetime].iter_mut().for_each(|live| *live += grid.vectors());
            }
        }
        live
    }
}

/// Which tensors stay in `room` vectors. Where too many are live, the largest of them goes to DRAM.
pub(super) fn residents_within(network: &Network, room: usize) -> Vec<bool> {
    let mut is_resident: Vec<_> = network.tensors.iter().map(|grid| !grid.is_port).collect();
    let lifetimes = lifetimes(network);
    loop {
        let arena = Arena::of(network, |tensor| is_resident[tensor]);
        let live = arena
            .offsets
            .iter()
            .map(|it| it.0)
            .filter(|&it| lifetimes[it].contains(&arena.busiest_layer));
        match live.max_by_key(|&tensor| network.tensors[tensor].vectors()) {
            Some(largest) if arena.len > room => is_resident[largest] = false,
            _ => return is_resident,
        }
    }
}

/// For each tensor that a layer stores, the layers from that one to its last reader.
pub(super) fn lifetimes(network: &Network) -> Vec<Range<usize>> {
    let mut lifetimes = vec![0..0; network.tensors.len()];
    for (index, layer) in network.layers.iter().enumerate() {
        layer.reads().for_each(|tensor| lifetimes[tensor].end = index + 1);
        layer.stores().for_each(|tensor| lifetimes[tensor] = index..index + 1);
    }
    lifetimes
}

struct Arena {
    offsets: Vec<(TensorId, usize)>,
    len: usize,
    busiest_layer: usize,
}

impl Arena {
    /// The planner sees a step for each store, and an aligned unit for each vector.
    fn of(network: &Network, is_here: impl Fn(TensorId) -> bool) -> Self {
        let (mut schedule, mut plan) = (Schedule::default(), Plan::default());
        let (mut buffers, mut sizes, mut tensors) =
            (vec![None; network.tensors.len()], Vec::new(), Vec::new());
        for layer in &network.layers {
            let (first, reads): (_, Vec<_>) =
                (schedule.steps().len(), layer.reads().filter_map(|it| buffers[it]).collect());
            for tensor in layer.stores() {
                buffers[tensor] = is_here(tensor).then(|| schedule.new_buffer());
                if is_here(tensor) {
                    sizes.push(network.tensors[tensor].vectors() * ALIGNMENT);
                    tensors.push(tensor);
                }
                schedule.push(Step {
                    reads: reads.clone(),
                    writes: buffers[tensor],
                    ..Step::default()
                });
            }
            plan.interleaved.push(first..schedule.steps().len());
        }
        Planner::default().plan(&schedule, &sizes, &mut plan);
        debug_assert_eq!(check(&schedule, &sizes, &plan), Ok(()));

        let live = |layer: &usize| plan.live_bytes[plan.interleaved[*layer].start];
        Self {
            offsets: tensors
                .into_iter()
                .zip(plan.offsets.iter().map(|it| it / ALIGNMENT))
                .collect(),
            len: plan.arena_bytes / ALIGNMENT,
            busiest_layer: (0..network.layers.len()).max_by_key(live).unwrap_or(0),
        }
    }
}

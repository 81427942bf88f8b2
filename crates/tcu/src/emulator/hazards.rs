//! The orders of instructions that the hardware gets wrong.
//!
//! An accumulating write fetches the old value early, so it can miss a write just before it.

use crate::{Instruction, Simd, SimdOp, Store};

/// A LoadWeights of this many vectors takes long enough for an earlier write to land.
const SLOW_LOAD: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    Accumulate,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Hazards {
    /// The last two accesses to the accumulators, the latest first.
    recent: [Option<(usize, Access)>; 2],
    /// Whether a slow LoadWeights would wait for the latest.
    load_waits: bool,
    array: ArrayUse,
    /// What `load_waits` becomes if the current instruction touches the accumulators.
    load_would_wait: bool,
}

/// What has happened under the current weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ArrayUse {
    #[default]
    None,
    MatMuls,
    /// Other work for the accumulators has followed those.
    Paused,
    /// And then more MatMuls.
    Resumed,
}

impl Hazards {
    pub fn begin(&mut self, instruction: &Instruction) {
        let is_other_work = match *instruction {
            Instruction::LoadWeights { source, count } => {
                if source.is_some() && count >= SLOW_LOAD && self.load_waits {
                    self.recent = [None; 2];
                }
                return self.array = ArrayUse::None;
            }
            Instruction::MatMul { .. } => {
                let is_unbroken = matches!(self.array, ArrayUse::None | ArrayUse::MatMuls);
                self.array = if is_unbroken { ArrayUse::MatMuls } else { ArrayUse::Resumed };
                return self.load_would_wait = is_unbroken;
            }
            Instruction::DataMove { route, .. } => route.other() == Store::Accumulators,
            other => matches!(other, Instruction::Simd(_)),
        };
        self.load_would_wait = matches!(instruction, Instruction::DataMove { .. });
        if is_other_work && self.array == ArrayUse::MatMuls {
            self.array = ArrayUse::Paused;
        }
    }

    /// Notes an access, and returns the hazard that it runs into.
    #[inline]
    pub fn access(&mut self, address: usize, access: Access) -> Option<&'static str> {
        let here = self.recent.map(|it| it.filter(|it| it.0 == address).map(|it| it.1));
        (self.recent, self.load_waits) =
            ([Some((address, access)), self.recent[0]], self.load_would_wait);
        match (access, here) {
            (Access::Accumulate, [Some(Access::Accumulate), _]) => {
                Some("it accumulates straight after an accumulation there, which is then lost")
            }
            (
                Access::Accumulate,
                [Some(Access::Write), Some(Access::Write | Access::Accumulate)],
            ) => Some("it accumulates straight after two writes there, and may miss the second"),
            _ => None,
        }
    }
}

/// Why the hardware would hang on `simd`, or lose step.
pub(super) fn in_flags(simd: &Simd) -> Option<&'static str> {
    // `right` counts even where the operation has one operand.
    let needs_read = simd.op.operands() > 0 && (simd.left == 0 || simd.right == 0);
    match simd.op {
        SimdOp::NoOp if simd.read.is_some() || simd.write.is_some() || simd.accumulate => {
            Some("a SIMD NoOp must have no flags")
        }
        _ if needs_read != simd.read.is_some() => {
            Some("the read flag must be set exactly when a source is the accumulator")
        }
        _ => None,
    }
}

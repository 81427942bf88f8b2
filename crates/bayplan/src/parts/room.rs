//! The memory that the parts of a run may take.

use bayplan_tensor::shape::Dims;

use crate::{Context, Error, Function, Result};

/// What a tile may take beside the weights, where no limit is set.
const DEFAULT_BYTES: usize = 1 << 30;

/// Allows for the memory of loops, which a plan leaves out. A tile that still fails is halved.
const LOOP_FACTOR: usize = 3;

/// What a function's memory limit leaves for one tile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub bytes: usize,
    pub weight_bytes: usize,
    /// Whether the caller has set a limit. Otherwise a tile that cannot be smaller takes more.
    pub is_limit: bool,
}

impl Room {
    pub fn of(function: &Function) -> Result<Self> {
        let budget = &function.first()?.budget;
        let (is_limit, weight_bytes) = (budget.byte_limit < usize::MAX, budget.bytes_held);
        let bytes = if is_limit { budget.byte_limit - weight_bytes } else { DEFAULT_BYTES };
        Ok(Self { bytes, weight_bytes, is_limit })
    }

    /// The error for a tile that takes `bytes`.
    pub fn refusal(self, bytes: usize) -> Error {
        let [needed, limit] = [bytes, self.bytes].map(|it| it.saturating_add(self.weight_bytes));
        Error::over_limit(needed, limit, " for one tile")
    }
}

/// The working memory of a run on inputs of these shapes.
pub(crate) fn arena_bytes(function: &Function, shapes: &[Dims]) -> Result<usize> {
    let compiled = function.first()?;
    let report = compiled.backend.get().plan(&compiled.sizes_for(shapes)?);
    Ok(report.map_err(Error::run)?.map_or(0, |report| {
        report.arena_bytes.saturating_mul(if report.is_complete { 1 } else { LOOP_FACTOR })
    }))
}

/// A context that leaves `bytes` of the limit to its caller.
pub(crate) fn context_without(function: &Function, bytes: usize) -> Result<Context> {
    let mut context = function.context_for_parts();
    if Room::of(function)?.is_limit {
        context.set_aside(bytes);
    }
    Ok(context)
}

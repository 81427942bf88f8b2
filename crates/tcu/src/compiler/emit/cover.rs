//! Chooses the form of each layer's Relus, by how much their work is needed as cover for transfers.
//!
//! Moves are quickest, but hold the decoder. On the SIMD unit, Relu6 is three instructions of 6
//! cycles, or two of 8. The queue holds a number of instructions, so the slower form keeps the
//! accumulators busy for twice as long while the decoder fetches. A slower form is worth its cycles
//! only where transfers would otherwise go uncovered.

use crate::compiler::network::{Layer, Network, Step};
use crate::compiler::placement::{Home, Placement};
use crate::compiler::tiles::Work;
use crate::timing::Timeline;
use crate::{Architecture, Bus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// By the moves of a clamp, where the layer has one.
    Moves,
    Simd,
    /// With one instruction for each bound.
    SlowSimd,
}

pub(super) fn relu_forms(
    network: &Network,
    works: &[Work],
    placement: &Placement,
    architecture: &Architecture,
    bus: Bus,
) -> Vec<Form> {
    let (latency, words) = Timeline::new(architecture, bus).fetch_cycles();
    let (latency, words) = (latency as f64, words as f64);
    let drain = 2.0 * architecture.array_size as f64;
    // What one instruction of so many cycles covers, if each fetch begins with a full queue.
    let cover = |cycles: f64| (cycles - 1.0) * (1.0 - latency / (drain * cycles)).max(0.0);
    // A fetch can be early by about half of local memory.
    let reach = architecture.local_depth as f64 / 2.0 * words;

    let (mut uncovered, mut forms) = (0_f64, vec![Form::Simd; works.len()]);
    for (index, (layer, work)) in network.layers.iter().zip(works).enumerate().rev() {
        let products = if layer.source.simd_filters().is_some() { work.product_count() } else { 0 };
        // A curve has about four instructions, and one more for each of its constants.
        let steps = layer.steps.iter().zip(&work.operands);
        let curves = steps.filter(|it| matches!(it.0, Step::Curve(_))).map(|it| 4 + it.1.len());
        let vectors = layer.grid.vectors() as f64;
        uncovered -=
            cover(4.0) * products as f64 + cover(3.0) * vectors * curves.sum::<usize>() as f64;
        uncovered = uncovered.max(0.0);

        // Each form, with what one vector takes and what that covers.
        let clamp = work.clamps.iter().flatten().next();
        let mut options = Vec::from_iter(clamp.map(|it| (Form::Moves, it.moves.len() as f64, 0.0)));
        if has_relu6(layer) {
            options.push((Form::Simd, 6.0, 3.0 * cover(2.0)));
            options.push((Form::SlowSimd, 8.0, 2.0 * cover(4.0)));
        } else if clamp.is_some() {
            options.push((Form::Simd, 4.0, cover(4.0)));
        }
        // SIMD work hides the stores of its own results too.
        let is_spilled = layer.stores().any(|it| matches!(placement.homes[it], Home::Dram(_)));
        let cycles = |&(form, cycles, covered): &(Form, f64, f64)| {
            let store = if is_spilled && form == Form::Moves { words } else { 0.0 };
            cycles + store - covered.min(uncovered / vectors)
        };
        if let Some(best) = options.iter().min_by(|a, b| cycles(a).total_cmp(&cycles(b))) {
            (forms[index], uncovered) = (best.0, (uncovered - best.2 * vectors).max(0.0));
        }

        if !placement.constants_are_local {
            let fetches = work.tiles().into_iter().map(|tile| words * f64::from(tile.count));
            let fetches: f64 = fetches.map(|it| (it - (drain - latency).max(0.0)).max(0.0)).sum();
            let stream = work.stream.as_ref().map_or(0.0, |it| words * it.len() as f64);
            uncovered = (uncovered + fetches + stream).min(reach);
        }
    }
    forms
}

fn has_relu6(layer: &Layer) -> bool {
    layer.steps.windows(2).any(|pair| pair[0].is_relu() && matches!(pair[1], Step::Constant(..)))
}

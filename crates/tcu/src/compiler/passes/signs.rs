//! Stores the result of a Relu negated, where weights on both sides can take the sign.
//!
//! `-max(x, 0)` is `min(-x, 0)`, whose [clamp](crate::compiler::tiles::Clamp) takes a move less.
//! Products round ties to even, so the sign changes no digit.

use crate::compiler::network::{Map, Network, Source, Step, Term};
use crate::{DataType, SimdOp};

pub(super) fn negate_relus(network: &mut Network, ty: DataType) {
    if ty.fixed().is_none() {
        return;
    }
    let readers = network.readers();
    for index in 0..network.layers.len() {
        let layer = &network.layers[index];
        let [ref relu, Step::Store(tensor)] = layer.steps[..] else { continue };
        let can_write = matches!(layer.source, Source::Sum { .. })
            && layer.source.terms().iter().all(|term| can_negate(term, ty))
            && layer.stored_bias(ty).iter().all(|bias| ty.holds(bias.abs()));
        let can_read = readers[tensor].iter().map(|&it| &network.layers[it]).all(|reader| {
            let mut terms = reader.source.terms().iter().filter(|term| term.input == tensor);
            reader.unmoved_reads().all(|read| read != tensor)
                && terms.all(|term| can_negate(term, ty))
        });
        if !(relu.is_relu() && can_write && can_read) || network.tensors[tensor].is_port {
            continue;
        }

        let layer = &mut network.layers[index];
        let stored = layer.stored_bias(ty);
        layer.steps[0] = Step::Constant(SimdOp::Min, vec![0.0; layer.grid.extent.channels]);
        if let Source::Sum { terms, bias } = &mut layer.source {
            terms.iter_mut().for_each(|term| negate(term, ty));
            bias.iter_mut().zip(stored).for_each(|(it, stored)| *it = -*it - nudge(stored, ty));
        }
        for &reader in &readers[tensor] {
            let terms = network.layers[reader].source.terms_mut().iter_mut();
            terms.filter(|term| term.input == tensor).for_each(|term| negate(term, ty));
        }
    }
}

/// A copy would lose its plain moves, and the lowest number has no opposite.
fn can_negate(term: &Term, ty: DataType) -> bool {
    term.filters().is_some_and(|filters| {
        !filters.is_diagonal()
            && filters.weights.iter().any(|&weight| weight != 1.0)
            && filters.weights.iter().all(|weight| ty.holds(weight.abs()))
    })
}

/// Constants round ties up, so the opposite of a tie has to be this much lower.
fn nudge(value: f32, ty: DataType) -> f32 {
    if ty.round(-value) == -ty.round(value) { 0.0 } else { ty.step() as f32 / 16.0 }
}

fn negate(term: &mut Term, ty: DataType) {
    if let Map::Filters(filters) = &mut term.map {
        filters.weights.iter_mut().for_each(|weight| *weight = -*weight - nudge(*weight, ty));
    }
}

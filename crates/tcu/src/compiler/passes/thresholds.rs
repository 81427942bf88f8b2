//! Takes a batch norm and its Relu in one SIMD instruction instead of three.
//!
//! For `s > 0`, `relu(s x + o)` is `s max(x, t) + o` with the threshold `t = -o / s`. The layers
//! that read it get `s` into their weights and `o` into their bias.

use crate::compiler::network::{Layer, Map, Network, Source, Step, TensorId};
use crate::{DataType, SimdOp};

/// Scaled by less, weights would lose too many of their digits to rounding.
const MIN_TYPICAL_SCALE: f32 = 0.125;

/// Values are seldom below this.
const LOWEST_USUAL: f32 = -8.0;

pub(super) fn fold_scales_past_relus(network: &mut Network, ty: DataType) {
    let readers = network.readers();
    for index in 0..network.layers.len() {
        let steps = &network.layers[index].steps;
        let [
            ..,
            Step::Constant(SimdOp::Multiply, scales),
            Step::Constant(SimdOp::Add, offsets),
            Step::Constant(SimdOp::Max, floors),
            Step::Store(tensor),
        ] = &steps[..]
        else {
            continue;
        };
        let (tensor, norm) = (*tensor, Norm { scales: scales.clone(), offsets: offsets.clone() });
        let can_fold = floors.iter().all(|&floor| floor == 0.0)
            && !network.tensors[tensor].is_port
            && norm.suits(ty)
            && readers[tensor].iter().all(|&reader| norm.fits(&network.layers[reader], tensor, ty));
        if !can_fold {
            continue;
        }
        let folded = readers[tensor].iter().map(|&reader| {
            let mut layer = network.layers[reader].clone();
            norm.fold(&mut layer, tensor, ty);
            layer.stored_bias(ty).into_iter().all(|bias| ty.holds(bias)).then_some((reader, layer))
        });
        if let Some(folded) = folded.collect::<Option<Vec<_>>>() {
            folded.into_iter().for_each(|(reader, layer)| network.layers[reader] = layer);
            let steps = &mut network.layers[index].steps;
            steps.splice(
                steps.len() - 4..steps.len() - 1,
                [Step::Constant(SimdOp::Max, norm.thresholds(ty))],
            );
        }
    }
}

struct Norm {
    scales: Vec<f32>,
    offsets: Vec<f32>,
}

impl Norm {
    /// One beyond the range is never passed, or always, and so is the end of the range.
    fn thresholds(&self, ty: DataType) -> Vec<f32> {
        let threshold = |(&scale, &offset): (&f32, &f32)| {
            if scale == 0.0 { 0.0 } else { ty.round((-offset / scale).clamp(f32::MIN, f32::MAX)) }
        };
        self.scales.iter().zip(&self.offsets).map(threshold).collect()
    }

    fn suits(&self, ty: DataType) -> bool {
        let typical = self.scales.iter().sum::<f32>() / self.scales.len() as f32;
        self.scales.iter().all(|&scale| scale >= 0.0)
            && self.offsets.iter().all(|offset| offset.is_finite())
            && (typical >= MIN_TYPICAL_SCALE || ty.fixed().is_none())
    }

    /// Whether `reader` can take the norm in. Padding could not, as it must stay zero. A mean's
    /// small weights would lose digits of the scale.
    fn fits(&self, reader: &Layer, tensor: TensorId, ty: DataType) -> bool {
        let mut terms = reader.source.terms().iter().filter(|term| term.input == tensor);
        reader.unmoved_reads().all(|read| read != tensor)
            && terms.all(|term| {
                let Some(filters) = term.filters().filter(|it| !it.is_diagonal() && !it.is_mean())
                else {
                    return false;
                };
                let mut weights = filters.weights.iter().enumerate();
                // Partial sums hold the offsets' share too, so that must leave them room.
                let mut shares = filters.weights.chunks(filters.filter_len()).enumerate().map(
                    |(output, filter)| {
                        let inputs = (output * filter.len()..).map(|at| filters.input_of(at));
                        filter
                            .iter()
                            .zip(inputs)
                            .map(|(weight, input)| weight * self.offsets[input])
                            .sum::<f32>()
                    },
                );
                filters.taps.iter().all(|taps| taps.before + taps.after == 0)
                    && weights.all(|(at, it)| {
                        f64::from((it * self.scales[filters.input_of(at)]).abs()) <= ty.max()
                    })
                    && shares.all(|share| f64::from(share.abs()) <= ty.max() / 4.0)
            })
    }

    /// The bias makes up for the weights' rounding at one value of each input: its threshold, which
    /// is where it is most often, unless that is too low to be reached.
    fn fold(&self, reader: &mut Layer, tensor: TensorId, ty: DataType) {
        let channels = reader.grid.extent.channels;
        let Source::Sum { terms, bias } = &mut reader.source else { return };
        let zero_points: Vec<_> = self
            .thresholds(ty)
            .into_iter()
            .map(|it| if it < LOWEST_USUAL { 0.0 } else { it })
            .collect();
        for term in terms.iter_mut().filter(|term| term.input == tensor) {
            let Map::Filters(filters) = &mut term.map else { continue };
            let mut shares = vec![0.0; channels];
            for at in 0..filters.weights.len() {
                let input = filters.input_of(at);
                let at_zero_point = self.scales[input] * zero_points[input] + self.offsets[input];
                shares[at / filters.filter_len()] += filters.weights[at] * at_zero_point.max(0.0);
                filters.weights[at] *= self.scales[input];
            }
            bias.iter_mut().zip(shares.iter().cycle()).for_each(|(bias, share)| *bias += share);
            filters.zero_points.clone_from(&zero_points);
        }
    }
}

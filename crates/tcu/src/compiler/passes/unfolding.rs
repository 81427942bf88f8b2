//! Turns neighbouring pixels of a narrow input into channels, so that a large filter needs few tiles.
//!
//! A filter of 10 by 4 over one channel takes 40 tiles of one row each. With 2 by 4 pixels in each
//! vector, it takes 5 tiles of 8 rows.

use super::packing::{cycles, narrow_inputs};
use crate::DataType;
use crate::compiler::grid::Extent;
use crate::compiler::network::{Filters, Layer, Map, Network, Source, Step, Taps, Term};

/// The network with each convolution of a narrow input unfolded as suits it best, if any gains.
pub(super) fn unfolded(network: &Network, ty: DataType, fetch_cycles: u64) -> Option<Network> {
    let (inputs, mut changed) = (narrow_inputs(network), None);
    for (index, layer) in network.layers.iter().enumerate().rev() {
        let [term] = layer.source.terms() else { continue };
        let Some(filters) = term.filters().filter(|it| it.groups == 1 && it.zero_points.is_empty())
        else {
            continue;
        };
        if !inputs.contains(&term.input) {
            continue;
        }
        let [rows, columns] = filters.taps.map(|taps| taps.count);
        let patches = (1..=rows).flat_map(|rows| (1..=columns).map(move |columns| [rows, columns]));
        let fits = |&[rows, columns]: &[usize; 2]| {
            (2..=layer.grid.lanes / filters.depth).contains(&(rows * columns))
        };
        let costed = patches.filter(fits).filter_map(|patch| {
            let mut alone = Network { tensors: network.tensors.clone(), ..Network::default() };
            alone.layers.push(layer.clone());
            unfold(&mut alone, 0, patch);
            // With no more vectors than the input has, the model still fits where it did.
            let (copy, input) = (&alone.layers[0].grid, &alone.tensors[term.input]);
            let total =
                || alone.layers.iter().map(|it| cycles(&alone, it, ty, fetch_cycles)).sum::<u64>();
            (copy.vectors() <= input.vectors()).then(|| (total(), patch))
        });
        let plain = cycles(network, layer, ty, fetch_cycles);
        if let Some((_, patch)) = costed.min().filter(|(total, _)| *total < plain) {
            unfold(changed.get_or_insert_with(|| network.clone()), index, patch);
        }
    }
    changed
}

/// Puts a layer before that at `index`, which gathers a `patch` of taps into each pixel.
fn unfold(network: &mut Network, index: usize, patch: [usize; 2]) {
    let Layer { origin, grid, source, .. } = network.layers[index].clone();
    let [Term { input, map: Map::Filters(filters) }] = source.terms() else { unreachable!() };
    let (from, to) = (network.tensors[*input].extent, grid.extent);
    let [down, across] = [(0, from.height, to.height), (1, from.width, to.width)]
        .map(|(axis, from, to)| Factors::of(filters.taps[axis], patch[axis], [from, to]));

    // A new channel is a channel and a tap of the patch, in the order of a filter's weights.
    let channels = filters.depth * patch[0] * patch[1];
    let ones = (0..channels * channels).map(|at| f32::from(at / channels == at % channels));
    let gather = Filters::new([down.inner, across.inner], 1, filters.depth, ones.collect());
    let extent = Extent { height: down.len, width: across.len, channels, ..from };
    let unfolded = network.add_tensor(extent, grid.lanes, false);

    let [rows, columns] = filters.taps.map(|taps| taps.count);
    let outer = [down.outer.count, across.outer.count];
    let mut weights = vec![0.0; to.channels * channels * outer[0] * outer[1]];
    for (at, &weight) in filters.weights.iter().enumerate() {
        let (plane, y, x) = (at / (rows * columns), at / columns % rows, at % columns);
        let plane = (plane * patch[0] + y % patch[0]) * patch[1] + x % patch[1];
        weights[(plane * outer[0] + y / patch[0]) * outer[1] + x / patch[1]] = weight;
    }
    let map = Map::Filters(Filters::new([down.outer, across.outer], 1, channels, weights));
    network.layers[index].source.terms_mut()[0] = Term { input: unfolded, map };

    let terms = vec![Term { input: *input, map: Map::Filters(gather) }];
    let (grid, steps) = (network.tensors[unfolded].clone(), vec![Step::Store(unfolded)]);
    let source = Source::Sum { terms, bias: vec![0.0; channels] };
    network.layers.insert(index, Layer { origin, grid, source, steps });
}

/// A window along one axis, as a window of windows.
struct Factors {
    inner: Taps,
    /// How many inner windows there are.
    len: usize,
    outer: Taps,
}

impl Factors {
    /// `lengths` are those of the input and the result.
    fn of(taps: Taps, patch: usize, lengths: [usize; 2]) -> Self {
        let count = taps.count.div_ceil(patch);
        let spacing = if count == 1 { taps.stride } else { taps.dilation * patch };
        let divides_both =
            |it: &usize| [taps.stride, spacing].iter().all(|n| n.is_multiple_of(*it));
        let step = (1..=taps.stride.min(spacing)).rfind(divides_both).unwrap_or(1);
        let (stride, dilation) = (taps.stride / step, spacing / step);
        let len = (lengths[1] - 1) * stride + (count - 1) * dilation + 1;
        let reach = (len - 1) * step + (patch - 1) * taps.dilation + 1;
        let after = reach.saturating_sub(taps.before + lengths[0]);
        Self {
            inner: Taps { count: patch, stride: step, after, ..taps },
            len,
            outer: Taps { count, stride, dilation, before: 0, after: 0 },
        }
    }
}

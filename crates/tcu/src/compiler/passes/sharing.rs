//! Lets several inputs share each tile of a dense layer that has few outputs.
//!
//! Such a layer loads a tile for each vector of its input, and fills few of the tile's columns. So
//! the input's rows are dealt into *groups*, whose weights lie side by side. Each group has a sum,
//! of which only its own lanes count, and a second layer adds those up. The other lanes hold what
//! the input would give if it were shifted by a few rows.

use crate::compiler::grid::Extent;
use crate::compiler::network::{Filters, Layer, Map, Network, Source, Step, Taps, Term};

/// The second layer costs about this many tiles beside its own.
const EXTRA_TILES: usize = 2;

pub(super) fn share_tiles(network: &mut Network) {
    for index in (0..network.layers.len()).rev() {
        if let Some((axis, groups)) = best_groups(network, &network.layers[index]) {
            split(network, index, axis, groups);
        }
    }
}

/// The axis to deal out and the number of groups that need the fewest tiles, if that is a gain.
fn best_groups(network: &Network, layer: &Layer) -> Option<(usize, usize)> {
    let [Term { input, map: Map::Filters(filters) }] = layer.source.terms() else { return None };
    let (from, to, lanes) = (network.tensors[*input].extent, layer.grid.extent, layer.grid.lanes);
    let is_dense = filters.taps == [from.height, from.width].map(Taps::whole)
        && filters.groups == 1
        && filters.zero_points.is_empty();
    // The least that a row or a column takes, however its pixels are packed.
    let (axis, len, vectors) = match from.height {
        1 if 2 * from.channels <= lanes => return None,
        1 => (1, from.width, from.channels.div_ceil(lanes)),
        _ => (0, from.height, (from.width * from.channels).div_ceil(lanes)),
    };
    let options = (2..=len.min(lanes / to.channels)).filter(|_| is_dense);
    let (tiles, groups) = options.map(|it| (len.div_ceil(it) * vectors + it, it)).min()?;
    // Each image's sums are stored and read again, which must cost less than a tile.
    let pays = tiles + EXTRA_TILES < len * vectors && to.images * groups <= lanes;
    pays.then_some((axis, groups))
}

fn split(network: &mut Network, index: usize, axis: usize, groups: usize) {
    let Layer { origin, grid, source, .. } = network.layers[index].clone();
    let [Term { input, map: Map::Filters(filters) }] = source.terms() else { unreachable!() };
    let (outputs, [rows, columns]) = (grid.extent.channels, filters.taps.map(|taps| taps.count));
    let (len, channels) = (filters.taps[axis].count, groups * outputs);

    let (mut taps, count) = (filters.taps, len.div_ceil(groups));
    taps[axis] = Taps { dilation: groups, after: count * groups - len, ..Taps::whole(count) };
    let mut weights = vec![0.0; channels * filters.depth * taps[0].count * taps[1].count];
    for (at, &weight) in filters.weights.iter().enumerate() {
        let (plane, mut tap) = (at / (rows * columns), [at / columns % rows, at % columns]);
        let plane = tap[axis] % groups * outputs * filters.depth + plane;
        tap[axis] /= groups;
        weights[(plane * taps[0].count + tap[0]) * taps[1].count + tap[1]] = weight;
    }
    let map = Map::Filters(Filters::new(taps, 1, filters.depth, weights));
    let [height, width] = [0, 1].map(|it| if it == axis { groups } else { 1 });
    let sums =
        network.add_tensor(Extent { height, width, channels, ..grid.extent }, grid.lanes, false);

    let ones = (0..outputs * channels * groups).map(|at| {
        let (output, channel, group) =
            (at / groups / channels, at / groups % channels, at % groups);
        f32::from(channel == group * outputs + output)
    });
    let total = Filters::new([height, width].map(Taps::whole), 1, channels, ones.collect());
    network.layers[index].source.terms_mut()[0] = Term { input: sums, map: Map::Filters(total) };

    let source =
        Source::Sum { terms: vec![Term { input: *input, map }], bias: vec![0.0; channels] };
    let (grid, steps) = (network.tensors[sums].clone(), vec![Step::Store(sums)]);
    network.layers.insert(index, Layer { origin, grid, source, steps });
}

//! Winograd's convolutions against the reference.

mod support;

use bayplan_graph::Size;
use bayplan_graph::ops::{Binary, Conv, Unary, Window};
use bayplan_graph::passes::optimize;
use bayplan_kernels::winograd::Filters;
use support::{Case, Check};

#[test]
fn tiles_and_bands_cover_ragged_images_with_any_epilogue() {
    let mut tiles_seen = [0; 5];
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let sizes = [[1, 45, 38], [2, 9, 30], [11, 8, 11], [3, 6, 6], [1, 6, 6], [2, 5, 10]];
        let ([images, height, width], free) = (case.pick(&sizes), case.pick(&[1, 1, 3]));
        // Small images gain only with many channels, and then by the smaller tile.
        let channels = if height < 8 { [64, 64, 80] } else { [16, 16, 32] };
        let [inputs, outputs] = [0; 2].map(|_| case.pick(&channels));
        let [before, after] =
            [0; 2].map(|_| [0; 2].map(|_| Size::from(case.pick(&[0, 1, 1, 1, 3]))));
        let (before, after, ones) = (before.to_vec(), after.to_vec(), vec![1; 2]);
        let window = Window { strides: ones.clone(), dilations: ones, before, after };
        let x = case.input(&[images, height, width, inputs], free);
        let weights = case.constant(&[outputs, inputs, 3, 3]);
        let mut y = case.builder.add(Conv { window, ..Conv::default() }, &[x, weights]).unwrap();

        let dims = case.dims(y);
        let size = (free == 1).then_some([dims[1], dims[2]]);
        tiles_seen[Filters::choose(inputs, outputs, size, false).map_or(0, |it| it.tile)] += 1;
        for (function, shape) in
            [(Binary::Mul, &[][..]), (Binary::Add, &dims[3..]), (Binary::Add, &dims[1..])]
        {
            if case.rng.bool() {
                let operand = case.constant(shape);
                y = case.builder.binary(function, y, operand).unwrap_or(y);
            }
        }
        if let Some(activation) = case.pick(&[None, Some(Unary::Relu), Some(Unary::Silu)]) {
            y = case.builder.unary(activation, y).unwrap();
        }
        case.check(&[y], optimize);
    }
    assert!(tiles_seen[2] >= 2 && tiles_seen[4] >= 15, "{tiles_seen:?}");
}

#[test]
fn large_weights_on_small_images_take_the_smaller_tile_or_none() {
    let tile = |channels, side| {
        Filters::choose(channels, channels, Some([side; 2]), false).map(|it| it.tile)
    };
    assert_eq!(
        [tile(64, 56), tile(512, 7), tile(512, 2), tile(24, 56)],
        [Some(4), Some(2), None, None]
    );
}

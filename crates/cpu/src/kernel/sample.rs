//! Samples of `f32` images with up to three spatial axes.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Interpolation, Sample};
use bayplan_kernels::sample::{self, MAX_TAPS, Tap};
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel};

pub(super) fn select(op: Sample, image_rank: usize) -> Option<Box<dyn Kernel>> {
    (image_rank <= 5).then(|| Box::new(op) as _)
}

impl Kernel for Sample {
    fn describe(&self) -> String {
        format!("sample {}", self.interpolation)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (shape, points) = (inputs.views[0].shape(), inputs.floats(1)?);
        let (lengths, per_image) = (&shape[1..shape.len() - 1], result.shape()[1]);
        sample::sample(
            inputs.cpu,
            (inputs.floats(0)?, shape[shape.len() - 1]),
            #[inline(always)]
            |point, taps| {
                if let (Interpolation::Linear, &[height, width]) = (self.interpolation, lengths) {
                    let (y, x) = (points[2 * point], points[2 * point + 1]);
                    let (top, left) = (y.floor(), x.floor());
                    let (down, across) = (y - top, x - left);
                    let (row, column) = (top as u32 as usize, left as u32 as usize);
                    // The usual point, whose four pixels are inside and all count.
                    if top.min(left) >= 0.0
                        && down * across > 0.0
                        && row + 1 < height
                        && column + 1 < width
                    {
                        let corner = (point / per_image * height + row) * width + column;
                        taps[..4].copy_from_slice(&[
                            (corner, (1.0 - down) * (1.0 - across)),
                            (corner + 1, (1.0 - down) * across),
                            (corner + width, down * (1.0 - across)),
                            (corner + width + 1, down * across),
                        ]);
                        return 4;
                    }
                }
                taps[0] = (point / per_image, 1.0);
                let mut count = 1;
                for (&len, &at) in lengths.iter().zip(&points[point * lengths.len()..]) {
                    count = spread(*self, len, at.into(), taps, count);
                }
                count
            },
            result.into_slice()?,
        );
        Ok(())
    }
}

/// Replaces each of the first `count` taps by those along one more axis, and returns their number.
#[inline(always)]
fn spread(op: Sample, len: usize, at: f64, taps: &mut [Tap; MAX_TAPS], count: usize) -> usize {
    let ((first, pixels), mut own, mut found) = (op.interpolation.pixels(at), [(0, 0.0); 4], 0);
    for pixel in (0..pixels as i32).map(|step| first + f64::from(step)) {
        let weight = op.interpolation.weight((at - pixel).abs());
        // A pixel of weight zero is not read, or a NaN in it would spread.
        if let Some(index) = op.border.source(pixel, len).filter(|_| weight != 0.0) {
            (own[found], found) = ((index, weight as f32), found + 1);
        }
    }
    for outer in (0..count).rev() {
        let (position, weight) = taps[outer];
        for (tap, (index, own)) in taps[outer * found..].iter_mut().zip(&own[..found]) {
            *tap = (position * len + index, weight * own);
        }
    }
    count * found
}

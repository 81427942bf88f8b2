//! What detectors do with their boxes: pooling under them, and suppressing those that overlap.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{Bounds, RoiAlign, Suppress};
use bayplan_kernels::element::Element;
use bayplan_kernels::{Cpu, Isa};
use bayplan_tensor::TensorViewMut;
use bayplan_tensor::scalar::ReadScalars;

use super::{Inputs, Kernel, Shapes};

/// A task pools about this many numbers.
const POOLED_PER_TASK: usize = 2048;
/// Scores and boxes are tested this many at a time.
const TESTED: usize = 32;
/// The best candidates are sorted first, since the others are rarely reached.
const FIRST_SORTED: usize = 256;

impl Kernel for RoiAlign {
    fn describe(&self) -> String {
        "roi align".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (cpu, views, channels) = (inputs.cpu, inputs.views, result.shape()[3]);
        // All bins of a region fail alike.
        for region in 0..result.shape()[0] {
            self.bin(views, region * self.rows * self.columns)?;
        }
        let (images, chunk_len) = (inputs.floats(0)?, POOLED_PER_TASK.next_multiple_of(channels));
        cpu.threads.for_each_chunk(result.into_slice::<f32>()?, chunk_len, |start, chunk| {
            for (index, totals) in (start / channels..).zip(chunk.chunks_exact_mut(channels)) {
                let bin = self.bin(views, index).expect("its region was checked");
                totals.fill(bin.initial as f32);
                for (pixel, weight) in bin.taps() {
                    let (each, weight) =
                        (totals.iter_mut().zip(&images[pixel * channels..]), weight as f32);
                    cpu.isa.run_plain(
                        #[inline(always)]
                        || match self.max {
                            // A pixel of weight zero is not read, or a NaN in it would spread.
                            false if weight == 0.0 => {}
                            true if weight == 0.0 => {
                                each.for_each(|(total, _)| *total = total.max(0.0))
                            }
                            true => each.for_each(|(total, x)| *total = total.max(weight * x)),
                            false => each.for_each(|(total, x)| *total += weight * x),
                        },
                    );
                }
                totals.iter_mut().for_each(|total| *total /= bin.divisor as f32);
            }
        });
        Ok(())
    }
}

impl Kernel for Suppress {
    fn describe(&self) -> String {
        "suppress".to_owned()
    }

    fn scratch_bytes(&self, _: &Cpu, shapes: Shapes<'_>) -> usize {
        let count = shapes.operand(1)[2];
        count * size_of::<u64>() + count.div_ceil(TESTED) * size_of::<Kept>()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (isa, classes, count) =
            (inputs.cpu.isa, inputs.views[1].shape()[1], inputs.views[1].shape()[2]);
        if count == 0 || u32::try_from(count).is_err() {
            return inputs.run_reference(*self, result);
        }
        let most = inputs.views[2].get(0).to_int().clamp(0, count as i128) as usize;
        let [greatest_overlap, score_to_beat] =
            [3, 4].map(|at| inputs.views[at].get(0).to_f64() as f32);
        let (keys, kept) = scratch.split_at_mut(count * size_of::<u64>());
        let kept =
            bytemuck::cast_slice_mut(&mut kept[..count.div_ceil(TESTED) * size_of::<Kept>()]);
        let (keys, list) = (bytemuck::cast_slice_mut(keys), result.into_slice::<i64>()?);
        let mut total = 0;
        for (row, scores) in inputs.floats(1)?.chunks_exact(count).enumerate() {
            let boxes = &inputs.elements::<[f32; 4]>(0)[row / classes * count..];
            let mut found = 0;
            for index in best_first(candidates(isa, scores, score_to_beat, keys)) {
                if found == most {
                    break;
                }
                let own = self.bounds(boxes[index]);
                if !overlaps_any(isa, (kept, found), own, greatest_overlap) {
                    let sides = [own[0].0, own[0].1, own[1].0, own[1].1];
                    kept[found / TESTED]
                        .iter_mut()
                        .zip(sides)
                        .for_each(|(all, side)| all[found % TESTED] = side);
                    (list[1 + total], total, found) =
                        ((row * count + index) as i64, total + 1, found + 1);
                }
            }
        }
        list[0] = total as i64;
        list[1 + total..].fill(0);
        Ok(())
    }
}

/// The four sides of some boxes.
type Kept = [[f32; TESTED]; 4];

/// For each score that is high enough, a key that has its index and sorts the best first.
fn candidates<'a>(isa: Isa, scores: &[f32], to_beat: f32, keys: &'a mut [u64]) -> &'a mut [u64] {
    let mut found = 0;
    isa.run_plain(
        #[inline(always)]
        || {
            for (first, scores) in (0..).step_by(TESTED).zip(scores.chunks(TESTED)) {
                if scores.iter().fold(false, |any, &score| any | (score > to_beat)) {
                    for (index, &score) in (first..).zip(scores) {
                        keys[found] = !score.rank() << 32 | index;
                        found += usize::from(score > to_beat);
                    }
                }
            }
        },
    );
    &mut keys[..found]
}

fn best_first(mut keys: &mut [u64]) -> impl Iterator<Item = usize> {
    let batches =
        std::iter::successors(Some(FIRST_SORTED), |len| Some(4 * len)).map_while(move |len| {
            if len < keys.len() {
                keys.select_nth_unstable(len);
            }
            let batch = keys.split_off_mut(..len.min(keys.len())).filter(|it| !it.is_empty())?;
            batch.sort_unstable();
            Some(batch)
        });
    batches.flatten().map(|key| *key as u32 as usize)
}

fn overlaps_any(isa: Isa, (kept, count): (&[Kept], usize), own: Bounds, greatest: f32) -> bool {
    isa.run_plain(
        #[inline(always)]
        || {
            for (first, [a, b, c, d]) in (0..count).step_by(TESTED).zip(kept) {
                let mut any = false;
                for at in 0..TESTED {
                    let overlap = Suppress::overlap([(a[at], b[at]), (c[at], d[at])], own);
                    any |= (first + at < count) & (overlap > greatest);
                }
                if any {
                    return true;
                }
            }
            false
        },
    )
}

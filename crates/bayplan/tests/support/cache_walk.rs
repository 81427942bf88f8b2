//! A seeded walk through all that can happen to a context's cache.

use bayplan::{Context, Tensor};

use crate::support::random_tensor;

pub const CACHE: &str = "past_key_values.k";

pub fn first_rows(cache: &Tensor, rows: usize) -> Tensor {
    let &[batch, heads, len, depth] = cache.shape() else { panic!("a cache has four axes") };
    let (rows, values) = (rows.min(len), cache.as_slice::<f32>().unwrap());
    let kept = values.chunks((len * depth).max(1)).flat_map(|head| &head[..rows * depth]);
    Tensor::new(&[batch, heads, rows, depth], &Vec::from_iter(kept.copied())).unwrap()
}

/// Runs, cuts, resets and replaces the cache, which begins as `cache`, and makes runs fail.
///
/// `run` does one run, and returns what the reference makes of the cache that it is given.
pub fn walk(
    (context, rng): (&mut Context, &mut fastrand::Rng),
    mut cache: Tensor,
    run: impl Fn(&mut Context, &mut fastrand::Rng, Tensor) -> Tensor,
    fail: impl Fn(&mut Context, &mut fastrand::Rng),
) {
    for turn in 0..60 {
        match rng.u8(..10) {
            0 => {
                context.reset_state();
                cache = first_rows(&cache, 0);
            }
            1 => {
                let len = rng.usize(..12);
                context.truncate_state(len).unwrap();
                cache = first_rows(&cache, len);
            }
            2 => {
                let mut shape = cache.shape().to_vec();
                shape[2] = rng.usize(..200);
                cache = random_tensor(turn, &shape);
                context.set_state(CACHE, cache.view()).unwrap();
            }
            3 => fail(context, rng),
            4 => context.release_memory(),
            _ => {
                cache = run(context, rng, cache);
                assert_eq!(context.state(CACHE).unwrap().unwrap(), cache);
            }
        }
        assert_eq!(context.state_len(), cache.shape()[2]);
    }
}

//! Random programs, against running their tasks one by one on plain vectors.

use fastrand::Rng;

use super::*;

/// Reads the element before and the one below, as far as there are any.
const MIX: &str = "fn kernel(y: u32, x: u32) {
    let around = old(y, max(x, 1) - 1) + 3 * old(min(y + 1, old_shape()[0] - 1), x);
    set_next(y, x, 5 * next(y, x) + around + params.salt);
}";

fn random_box(rng: &mut Rng, shape: [usize; 2]) -> Bounds<2> {
    Bounds::from(shape.map(|len| {
        let start = if rng.bool() { 0 } else { rng.usize(..len) };
        start..if rng.bool() { len } else { rng.usize(start..=len) }
    }))
}

fn run(queue: &mut Queue, mut rng: Rng) -> Result<()> {
    let shape @ [height, width] = [rng.usize(1..90), rng.usize(1..50)];
    let mut plain = [(); 2].map(|()| Vec::from_iter((0..height * width).map(|_| rng.u32(..))));
    let buffers = [
        queue.buffer_from("a", shape, plain[0].clone())?,
        queue.buffer_from("b", shape, plain[1].clone())?,
    ];
    for _ in 0..14 {
        let (part, from, to) = (random_box(&mut rng, shape), rng.usize(..2), rng.usize(..2));
        let (salt, next) = (rng.u32(..), buffers[to].read_write(Mapper::one_to_one()));
        match rng.usize(..7) {
            0 => {
                let expected = part.indices().map(|[y, x]| plain[to][y * width + x]);
                assert_eq!(queue.fence_part(&buffers[to], part)?.wait()?, Vec::from_iter(expected));
            }
            1 => {
                part.indices().for_each(|[y, x]| plain[to][y * width + x] ^= salt);
                queue.host_task("flip", part).run(next, move |chunk, mut next| {
                    chunk.indices().for_each(|index| next[index] ^= salt);
                })?;
            }
            _ => {
                let old = plain[from].clone();
                for [y, x] in part.indices() {
                    let (before, below) = (x.max(1) - 1, (y + 1).min(height - 1));
                    let next = &mut plain[to][y * width + x];
                    let terms =
                        [(5, *next), (1, old[y * width + before]), (3, old[below * width + x])];
                    let terms = terms.map(|(factor, value)| value.wrapping_mul(factor));
                    *next = terms.into_iter().fold(salt, u32::wrapping_add);
                }
                let mappers = [Mapper::neighborhood, Mapper::neighborhood_along_axes];
                let old = buffers[from].read(mappers[rng.usize(..2)]([1, 1]));
                let task = queue.kernel("mix", part).oversubscribe(rng.usize(1..3));
                let task = if rng.bool() { task.split_2d() } else { task };
                task.run_wgsl(
                    (old, next),
                    Wgsl::new(MIX, ["old", "next"]).parameter("salt", salt),
                )?;
            }
        }
    }
    assert_eq!(buffers.each_ref().map(|buffer| values(queue, buffer)), plain);
    Ok(())
}

#[test]
#[ignore = "needs a GPU adapter"]
fn any_boxes_splits_devices_and_nodes_give_the_result_of_one_by_one() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let options = on_gpus(rng.usize(1..=3))
            .growth([Growth::Exact, Growth::Geometric][rng.usize(..2)])
            .lookahead([Lookahead::None, Lookahead::Auto][rng.usize(..2)]);
        simulate(rng.usize(1..=2), &options, |queue| run(queue, rng.clone())).unwrap();
    }
}

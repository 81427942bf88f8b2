//! Kernels that index their views, beside the same with rows.

use std::time::Instant;

use bayplan_queue::{Buffer, Chunk, Mapper, Options, Queue, Result, View, ViewMut};

const SIDE: usize = 512;
const STEPS: usize = 100;
const ROUNDS: usize = 9;

type Views<'a> = (View<'a, f32, 2>, ViewMut<'a, f32, 2>);

struct Grids {
    queue: Queue,
    now: Buffer<f32, 2>,
    next: Buffer<f32, 2>,
}

impl Grids {
    /// The seconds for a kernel over all but the edges.
    fn time(
        &mut self,
        kernel: impl Fn(Chunk<2>, Views<'_>) + Copy + Send + Sync + 'static,
    ) -> Result<f64> {
        let start = Instant::now();
        for _ in 0..STEPS {
            let accesses = (
                self.now.read(Mapper::neighborhood([1, 1])),
                self.next.read_write(Mapper::one_to_one()),
            );
            self.queue.kernel("step", [1..SIDE - 1, 1..SIDE - 1]).run(accesses, kernel)?;
        }
        self.queue.wait().map(|()| start.elapsed().as_secs_f64())
    }

    fn race(
        &mut self,
        name: &str,
        indexed: impl Fn(Chunk<2>, Views<'_>) + Copy + Send + Sync + 'static,
        with_rows: impl Fn(Chunk<2>, Views<'_>) + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        let ratios = (0..ROUNDS).map(|_| Ok(self.time(indexed)? / self.time(with_rows)?));
        let mut ratios = ratios.collect::<Result<Vec<_>>>()?;
        ratios.sort_by(f64::total_cmp);
        println!("{name}: indexing takes {:.2}x the time of rows", ratios[ROUNDS / 2]);
        Ok(())
    }
}

fn main() -> Result<()> {
    let mut queue = Queue::new(&Options::new().threads(1))?;
    let now = queue.buffer_from("now", [SIDE, SIDE], vec![1.0; SIDE * SIDE])?;
    let next = queue.buffer_from("next", [SIDE, SIDE], vec![1.0; SIDE * SIDE])?;
    let mut grids = Grids { queue, now, next };
    grids.race(
        "each element",
        |chunk, (now, mut next)| {
            for y in chunk.range(0) {
                for x in chunk.range(1) {
                    next[[y, x]] += 2.0 * now[[y, x]];
                }
            }
        },
        |chunk, (now, mut next)| {
            let (x, len) = (chunk.start()[1], chunk.shape()[1]);
            for y in chunk.range(0) {
                let pairs = next.row_mut([y, x], len).iter_mut().zip(now.row([y, x], len));
                pairs.for_each(|(next, now)| *next += 2.0 * now);
            }
        },
    )?;
    grids.race(
        "five points",
        |chunk, (now, mut next)| {
            for y in chunk.range(0) {
                for x in chunk.range(1) {
                    let around =
                        now[[y - 1, x]] + now[[y + 1, x]] + now[[y, x - 1]] + now[[y, x + 1]];
                    next[[y, x]] = 0.25 * around + now[[y, x]] - next[[y, x]];
                }
            }
        },
        |chunk, (now, mut next)| {
            let (x, len) = (chunk.start()[1], chunk.shape()[1]);
            for y in chunk.range(0) {
                let (above, below) = (now.row([y - 1, x], len), now.row([y + 1, x], len));
                let (row, next) = (now.row([y, x - 1], len + 2), next.row_mut([y, x], len));
                for (((next, above), below), row) in
                    next.iter_mut().zip(above).zip(below).zip(row.windows(3))
                {
                    *next = 0.25 * (above + below + row[0] + row[2]) + row[1] - *next;
                }
            }
        },
    )
}

//! The wave equation on a square grid, by finite differences.

use bayplan::queue::{Buffer, Mapper, Queue, Result, Wgsl};

/// The square of the time step over the grid's spacing.
const COURANT: f32 = 0.25 * 0.25;

/// Submits `steps` steps on a grid of `size` by `size`, and returns the heights after the last.
pub fn submit(queue: &mut Queue, size: usize, steps: usize) -> Result<Buffer<f32, 2>> {
    if queue.has_gpus() {
        return submit_to_gpus(queue, size, steps);
    }
    let shape = [size, size];
    let (mut now, mut past) = (queue.buffer("u", shape)?, queue.buffer("up", shape)?);
    queue.kernel("drop", shape).run(
        now.discard_write(Mapper::one_to_one()),
        move |chunk, mut now| {
            chunk.indices().for_each(|index| now[index] = droplet(index, size));
        },
    )?;
    queue
        .kernel("zero", shape)
        .run(past.discard_write(Mapper::one_to_one()), |_, mut past| past.fill(0.0))?;
    // The water starts at rest.
    update(queue, "start", &now, &past, |now, _, curvature| now + 0.5 * curvature)?;
    for _ in 0..steps {
        update(queue, "step", &now, &past, leapfrog)?;
        std::mem::swap(&mut now, &mut past);
    }
    Ok(now)
}

/// The same, with kernels in WGSL.
fn submit_to_gpus(queue: &mut Queue, size: usize, steps: usize) -> Result<Buffer<f32, 2>> {
    let shape = [size, size];
    let (mut now, mut past) = (queue.buffer("u", shape)?, queue.buffer("up", shape)?);
    let kernel = |source| Wgsl::new(source, ["now", "past"]);
    let both = (now.discard_write(Mapper::one_to_one()), past.discard_write(Mapper::one_to_one()));
    queue.kernel("drop", shape).run_wgsl(both, kernel(include_str!("drop.wgsl")))?;

    let mut update = |name, now: &Buffer<f32, 2>, past: &Buffer<f32, 2>, is_start: bool| {
        let neighbours = now.read(Mapper::neighborhood_along_axes([1, 1]));
        let accesses = (neighbours, past.read_write(Mapper::one_to_one()));
        let update = kernel(include_str!("update.wgsl"))
            .parameter("courant", COURANT)
            .parameter("is_start", u32::from(is_start));
        queue.kernel(name, shape).run_wgsl(accesses, update)
    };
    update("start", &now, &past, true)?;
    for _ in 0..steps {
        update("step", &now, &past, false)?;
        std::mem::swap(&mut now, &mut past);
    }
    Ok(now)
}

pub fn droplet([y, x]: [usize; 2], size: usize) -> f32 {
    let (centre, width) = (size as f32 / 4.0, size as f32 / 8.0);
    let (dx, dy) = (x as f32 - centre, y as f32 - centre);
    (-(dx * dx + dy * dy) / (2.0 * width * width)).exp()
}

pub fn leapfrog(now: f32, past: f32, curvature: f32) -> f32 {
    2.0 * now - past + curvature
}

fn update(
    queue: &mut Queue,
    name: &str,
    now: &Buffer<f32, 2>,
    past: &Buffer<f32, 2>,
    rule: impl Fn(f32, f32, f32) -> f32 + Copy + Send + Sync + 'static,
) -> Result<()> {
    let [height, width] = now.shape();
    let accesses =
        (now.read(Mapper::neighborhood_along_axes([1, 1])), past.read_write(Mapper::one_to_one()));
    queue.kernel(name, [height, width]).run(accesses, move |chunk, (now, mut past)| {
        for y in chunk.range(0) {
            let rows = [y.saturating_sub(1), y, (y + 1).min(height - 1)];
            update_row(rows.map(|y| now.row([y, 0], width)), past.row_mut([y, 0], width), rule);
        }
    })
}

/// Replaces each of `past` with `rule` of the height now, itself and the curvature.
pub fn update_row(
    [above, row, below]: [&[f32]; 3],
    past: &mut [f32],
    rule: impl Fn(f32, f32, f32) -> f32,
) {
    let next = |past: f32, [above, below]: [f32; 2], [left, now, right]: [f32; 3]| {
        let (down, across) = ((below - now) - (now - above), (right - now) - (now - left));
        rule(now, past, COURANT * down + COURANT * across)
    };
    let last = row.len() - 1;
    for x in (0..=last).step_by(last.max(1)) {
        let neighbours = [x.saturating_sub(1), x, last.min(x + 1)];
        past[x] = next(past[x], [above[x], below[x]], neighbours.map(|x| row[x]));
    }
    // Between the two ends nothing is clamped, and slices in step vectorise.
    let columns = past[1..].iter_mut().zip(&above[1..]).zip(&below[1..]);
    for (((past, &above), &below), across) in columns.zip(row.windows(3)) {
        *past = next(*past, [above, below], [across[0], across[1], across[2]]);
    }
}

//! The access pattern of a time-dependent radiosity solver: each step reads all that came before.

use bayplan::queue::{Buffer, Chunk, Mapper, Queue, Result, Wgsl};

/// Submits `steps` steps for `size` patches, and returns the light on each patch in each step.
pub fn submit(queue: &mut Queue, size: usize, steps: usize) -> Result<Buffer<f32, 2>> {
    let coupling = queue.buffer_from("k", [size, size], vec![1.0_f32; size * size])?;
    let light = queue.buffer_from("rad", [steps, size], vec![0.0_f32; steps * size])?;
    if queue.has_gpus() {
        return submit_to_gpus(queue, &coupling, &light).map(|()| light);
    }
    let first = light.discard_write(Mapper::custom(|chunk: Chunk<1>| [0..1, chunk.range(0)]));
    queue.kernel("emit", [size]).run(first, |_, mut first| first.fill(1.0))?;

    for step in 1..steps {
        let accesses = (
            coupling.read(Mapper::one_to_one()),
            light.read(Mapper::fixed([0..step, 0..size])),
            light.discard_write(Mapper::custom(move |chunk: Chunk<2>| {
                [step..step + 1, chunk.range(0)]
            })),
        );
        queue.kernel("step", [size, size]).run(
            accesses,
            move |chunk, (coupling, earlier, mut next)| {
                let patches = chunk.range(0);
                let next = next.row_mut([step, patches.start], patches.len());
                next.fill(0.0);
                for time in 0..step {
                    let row = earlier.row([time, patches.start], patches.len());
                    next.iter_mut().zip(row).for_each(|(sum, light)| *sum += light);
                }
                for (light, patch) in next.iter_mut().zip(patches) {
                    let mean_coupling =
                        coupling.row([patch, 0], size).iter().sum::<f32>() / size as f32;
                    *light = *light / step as f32 * mean_coupling;
                }
            },
        )?;
    }
    Ok(light)
}

/// The same, with kernels in WGSL. Those are called for each index, so the range is the patches.
pub fn submit_to_gpus(
    queue: &mut Queue,
    coupling: &Buffer<f32, 2>,
    light: &Buffer<f32, 2>,
) -> Result<()> {
    let [steps, size] = light.shape();
    let row = |step| {
        light.discard_write(Mapper::custom(move |chunk: Chunk<1>| [step..step + 1, chunk.range(0)]))
    };
    let emit = Wgsl::new("fn kernel(at: u32) { set_first(0, at, 1.0); }", ["first"]);
    queue.kernel("emit", [size]).run_wgsl(row(0), emit)?;

    let kernel = Wgsl::new(include_str!("step.wgsl"), ["coupling", "earlier", "next"]);
    for step in 1..steps {
        let accesses = (
            coupling.read(Mapper::custom(move |chunk: Chunk<1>| [chunk.range(0), 0..size])),
            light.read(Mapper::fixed([0..step, 0..size])),
            row(step),
        );
        let kernel = kernel.clone().parameter("step", step as u32);
        queue.kernel("step", [size]).run_wgsl(accesses, kernel)?;
    }
    Ok(())
}

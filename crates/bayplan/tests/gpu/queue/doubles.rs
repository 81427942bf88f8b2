//! Elements and parameters of `f64`.

use super::*;

const SOURCE: &str = "fn kernel(y: u32, x: u32) {
    let value = now(y, max(x, 1) - 1) * params.scale + f64(params.offset);
    set_next(y, x, value);
    combine_total(value);
}";

fn submit(queue: &mut Queue, numbers: &[f64]) -> Result<(Buffer<f64, 2>, Buffer<f64, 0>)> {
    let now = queue.buffer_from("now", [40, 50], numbers)?;
    let (next, total) = (queue.buffer("next", [40, 50])?, queue.buffer("total", [])?);
    let accesses = (
        now.read(Mapper::neighborhood([0, 1])),
        next.discard_write(Mapper::one_to_one()),
        total.discard_reduce(0.0, |a, b| a + b),
    );
    let kernel =
        Wgsl::new(SOURCE, ["now", "next"]).parameter("offset", 1).parameter_f64("scale", 1e-10);
    queue
        .kernel("scale", [40, 50])
        .split_2d()
        .run_wgsl(accesses, kernel.reduction("total", "a + b"))?;
    Ok((next, total))
}

#[test]
#[ignore = "needs a GPU adapter"]
fn doubles_keep_the_digits_that_floats_would_lose() {
    let (numbers, mut queue) =
        (Vec::from_iter((0..2000).map(f64::from)), Queue::new(&on_gpus(2)).unwrap());
    let outcome = submit(&mut queue, &numbers);
    if !bayplan_gpu::Adapter::best().unwrap().abilities.has_f64 {
        return assert_fails(outcome, ErrorKind::Argument, &["`f64`"]);
    }
    let (next, total) = outcome.unwrap();
    let expected =
        Vec::from_iter((0..2000).map(|at| numbers[at - usize::from(at % 50 > 0)] * 1e-10 + 1.0));
    // A part of each row is copied by a shader, and not by commands.
    let part = queue.fence_part(&next, [0..40, 3..9]).unwrap().wait().unwrap();
    let wanted = expected.chunks(50).flat_map(|row| &row[3..9]);
    assert!(part.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-15));
    assert!((values(&mut queue, &total)[0] - expected.iter().sum::<f64>()).abs() < 1e-9);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_gpu_without_doubles_refuses_them() {
    let mut adapter = bayplan_gpu::Adapter::best().unwrap().clone();
    adapter.abilities.has_f64 = false;
    let mut queue =
        Queue::new(&defaults().gpus([bayplan_gpu::Gpu::open(&adapter).unwrap()])).unwrap();
    assert_fails(
        submit(&mut queue, &[0.0; 2000]),
        ErrorKind::Argument,
        &["`scale`", "`f64`", "lacks"],
    );
}

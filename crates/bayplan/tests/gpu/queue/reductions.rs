//! Reductions in WGSL.

use super::*;

const SOURCE: &str = "fn kernel(y: u32, x: u32) {
    if grid(y, x) == 0 { return; }
    combine_sum(grid(y, x));
    combine_least(f32(grid(y, x)));
}";

#[test]
#[ignore = "needs a GPU adapter"]
fn reductions_agree_with_a_loop_on_any_devices_and_nodes() {
    let mut rng = fastrand::Rng::with_seed(0);
    // Under the budget, the results of all workgroups do not fit the staging buffer at once.
    let cases = [
        (1, 1, [1, 1], usize::MAX),
        (1, 3, [7, 333], usize::MAX),
        (2, 2, [301, 70], usize::MAX),
        (1, 1, [600, 150], 400_000),
        (1, 1, [1030, 1027], usize::MAX),
    ];
    for (nodes, devices, shape, budget) in cases {
        let numbers = Vec::from_iter((0..shape[0] * shape[1]).map(|_| rng.i32(-1000..1000)));
        let program = |queue: &mut Queue| {
            let grid = queue.buffer_from("grid", shape, numbers.clone())?;
            let (sum, least) = (queue.buffer_from("sum", [], [5])?, queue.buffer("least", [])?);
            let accesses = (
                sum.reduce(0, |a, b| a + b),
                grid.read(Mapper::one_to_one()),
                least.discard_reduce(f32::INFINITY, f32::min),
            );
            let kernel = Wgsl::new(SOURCE, ["grid"])
                .reduction("sum", "a + b")
                .reduction("least", "min(a, b)");
            queue.kernel("reduce", shape).run_wgsl(accesses, kernel)?;
            Ok((values(queue, &sum)[0], values(queue, &least)[0]))
        };
        let expected = (5 + numbers.iter().sum::<i32>(), *numbers.iter().min().unwrap() as f32);
        let found = simulate(nodes, &on_gpus(devices).memory_budget(budget), program).unwrap();
        assert_eq!(found, vec![expected; nodes], "{shape:?}");
    }
}

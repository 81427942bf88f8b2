//! Halos that travel while kernels run.

use super::*;

#[test]
#[ignore = "needs a GPU adapter"]
fn the_interior_of_a_share_neither_waits_for_a_halo_nor_holds_one_up() {
    const SHAPE: [usize; 2] = [1024, 512];
    const STEPS: usize = 3;
    let source = "fn kernel(y: u32, x: u32) {
        set_next(y, x, now(max(y, 1) - 1, x) + now(min(y + 1, 1023), x));
    }";
    let mut queue = Queue::new(&on_gpus(2).record(true)).unwrap();
    let (mut now, mut next) =
        (queue.buffer("a", SHAPE).unwrap(), queue.buffer("b", SHAPE).unwrap());
    let mut expected = Vec::from_iter(0..(SHAPE[0] * SHAPE[1]) as u32);
    number(&mut queue, &now, SHAPE).unwrap();
    for _ in 0..STEPS {
        let accesses =
            (now.read(Mapper::neighborhood([1, 0])), next.discard_write(Mapper::one_to_one()));
        queue.kernel("add", SHAPE).run_wgsl(accesses, Wgsl::new(source, ["now", "next"])).unwrap();
        std::mem::swap(&mut now, &mut next);
        let rows = Vec::from_iter(expected.chunks(SHAPE[1]));
        let sums = |y: usize| {
            rows[y.saturating_sub(1)].iter().zip(rows[(y + 1).min(1023)]).map(|(a, b)| a + b)
        };
        expected = (0..SHAPE[0]).flat_map(sums).collect();
    }
    queue.wait().unwrap();

    let record = queue.record().unwrap();
    let graph = record.instructions();
    let launches = Vec::from_iter(graph.of_kind(InstructionKind::Kernel));
    // Each device has a border and an interior in each step.
    assert_eq!(launches.len(), 2 + 4 * STEPS);
    let last_halos = Vec::from_iter(graph.of_kind(InstructionKind::Copy).skip(2 * (STEPS - 1)));
    let is_beside_halos = |launch: &&_| {
        last_halos
            .iter()
            .all(|halo| !graph.precedes(halo, *launch) && !graph.precedes(*launch, halo))
    };
    assert_eq!(
        (last_halos.len(), launches.iter().filter(|it| is_beside_halos(it)).count()),
        (2, 4)
    );
    assert!(values(&mut queue, &now) == expected);
}

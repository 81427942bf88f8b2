//! Ranks, types, parameters and sizes.

use super::*;

/// Adds each index's position among those of the buffer to its element, in a box away from 0.
fn check_rank<const N: usize>(queue: &mut Queue, shape: [usize; N]) {
    let names = Vec::from_iter((0..N).map(|axis| format!("a{axis}")));
    let typed = Vec::from_iter(names.iter().map(|name| format!("{name}: u32"))).join(", ");
    let step = |so_far, axis| format!("({so_far}) * cell_shape()[{axis}] + a{axis}");
    let (position, index) = ((0..N).fold("0u".to_owned(), step), names.join(", "));
    let value = format!("cell({index}) - i32({position})");
    let arguments = [names, vec![value]].concat().join(", ");
    let kernel = Wgsl::new(format!("fn kernel({typed}) {{ set_cell({arguments}); }}"), ["cell"]);

    let cells = queue.buffer_from("cells", shape, vec![-7; shape.iter().product()]).unwrap();
    let task = queue.kernel("subtract", shape.map(|len| 1..len));
    task.run_wgsl(cells.read_write(Mapper::one_to_one()), kernel).unwrap();
    let indices = (0..).zip(Bounds::from_shape(shape).indices());
    let expected = indices.map(|(at, index)| if index.contains(&0) { -7 } else { -7 - at });
    assert_eq!(values(queue, &cells), Vec::from_iter(expected), "{shape:?}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn accessors_take_the_buffers_own_indices_at_every_rank() {
    let queue = &mut Queue::new(&on_gpus(2)).unwrap();
    check_rank(queue, []);
    check_rank(queue, [700]);
    check_rank(queue, [600, 3]);
    check_rank(queue, [4, 9, 70]);
    check_rank(queue, [3, 4, 5, 6]);
    check_rank(queue, [3, 2, 4, 3, 5]);
    check_rank(queue, [4, 3, 5, 3, 4, 3]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn parameters_keep_their_types_and_their_last_values() {
    let mut queue = Queue::new(&on_gpus(1)).unwrap();
    let sums = queue.buffer::<f32, 1>("sums", [600]).unwrap();
    let source = "fn kernel(at: u32) { set_sums(at, params.a + f32(params.b) + f32(params.c)); }";
    let kernel = Wgsl::new(source, ["sums"]).parameter("a", 9).parameter("b", -3);
    // These are more launches than may be in flight.
    for at in 0..600 {
        let kernel = kernel.clone().parameter("c", at as u32).parameter("a", 0.5);
        let access = sums.discard_write(Mapper::one_to_one());
        queue.kernel("add", at..at + 1).run_wgsl(access, kernel).unwrap();
    }
    assert_eq!(values(&mut queue, &sums), Vec::from_iter((0..600).map(|at| at as f32 - 2.5)));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_large_chunk_runs_each_index_once_and_comes_back_in_pieces() {
    let (mut queue, shape) = (Queue::new(&on_gpus(1)).unwrap(), [2001, 1100]);
    let grid = queue.buffer_from("grid", shape, vec![1_u32; 2001 * 1100]).unwrap();
    let source = "fn kernel(y: u32, x: u32) { set_grid(y, x, grid(y, x) + y * 1100 + x - 1); }";
    let access = grid.read_write(Mapper::one_to_one());
    queue.kernel("number", shape).run_wgsl(access, Wgsl::new(source, ["grid"])).unwrap();
    assert_counts_up(&values(&mut queue, &grid), 2001 * 1100);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_range_can_have_more_groups_than_one_dispatch() {
    let (mut queue, rows) = (Queue::new(&on_gpus(1)).unwrap(), 300_000);
    let counts = queue.buffer_from("counts", [rows], vec![0_u32; rows]).unwrap();
    let source = "fn kernel(y: u32, x: u32) { if x == 31 { set_counts(y, counts(y) + y); } }";
    let access = counts.read_write(Mapper::custom(|chunk: Chunk<2>| chunk.range(0)));
    queue.kernel("count", [rows, 32]).run_wgsl(access, Wgsl::new(source, ["counts"])).unwrap();
    assert_counts_up(&values(&mut queue, &counts), rows);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_vast_buffer_takes_only_the_box_that_is_touched() {
    let (mut queue, far) = (Queue::new(&on_gpus(2)).unwrap(), u32::MAX as usize);
    let vast = queue.buffer::<u32, 2>("vast", [1 << 20, far]).unwrap();
    let corner = [999_990..1_000_000, far - 7..far];
    let source = "fn kernel(y: u32, x: u32) { set_vast(y, x, x - y); }";
    let access = vast.discard_write(Mapper::one_to_one());
    queue.kernel("mark", corner.clone()).run_wgsl(access, Wgsl::new(source, ["vast"])).unwrap();
    let expected = Bounds::from(corner.clone()).indices().map(|[y, x]| (x - y) as u32);
    assert_eq!(queue.fence_part(&vast, corner).unwrap().wait().unwrap(), Vec::from_iter(expected));
}

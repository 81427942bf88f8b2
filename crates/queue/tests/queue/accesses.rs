//! What closures get.

use std::sync::mpsc;

use bayplan_queue::*;

use crate::support::*;

#[test]
fn a_buffer_has_up_to_six_axes() {
    for growth in [Growth::Exact, Growth::InPlace] {
        let mut queue = Queue::new(&options(growth, Lookahead::Auto).devices(4)).unwrap();
        let shape = [4, 4, 2, 3, 2, 5];
        let buffer = queue.buffer::<usize, 6>("digits", shape).unwrap();
        let number = |index: [usize; 6]| index.iter().fold(0, |number, digit| 10 * number + digit);
        let write = move |chunk: Chunk<6>, mut it: ViewMut<'_, usize, 6>| {
            chunk.indices().for_each(|index| it[index] = number(index));
        };
        queue
            .kernel("write", shape)
            .split_2d()
            .run(buffer.discard_write(Mapper::one_to_one()), write)
            .unwrap();
        let part = queue.fence_part(&buffer, [1..3, 2..3, 0..1, 1..3, 1..2, 3..5]).unwrap();
        let expected = [120113, 120114, 120213, 120214, 220113, 220114, 220213, 220214];
        assert_eq!(part.wait().unwrap(), expected);
    }
}

#[test]
fn even_split_gives_each_index_a_slab() {
    let mut queue = Queue::new(&defaults().devices(3)).unwrap();
    let buffer = queue.buffer::<u8, 2>("owners", [5, 2]).unwrap();
    let mark = |chunk: Chunk<1>, mut slab: ViewMut<'_, u8, 2>| {
        slab.as_mut_slice().unwrap().fill(chunk.start()[0] as u8);
    };
    queue.kernel("mark", 4..7).run(buffer.discard_write(Mapper::even_split()), mark).unwrap();
    assert_eq!(queue.fence(&buffer).unwrap().wait().unwrap(), [4, 4, 4, 4, 5, 5, 5, 5, 6, 6]);
}

#[test]
fn a_view_is_a_slice_only_without_gaps() {
    let mut queue = Queue::new(&defaults()).unwrap();
    let buffer = queue.buffer_from("grid", [3, 3], Vec::from_iter(0..9_u8)).unwrap();
    let parts = [[1..3, 0..3], [1..2, 1..3], [0..2, 0..2], [1..1, 0..3]];
    let accesses = Vec::from(parts.map(|part| buffer.read(Mapper::fixed(part))));
    let check = |views: Vec<View<'_, u8, 2>>| {
        let expected: [Option<&[u8]>; 4] =
            [Some(&[3, 4, 5, 6, 7, 8]), Some(&[4, 5]), None, Some(&[])];
        assert_eq!(Vec::from_iter(views.iter().map(View::as_slice)), expected);
        assert_eq!(
            (views[2].row([1, 0], 2), views[2].bounds()),
            (&[3, 4][..], Bounds::from_shape([2, 2]))
        );
        Ok(())
    };
    queue.once("look", accesses, check).unwrap();
    queue.wait().unwrap();
}

#[test]
fn a_discarding_write_keeps_what_the_task_also_reads() {
    let mut queue = Queue::new(&exact(Lookahead::None).devices(2)).unwrap();
    let buffer = queue.buffer_from("line", [2], [5_u8, 6]).unwrap();
    let other = Mapper::custom(|chunk: Chunk<1>| 2 - chunk.range(0).end..2 - chunk.range(0).start);
    let accesses = (buffer.read(other), buffer.discard_write(Mapper::one_to_one()));
    queue.kernel("write nothing", [2]).run(accesses, |_, _| ()).unwrap();
    assert_eq!(queue.fence(&buffer).unwrap().wait().unwrap(), [5, 6]);
}

#[test]
fn a_float_reduction_has_the_same_bits_at_any_thread_count() {
    let sum = |threads| {
        let mut queue = Queue::new(&defaults().threads(threads)).unwrap();
        let sum = queue.buffer_from("sum", [], [1.0_f32]).unwrap();
        let task = queue.kernel("harmonic", 2..100_001);
        task.run(sum.reduce(0.0, |a, b| a + b), |chunk, mut sum| {
            chunk.range(0).for_each(|at| sum.combine(1.0 / at as f32));
        })
        .unwrap();
        queue.fence(&sum).unwrap().wait().unwrap()[0]
    };
    assert!((sum(1) - 12.090_146).abs() < 1e-4);
    assert_eq!([sum(2), sum(5)].map(f32::to_bits), [sum(1).to_bits(); 2]);
}

#[test]
fn host_tasks_with_a_side_effect_keep_their_order() {
    let mut queue = Queue::new(&defaults()).unwrap();
    let log = queue.host_object(Vec::new());
    for step in 0..200 {
        queue
            .host_task("note", [1])
            .run(log.side_effect(), move |_, mut log| log.push(step))
            .unwrap();
    }
    assert_eq!(queue.fence_object(&log).unwrap().wait().unwrap(), Vec::from_iter(0..200));
}

#[test]
fn a_fence_waits_only_for_its_data() {
    let mut queue = Queue::new(&defaults()).unwrap();
    let buffer = queue.buffer::<u8, 1>("halves", [2]).unwrap();
    let (open, gate) = mpsc::channel();
    let slow = move |mut half: ViewMut<'_, u8, 1>| {
        half.fill(gate.recv()?);
        Ok(())
    };
    queue.once("slow", buffer.discard_write(Mapper::fixed(0..1)), slow).unwrap();
    queue
        .kernel("quick", 1..2)
        .run(buffer.discard_write(Mapper::one_to_one()), |_, mut it| it.fill(2))
        .unwrap();
    let whole = queue.fence(&buffer).unwrap();
    assert_eq!(queue.fence_part(&buffer, 1..2).unwrap().wait().unwrap(), [2]);
    assert!(!whole.is_ready());
    open.send(1).unwrap();
    eventually(|| whole.is_ready());
    assert_eq!(whole.wait().unwrap(), [1, 2]);
}

#[test]
fn empty_buffers_and_ranges_are_no_error() {
    let mut queue = Queue::new(&defaults()).unwrap();
    let empty = queue.buffer_from::<f32, 2>("empty", [0, 4], []).unwrap();
    let product = queue.buffer::<u32, 0>("product", []).unwrap();
    let accesses =
        (empty.read_write(Mapper::one_to_one()), product.discard_reduce(1, |a, b| a * b));
    queue.kernel("never", [0, 4]).run(accesses, |_, _| panic!("there is no chunk")).unwrap();
    assert_eq!(queue.fence(&empty).unwrap().wait().unwrap(), [0.0; 0]);
    assert_eq!(queue.fence(&product).unwrap().wait().unwrap(), [1]);
}

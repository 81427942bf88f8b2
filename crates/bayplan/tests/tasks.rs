//! Functions as tasks of the queue, against the `reference` target on the whole input.

mod support;

use bayplan::queue::{self, Buffer, Mapper, Queue};
use bayplan::{Function, Options, Target, Tensor};
use support::*;

fn whole(model: &Onnx, x: &Tensor) -> Tensor {
    let function = model.compile(&Options::new().target(Target::Reference)).unwrap();
    function.run(&mut function.context(), [("x", x.view())]).unwrap()["y"].clone()
}

/// Each device writes its own part of the input, so that halos have to move.
fn load(queue: &mut Queue, x: &Tensor) -> queue::Result<Buffer<f32, 4>> {
    let shape: [usize; 4] = x.shape().try_into().unwrap();
    let (buffer, x) = (queue.buffer("x", shape)?, x.clone());
    let rows = Mapper::custom(move |chunk: queue::Chunk<1>| {
        [0..shape[0], 0..shape[1], chunk.range(0), 0..shape[3]]
    });
    queue.kernel("load", [shape[2]]).run(buffer.discard_write(rows), move |chunk, mut view| {
        let all = x.as_slice::<f32>().unwrap().chunks(shape[3]).enumerate();
        for (at, row) in all.filter(|(at, _)| chunk.range(0).contains(&(at % shape[2]))) {
            let plane = at / shape[2];
            let first = [plane / shape[1], plane % shape[1], at % shape[2], 0];
            view.row_mut(first, shape[3]).copy_from_slice(row);
        }
    })?;
    Ok(buffer)
}

fn run(
    queue: &mut Queue,
    function: &Function,
    x: &Tensor,
    axis: Option<usize>,
) -> bayplan::Result<Tensor> {
    let shape = function.output_shape("y", [("x", x.shape())])?;
    let (x, y) = (load(queue, x)?, queue.buffer::<f32, 4>("y", shape[..].try_into().unwrap())?);
    let task = function.task("net").input("x", &x).output("y", &y);
    axis.into_iter().fold(task, |task, axis| task.split_axis(axis)).submit(queue)?;
    Ok(Tensor::new(&shape, &queue.fence(&y)?.wait()?)?)
}

#[test]
fn any_nodes_devices_axis_and_limit_give_the_result_of_the_whole() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let x = random_tensor(seed, &[rng.usize(1..3), 3, rng.usize(4..40), rng.usize(4..40)]);
        let limit = if rng.bool() { 150 << 10 } else { usize::MAX };
        let function = image_model().compile(&Options::new().threads(1).memory_limit(limit));
        let (function, expected) = (function.unwrap(), whole(&image_model(), &x));
        let axis = rng.choice([None, Some(0), Some(2), Some(3)]).unwrap();
        let options = queue::Options::new().devices(rng.usize(1..4));
        let results = queue::simulate(rng.usize(1..4), &options, |queue| {
            Ok(run(queue, &function, &x, axis).unwrap())
        });
        results.unwrap().iter().for_each(|result| assert_close(result, &expected));
    }
}

#[test]
fn the_halo_and_alignment_are_those_of_the_layers() {
    // Row r of the pool reads rows 2r and 2r + 1 of the padded layer, and so 2r - 1 to 2r + 4 of `x`.
    // A part begins on an even row, so it takes two before its own.
    let function = image_model().compile(&Options::new()).unwrap();
    let split = |axis| function.split([("x", [2, 3, 100, 100])], axis);
    let found = [0, 2].map(|axis| split(axis).map(|it| (it.alignment, it.halo)).unwrap());
    assert_eq!(found, [(1, [0, 0]), (2, [2, 4])]);
    assert!(split(1).unwrap_err().to_string().contains("axis 1: the model fixes its length"));
    assert!(split(4).unwrap_err().to_string().contains("no such axis"));
}

#[test]
fn a_node_receives_only_its_halo() {
    let function = image_model().compile(&Options::new().threads(1)).unwrap();
    let x = random_tensor(0, &[1, 3, 402, 50]);
    let counters = queue::simulate(4, &queue::Options::new(), |queue| {
        let (x, y) = (load(queue, &x)?, queue.buffer::<f32, 4>("y", [1, 16, 200, 24])?);
        function.task("net").input("x", &x).output("y", &y).submit(queue).unwrap();
        queue.barrier().map(|()| queue.counters())
    });
    let sent: u64 = counters.unwrap().iter().map(|it| it.message_bytes).sum();
    // Six rows cross each of three borders.
    assert_eq!(sent, 3 * 6 * (3 * 50 * 4));
}

#[test]
fn a_model_that_cannot_be_split_runs_whole_unless_an_axis_is_demanded() {
    let model = Onnx::new().input("x", F32, "1 3 h w").node("mean GlobalAveragePool x");
    let model = model.node("y Sub x mean").output("y");
    let (function, x) = (model.compile(&Options::new()).unwrap(), random_tensor(0, &[1, 3, 9, 7]));
    let queue = &mut Queue::new(&queue::Options::new().devices(3)).unwrap();
    let refusal = run(queue, &function, &x, Some(2)).unwrap_err().to_string();
    assert!(refusal.contains("cannot be split on axis 2: GlobalAveragePool"), "{refusal}");
    assert_close(&run(queue, &function, &x, None).unwrap(), &whole(&model, &x));
}

#[test]
fn a_task_may_write_the_buffer_that_it_reads() {
    let model = Onnx::new().input("x", F32, "1 3 h w").weight("k", &[3, 3, 3, 3]);
    let model = model.node("y Conv x k").ints("pads", &[1; 4]).output("y");
    let function = model.compile(&Options::new().threads(1).memory_limit(60 << 10)).unwrap();
    let queue = &mut Queue::new(&queue::Options::new().devices(2)).unwrap();
    let mut expected = random_tensor(0, &[1, 3, 70, 90]);
    let x = load(queue, &expected).unwrap();
    for _ in 0..3 {
        function.task("smooth").input("x", &x).output("y", &x).submit(queue).unwrap();
        expected = whole(&model, &expected);
    }
    let found = Tensor::new(expected.shape(), &queue.fence(&x).unwrap().wait().unwrap());
    assert_close(&found.unwrap(), &expected);
}

#[test]
fn buffers_that_do_not_fit_are_named_and_a_failed_run_reaches_wait() {
    let function = image_model().compile(&Options::new()).unwrap();
    let queue = &mut Queue::new(&queue::Options::new()).unwrap();
    let x = load(queue, &random_tensor(0, &[1, 3, 10, 10])).unwrap();
    let whole_numbers = queue.buffer_from("n", [1, 3, 10, 10], vec![0_i32; 300]).unwrap();
    for (task, expected) in [
        (function.task("t"), "`x`"),
        (function.task("t").input("x", &whole_numbers), "i32"),
        (function.task("t").input("x", &x).output("y", &x), "[1, 16, 4, 4]"),
        (function.task("t").input("x", &x).output("z", &x), "`z`"),
    ] {
        let message = task.submit(queue).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    let model = Onnx::new().input("ids", I64, "n").weight("table", &[5]).node("y Gather table ids");
    let function = model.output("y").compile(&Options::new()).unwrap();
    let ids = queue.buffer_from("ids", [2], vec![0_i64, 5]).unwrap();
    let y = queue.buffer::<f32, 1>("y", [2]).unwrap();
    function.task("look up").input("ids", &ids).output("y", &y).submit(queue).unwrap();
    let message = queue.wait().unwrap_err().to_string();
    assert!(message.contains("`look up`") && message.contains("Gather"), "{message}");
}

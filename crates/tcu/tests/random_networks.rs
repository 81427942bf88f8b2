//! Seeded networks on seeded architectures, under every strategy, against the reference.

mod support;

use std::ops::Range;

use bayplan_graph::ops::{
    Binary, Concat, Conv, MatMul, Pad, PadMode, Pool, Pooling, Reduce, Reduction, Slice, Unary,
    Window,
};
use bayplan_graph::size::SizeValues;
use bayplan_graph::{Builder, Graph, InputAxis, Size, ValueId};
use bayplan_plan::backend::{self, Backend, Call};
use bayplan_plan::{Budget, ReferenceBackend, Signature};
use bayplan_tcu::compiler::prepare;
use bayplan_tcu::files::Manifest;
use bayplan_tcu::{
    Architecture, Bus, Compiled, DataType, Encoding, Instruction, Lowered, Residency, Route,
};
use bayplan_tensor::{ElementType, Tensor};
use fastrand::Rng;
use support::{URAM, run};

struct Net {
    rng: Rng,
    b: Builder,
}

fn sizes(lengths: &[usize]) -> Vec<Size> {
    lengths.iter().map(|&len| len.into()).collect()
}

impl Net {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn dims(&self, x: ValueId) -> Vec<usize> {
        self.b.ty(x).fixed_shape().unwrap().to_vec()
    }

    fn tensor(&mut self, shape: &[usize], low: f32, high: f32) -> Tensor {
        let values: Vec<_> = (0..shape.iter().product())
            .map(|_: usize| low + self.rng.f32() * (high - low))
            .collect();
        Tensor::new(shape, &values).unwrap()
    }

    fn constant(&mut self, shape: &[usize], low: f32, high: f32) -> ValueId {
        let tensor = self.tensor(shape, low, high);
        self.b.constant(tensor)
    }

    fn with_constant(&mut self, function: Binary, x: ValueId, low: f32) -> Option<ValueId> {
        let (dims, skipped) = (self.dims(x), self.pick(&[1, 3, 3, 3, 3, 4]));
        let constant = self.constant(&dims[skipped..], low, 1.5);
        self.b.binary(function, x, constant).ok()
    }

    fn window(&mut self, most_padding: usize) -> Window {
        let mut pair = |options: &[usize]| vec![self.pick(options), self.pick(options)];
        let (strides, dilations) = (pair(&[1, 1, 1, 2, 3]), pair(&[1, 1, 1, 2]));
        let [before, after] = [0; 2].map(|_| sizes(&pair(&[0, most_padding])));
        Window { strides, dilations, before, after }
    }

    fn conv(&mut self, x: ValueId, is_padded: bool) -> Option<ValueId> {
        let channels = self.dims(x)[3];
        let groups = self.pick(&[1, 1, 1, channels, 2 - channels % 2]);
        let outputs = groups
            * if groups == 1 { self.pick(&[1, 2, 3, 4, 8, 11, 19]) } else { self.pick(&[1, 1, 2]) };
        let shape =
            [outputs, channels / groups, self.pick(&[1, 1, 2, 3]), self.pick(&[1, 2, 3, 3])];
        let size = 1.5 / (shape[1..].iter().product::<usize>() as f32).sqrt();
        let (weights, padding) =
            (self.constant(&shape, -size, size), usize::from(is_padded) * self.pick(&[1, 1, 3]));
        let conv = Conv { window: self.window(padding), groups, ..Conv::default() };
        let y = self.b.add(conv, &[x, weights]).ok()?;
        if self.rng.bool() { self.with_constant(Binary::Add, y, -1.0) } else { Some(y) }
    }

    /// A convolution and an activation, and then a pool whose windows tile each row.
    fn conv_and_pool(&mut self, x: ValueId) -> Option<ValueId> {
        let (x, slope) = (self.conv(x, true)?, self.pick(&[0.25, -0.5]));
        let activation = self.pick(&[Unary::Relu, Unary::Relu, Unary::LeakyRelu { slope }]);
        let (x, len) = (self.b.unary(activation, x).ok()?, self.pick(&[2, 2, 3]));
        let window = Window { strides: vec![2, len], dilations: vec![1, 1], ..self.window(0) };
        let function = self.pick(&[Pooling::Max, Pooling::Max, Pooling::Mean]);
        self.b.add(Pool { function, kernel: vec![2, len], window, round_up: false }, &[x]).ok()
    }

    /// One that has only zeros for about half of its input's channels.
    fn sparse_conv(&mut self, x: ValueId) -> Option<ValueId> {
        let channels = self.dims(x)[3];
        let is_read: Vec<_> = (0..channels).map(|_| self.rng.bool()).collect();
        let weights = (0..5 * channels * 2)
            .map(|at| if is_read[at / 2 % channels] { self.rng.f32() - 0.5 } else { 0.0 });
        let weights = Tensor::new(&[5, channels, 1, 2], &weights.collect::<Vec<_>>()).unwrap();
        let (weights, window) = (self.b.constant(weights), self.window(1));
        self.b.add(Conv { window, groups: 1, ..Conv::default() }, &[x, weights]).ok()
    }

    fn layer(&mut self, x: ValueId, earlier: &[ValueId]) -> Option<ValueId> {
        let (dims, axis) = (self.dims(x), self.rng.usize(1..4));
        let twin = earlier.iter().copied().find(|&other| self.dims(other) == dims)?;
        match self.rng.usize(..16) {
            0..4 => self.conv(x, true),
            4 => {
                let low = self.pick(&[0.2, 0.0, -1.0]);
                let scaled = self.with_constant(Binary::Mul, x, low)?;
                let shifted = self.with_constant(Binary::Add, scaled, -1.0)?;
                let active = self.b.unary(Unary::Relu, shifted).ok()?;
                let is_padded = self.pick(&[false, false, true]);
                self.conv(active, is_padded)
            }
            5 => {
                let slope = self.pick(&[0.25, -0.5, 1.5]);
                let function = self.pick(&[
                    Unary::Relu,
                    Unary::LeakyRelu { slope },
                    Unary::Clip { low: 0.1, high: 0.7 },
                    Unary::Clip { low: 0.0, high: 0.7 },
                    Unary::Abs,
                ]);
                self.b.unary(function, x).ok()
            }
            6 | 7 => {
                let function =
                    self.pick(&[Binary::Add, Binary::Add, Binary::Sub, Binary::Mul, Binary::Max]);
                self.b.binary(function, twin, x).ok()
            }
            8 => {
                let function = self.pick(&[Pooling::Max, Pooling::Mean, Pooling::MeanWithPadding]);
                let window = Window { dilations: vec![1, 1], ..self.window(1) };
                let kernel = vec![self.pick(&[2, 3]), 3];
                self.b.add(Pool { function, kernel, window, round_up: false }, &[x]).ok()
            }
            13 => self.conv_and_pool(x),
            14 => {
                let inner = self.conv(x, true)?;
                self.sparse_conv(inner)
            }
            9 => self.b.add(Concat { axis }, &[x, twin]).ok(),
            10 => {
                let (mut slice, start, step) =
                    (Slice::whole(&sizes(&dims)), self.rng.usize(..dims[axis]), self.pick(&[1, 2]));
                (slice.starts[axis], slice.steps[axis]) = (start.into(), step as i64);
                slice.shape[axis] = (dims[axis] - start).div_ceil(step).into();
                self.b.add(slice, &[x]).ok()
            }
            11 => {
                let [before, after] = [0; 2].map(|_| {
                    sizes(&[0, self.pick(&[0, 1]), self.pick(&[0, 2]), self.pick(&[0, 0, 1])])
                });
                let (mode, value) =
                    (self.pick(&[PadMode::Constant, PadMode::Edge]), self.pick(&[0.0, 0.5]));
                let value = self.b.scalar(ElementType::F32, value).ok()?;
                self.b.add(Pad { mode, before, after }, &[x, value]).ok()
            }
            12 => {
                let mean = self
                    .b
                    .add(Reduce { function: Reduction::Mean, axes: vec![1, 2] }, &[x])
                    .ok()?;
                self.b.binary(Binary::Mul, mean, x).ok()
            }
            _ => {
                let function = self.pick(&[Binary::Sub, Binary::Mul, Binary::Div, Binary::Min]);
                self.with_constant(function, x, 0.5)
            }
        }
    }

    /// A map as PyTorch has it, or that flattened and put through a dense layer.
    fn head(&mut self, x: ValueId) -> ValueId {
        let (planes, dims) = (self.b.transpose(x, &[0, 3, 1, 2]).unwrap(), self.dims(x));
        let features: usize = dims[1..].iter().product();
        if self.rng.bool() || features > 400 {
            return planes;
        }
        let flat = self.b.reshape(planes, sizes(&[dims[0], features])).unwrap();
        let (outputs, size) = (self.pick(&[1, 3, 20]), (features as f32).sqrt().recip());
        let weights = self.constant(&[features, outputs], -size, size);
        if self.rng.u8(..4) == 0 {
            flat
        } else {
            self.b.add(MatMul::default(), &[flat, weights]).unwrap()
        }
    }
}

fn network(seed: u64) -> (Graph, Tensor, Architecture) {
    network_of_height(seed, 3..9)
}

fn network_of_height(seed: u64, heights: Range<usize>) -> (Graph, Tensor, Architecture) {
    let mut net = Net { rng: Rng::with_seed(seed), b: Builder::default() };
    let shape = [
        net.pick(&[1, 1, 2]),
        net.pick(&[1, 2, 3, 5, 16]),
        net.rng.usize(heights),
        net.rng.usize(3..20),
    ];
    let input = net.b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
    let mut values = vec![net.b.transpose(input, &[0, 2, 3, 1]).unwrap()];
    for _ in 0..net.rng.usize(1..9) {
        let next = net.layer(values[values.len() - 1], &values);
        values.extend(next.filter(|&y| (1..5000).contains(&net.dims(y).iter().product::<usize>())));
    }
    let mut ends = vec![values[values.len() - 1]];
    ends.extend(net.rng.bool().then(|| net.pick(&values)));
    let outputs =
        ends.into_iter().enumerate().map(|(at, y)| (format!("y{at}"), net.head(y))).collect();

    let architecture = Architecture {
        data_type: net.pick(&[DataType::Float32, DataType::Float32, DataType::Fp32Bp16]),
        array_size: net.pick(&[2, 3, 4, 8, 12, 16, 32]),
        local_depth: net.pick(&[100, 300, 1000, 50_000]),
        accumulator_depth: net.pick(&[24, 70, 4096]),
        simd_registers_depth: net.pick(&[1, 3]),
        stride0_depth: net.pick(&[1, 2, 8]),
        stride1_depth: net.pick(&[1, 2, 8]),
        ..URAM
    };
    let image = net.tensor(&shape, -1.0, 1.0);
    (net.b.finish(outputs), image, architecture)
}

fn reference(graph: &Graph, image: &Tensor) -> Vec<Tensor> {
    let (signature, mut sizes) = (Signature::of(graph), SizeValues::default());
    signature.evaluate(|_| image.shape(), &mut sizes).unwrap();
    let zeros = |port: &bayplan_plan::Port| {
        Tensor::zeros(port.ty.element, &sizes.dims(&port.ty.shape)).unwrap()
    };
    let mut outputs: Vec<_> = signature.outputs.iter().map(zeros).collect();
    let mut views: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
    let (mut backend, mut budget) = (ReferenceBackend::new(graph.clone()), Budget::UNLIMITED);
    backend.setup_runs().unwrap();
    let (sizes, budget, inputs) = (&mut sizes, &mut budget, &[image.view()]);
    let mut call = Call { signature: &signature, sizes, budget, inputs, outputs: &mut views };
    backend::run(&mut *backend.runner(), &mut call).unwrap();
    outputs
}

/// Runs twice, on memories full of noise.
fn check(compiled: &Compiled, image: &Tensor, expected: &[Tensor], seed: u64, context: &str) {
    let found = run(compiled, &[image.as_slice().unwrap()], 2, Some(seed));
    for (found, expected) in found.iter().zip(expected) {
        let (expected, (first, second)) =
            (expected.as_slice::<f32>().unwrap(), found.split_at(found.len() / 2));
        let peak = expected.iter().fold(1_f32, |peak, value| peak.max(value.abs()));
        let is_float = compiled.program.architecture.data_type == DataType::Float32;
        let tolerance = peak * if is_float { 1e-5 } else { 2e-3 };
        let is_right = first.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
        assert!(is_right && first == second && first.len() == expected.len(), "{context}");
    }
}

#[test]
fn bands_fit_a_dram_that_whole_layers_do_not() {
    let mut rescued = 0;
    for seed in 0..300 {
        let (graph, image, roomy) = network_of_height(seed, 12..30);
        let (expected, graph) = (reference(&graph, &image), prepare(graph));
        let lower = |it| Lowered::new(&graph, &[false], it, Bus::default()).unwrap();
        let Some(whole) = lower(roomy).compile(Residency::NOTHING) else { continue };
        let ports = whole.program.inputs.iter().chain(&whole.program.outputs);
        let ports: usize = ports.map(|port| port.size).sum();
        let dram0_depth = ports + 2 + (whole.summary.dram0_peak - ports) / 3;
        let lowered = lower(Architecture { dram0_depth, local_depth: 150, ..roomy });
        let compiled = lowered.compile_fastest();
        assert_eq!(compiled.is_some(), lowered.can_fit(), "seed {seed}");
        if let Some(compiled) = compiled {
            check(&compiled, &image, &expected, seed, &format!("seed {seed}\n{graph}"));
            assert!(compiled.summary.dram0_peak + 2 <= dram0_depth);
            rescued += usize::from(compiled.summary.layers.len() > whole.summary.layers.len() + 1);
        }
    }
    assert!(rescued >= 20, "{rescued}");
}

#[test]
fn ports_can_lie_anywhere_and_outputs_within_inputs() {
    for seed in 0..150 {
        let (graph, image, architecture) = network(seed);
        let expected = reference(&graph, &image);
        let architecture =
            Architecture { local_depth: 1000, accumulator_depth: 70, ..architecture };
        let lowered =
            Lowered::new(&prepare(graph), &[false], architecture, Bus::default()).unwrap();
        let Some(free) = lowered.compile_fastest() else { continue };
        let [.., (_, manifest)] = free.program.files("free");
        let (mut manifest, mut rng) = (Manifest::parse(&manifest).unwrap(), Rng::with_seed(seed));
        let mut base = rng.usize(..40);
        for output in manifest.outputs.iter_mut().rev() {
            (output.base, base) = (base, base + output.size + rng.usize(..40));
        }
        manifest.inputs.iter_mut().for_each(|input| input.base = rng.usize(..40));

        let like = lowered.like(&manifest).unwrap().compile_fastest().unwrap();
        assert_eq!(
            (&like.program.inputs, &like.program.outputs),
            (&manifest.inputs, &manifest.outputs)
        );
        check(&like, &image, &expected, seed, &format!("seed {seed}"));
    }
}

#[test]
fn large_filters_over_few_channels_are_unfolded() {
    let mut unfolded = 0;
    for seed in 0..120 {
        let mut net = Net { rng: Rng::with_seed(seed), b: Builder::default() };
        let (channels, outputs) = (net.pick(&[1, 1, 2, 3]), net.pick(&[5, 24, 40]));
        let shape = [net.pick(&[1, 2]), net.rng.usize(19..30), net.rng.usize(9..16), channels];
        let x = net.b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
        let filters = [outputs, channels, net.rng.usize(1..11), net.rng.usize(2..6)];
        let (weights, padding) = (net.constant(&filters, -0.3, 0.3), net.pick(&[1, 5]));
        let conv = Conv { window: net.window(padding), groups: 1, ..Conv::default() };
        let y = net.b.add(conv, &[x, weights]).unwrap();
        let (image, array_size) = (net.tensor(&shape, -1.0, 1.0), net.pick(&[8, 12, 32]));
        let graph = net.b.finish(vec![("y".into(), y)]);
        let architecture = Architecture { data_type: DataType::Float32, array_size, ..URAM };
        let lowered = Lowered::new(&graph, &[true], architecture, Bus::default()).unwrap();
        let compiled = lowered.compile_fastest().unwrap();
        let expected = reference(&graph, &image);
        check(&compiled, &image, &expected, seed, &format!("seed {seed}\n{graph}"));
        let layers = &compiled.summary.layers;
        unfolded += usize::from(layers.windows(2).any(|pair| pair[0].origin == pair[1].origin));
    }
    assert!(unfolded >= 40, "{unfolded}");
}

#[test]
fn relus_by_saturation_are_exact_over_the_whole_range() {
    // Programs that take a Relu by moves, as the last step and between two convolutions.
    let mut seen = [0; 2];
    for seed in 0..120 {
        let mut net = Net { rng: Rng::with_seed(seed), b: Builder::default() };
        let data_type = net.pick(&[DataType::Fp8Bp4, DataType::Fp16Bp8, DataType::Fp18Bp10]);
        let (channels, is_inner) = (net.pick(&[3, 9, 20]), seed % 2 == 1);
        let shape = [1, net.rng.usize(6..12), net.rng.usize(6..12), channels];
        let mut y = net.b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
        // These weights pick one channel and perhaps negate it, so nothing is rounded.
        let pick_channels = |net: &mut Net, x| {
            let mut weights = vec![0_f32; channels * channels];
            for filter in weights.chunks_mut(channels) {
                filter[net.rng.usize(..channels)] = net.pick(&[1.0, -1.0]);
            }
            let weights =
                net.b.constant(Tensor::new(&[channels, channels, 1, 1], &weights).unwrap());
            let window = Window { strides: vec![1, 1], ..net.window(0) };
            net.b.add(Conv { window, groups: 1, ..Conv::default() }, &[x, weights]).unwrap()
        };
        y = pick_channels(&mut net, y);
        let high = net.pick(&[data_type.step(), 3.0, 6.0]);
        let activation = net.pick(&[Unary::Relu, Unary::Clip { low: 0.0, high }]);
        y = net.b.unary(activation, y).unwrap();
        if is_inner {
            y = pick_channels(&mut net, y);
        }
        let (step, steps) = (data_type.step() as f32, (data_type.max() / data_type.step()) as i32);
        let xs = (0..shape.iter().product()).map(|_: usize| {
            let any = net.rng.i32(-steps..=steps);
            step * net.pick(&[any, any, -steps, -1, 0, 1, steps]) as f32
        });
        let xs: Vec<_> = xs.collect();
        let (array_size, accumulator_depth) = (net.pick(&[4, 6, 8, 32]), net.pick(&[20, 4096]));
        let local_depth = net.pick(&[200, 5000]);
        let architecture =
            Architecture { data_type, array_size, accumulator_depth, local_depth, ..URAM };
        let graph = net.b.finish(vec![("y".into(), y)]);
        let expected = reference(&graph, &Tensor::new(&shape, &xs).unwrap());
        let lowered = Lowered::new(&graph, &[true], architecture, Bus::default()).unwrap();
        let compiled = lowered.compile_fastest().unwrap();
        let found = run(&compiled, &[&xs], 1, Some(seed));
        assert_eq!(found[0], expected[0].as_slice::<f32>().unwrap(), "seed {seed}");

        let (instructions, mut emulator) =
            (&compiled.program.instructions, compiled.program.emulator(None).unwrap());
        compiled.write_inputs(&mut emulator, &[&xs], 0).unwrap();
        assert_eq!(emulator.run(instructions).unwrap().saturations, 0, "seed {seed}");
        let is_clamp = |it: &Instruction| {
            matches!(it, Instruction::DataMove { route: Route::OntoAccumulators, count: 2.., .. })
        };
        seen[usize::from(is_inner)] += usize::from(instructions.iter().any(is_clamp));
    }
    assert!(seen.iter().all(|&seen| seen >= 10), "{seen:?}");
}

/// An input, perhaps a Relu, and a dense layer with a bias.
fn dense(net: &mut Net, shape: [usize; 4], weights: Tensor) -> ValueId {
    let x = net.b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
    let x = if net.rng.bool() { net.b.unary(Unary::Relu, x).unwrap() } else { x };
    let flat = net.b.reshape(x, sizes(&[1, weights.shape()[0]])).unwrap();
    let (bias, weights) = (net.constant(&weights.shape()[1..], -1.0, 1.0), net.b.constant(weights));
    let y = net.b.add(MatMul::default(), &[flat, weights]).unwrap();
    net.b.binary(Binary::Add, y, bias).unwrap()
}

fn is_streamed(compiled: &Compiled) -> bool {
    let (layer, lanes) = (compiled.summary.layers.last(), compiled.program.architecture.array_size);
    layer.is_some_and(|it| it.accumulators >= it.vectors / it.stages + 2 * lanes * lanes - 1)
}

#[test]
fn the_weights_of_long_dense_layers_pass_through_the_array() {
    // Streams, and those that are cut into stages.
    let mut seen = [0; 2];
    for seed in 0..100 {
        let mut net = Net { rng: Rng::with_seed(seed), b: Builder::default() };
        let shape = [1, net.pick(&[1, 7, 12]), net.rng.usize(1..14), net.pick(&[1, 4, 8, 21, 70])];
        let outputs = net.pick(&[1, 2, 4, 10, 37]);
        let weights = net.tensor(&[shape.iter().product(), outputs], -0.02, 0.02);
        let y = dense(&mut net, shape, weights);
        let (image, array_size) = (net.tensor(&shape, -1.0, 1.0), net.pick(&[2, 3, 4, 8, 16]));
        let architecture = Architecture {
            data_type: net.pick(&[DataType::Float32, DataType::Fp32Bp16]),
            array_size,
            local_depth: net.pick(&[100, 50_000]),
            accumulator_depth: net.pick(&[2, 3, 20]) * array_size * array_size + 1,
            ..URAM
        };
        let graph = net.b.finish(vec![("y".into(), y)]);
        let lowered = Lowered::new(&graph, &[true], architecture, Bus::default()).unwrap();
        let expected = reference(&graph, &image);
        for compiled in Residency::ALL.into_iter().filter_map(|it| lowered.compile(it)) {
            check(&compiled, &image, &expected, seed, &format!("seed {seed}\n{graph}"));
            let stages = compiled.summary.layers.last().unwrap().stages;
            seen[0] += usize::from(is_streamed(&compiled));
            seen[1] += usize::from(is_streamed(&compiled) && stages > 1);
        }
    }
    assert!(seen[0] >= 80 && seen[1] >= 20, "{seen:?}");
}

#[test]
fn only_the_lanes_that_a_stream_uses_count_as_saturated() {
    // The even channels have large weights, and the odd ones none.
    let (shape, mut net) = ([1, 8, 8, 8], Net { rng: Rng::with_seed(0), b: Builder::default() });
    let weights = (0..512 * 2).map(|at| if at / 2 % 2 == 0 { 1.0 + net.rng.f32() } else { 0.0 });
    let weights = Tensor::new(&[512, 2], &weights.collect::<Vec<_>>()).unwrap();
    let y = dense(&mut net, shape, weights);
    let (graph, architecture) =
        (net.b.finish(vec![("y".into(), y)]), Architecture { array_size: 8, ..URAM });
    let lowered = Lowered::new(&graph, &[true], architecture, Bus::default()).unwrap();
    let compiled = lowered.compile_fastest().unwrap();
    assert!(is_streamed(&compiled));
    for (pair, saturates) in [([0.0, 100.0], false), ([100.0, 0.0], true)] {
        let errors = compiled.layer_errors(&[&pair.repeat(256)], 1).unwrap();
        let last = errors.last().unwrap();
        assert_eq!((last.saturations > 0, last.max_error > 0.01), (saturates, saturates));
    }
}

#[test]
fn a_border_of_zeros_joins_its_convolution_and_a_short_mean_leaves_the_rest_out() {
    for seed in 0..60 {
        let mut net = Net { rng: Rng::with_seed(seed), b: Builder::default() };
        let shape = [net.pick(&[1, 2]), net.rng.usize(16..26), net.rng.usize(5..12), 3];
        let x = net.b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
        let [before, after] =
            [0; 2].map(|_| sizes(&[0, net.rng.usize(1..5), net.rng.usize(..3), 0]));
        let (mode, value) =
            (net.pick(&[PadMode::Constant, PadMode::Edge]), net.pick(&[0.0, 0.0, 0.5]));
        let border = net.b.scalar(ElementType::F32, value).unwrap();
        let padded = net.b.add(Pad { mode, before, after }, &[x, border]).unwrap();
        let y = net.conv(padded, true).unwrap();
        let dims = net.dims(y);
        let kernel = vec![dims[1] - net.rng.usize(..3), dims[2]];
        let window = Window { strides: kernel.clone(), dilations: vec![1, 1], ..net.window(0) };
        let pool = Pool { function: Pooling::Mean, kernel, window, round_up: false };
        let mean = net.b.add(pool, &[y]).unwrap();

        let (image, array_size) = (net.tensor(&shape, -1.0, 1.0), net.pick(&[2, 4]));
        let graph = net.b.finish(vec![("y".into(), y), ("mean".into(), mean)]);
        let architecture = Architecture { data_type: DataType::Float32, array_size, ..URAM };
        let lowered = Lowered::new(&graph, &[true], architecture, Bus::default()).unwrap();
        let compiled = lowered.compile(Residency::BOTH).unwrap();
        check(
            &compiled,
            &image,
            &reference(&graph, &image),
            seed,
            &format!("seed {seed}\n{graph}"),
        );
        if mode == PadMode::Constant && value == 0.0 {
            assert_eq!(compiled.summary.layers[0].shape[..], dims, "seed {seed}");
        }
    }
}

#[test]
fn a_wide_mean_neither_saturates_nor_loses_small_values() {
    let mut rng = Rng::with_seed(0);
    for [height, width] in [[56, 56], [14, 14], [9, 100], [100, 3], [1, 300]] {
        let (mut b, shape) = (Builder::default(), [1, height, width, 4]);
        let x = b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
        let y = b.add(Reduce { function: Reduction::Mean, axes: vec![1, 2] }, &[x]).unwrap();
        let graph = b.finish(vec![("y".into(), y)]);
        let xs = (0..height * width * 4).map(|at| rng.f32() * [28.0, -28.0, 1.0, 0.1][at % 4]);
        let image = Tensor::new(&shape, &xs.collect::<Vec<_>>()).unwrap();
        let compiled = Lowered::new(&graph, &[true], URAM, Bus::default()).unwrap();
        let found =
            run(&compiled.compile_fastest().unwrap(), &[image.as_slice().unwrap()], 1, Some(1));
        for (&found, expected) in
            found[0].iter().zip(reference(&graph, &image)[0].view().to_f64_vec())
        {
            let error = (f64::from(found) - expected).abs();
            assert!(
                error <= 0.01 * expected.abs() + 2.0 / 256.0,
                "{shape:?}: {found} for {expected}"
            );
        }
    }
}

#[test]
fn curves_are_within_two_steps_of_their_functions() {
    use DataType::*;
    use Unary::{Gelu, GeluTanh, HardSwish, Sigmoid, Silu, Tanh};
    for data_type in [Fp8Bp4, Fp16Bp8, Fp18Bp10, Fp32Bp16, Float32] {
        let (grid, step) =
            (data_type.step().max(1.0 / 1024.0), data_type.step().max(1.0 / 65536.0));
        let reach = (data_type.max().min(20.0) / grid) as i32;
        let xs: Vec<_> = (-reach..=reach).map(|at| at as f32 * grid as f32).collect();
        let (shape, architecture) = ([1, xs.len()], Architecture { data_type, ..URAM });
        let image = Tensor::new(&shape, &xs).unwrap();
        for function in [Sigmoid, Tanh, Silu, Gelu, GeluTanh, HardSwish] {
            let mut b = Builder::default();
            let x = b.input("x", ElementType::F32, &shape.map(InputAxis::Fixed)).unwrap();
            let y = b.unary(function, x).unwrap();
            let graph = b.finish(vec![("y".into(), y)]);
            let lowered = Lowered::new(&graph, &[false], architecture, Bus::default()).unwrap();
            let found = run(&lowered.compile_fastest().unwrap(), &[&xs], 1, Some(1));
            let expected = reference(&graph, &image)[0].view().to_f64_vec();
            let errors = found[0].iter().zip(expected).map(|(&a, b)| (f64::from(a) - b).abs());
            let steps = errors.fold(0.0, f64::max) / step;
            println!("{data_type} {function:?}: {steps:.2} steps");
            assert!(steps <= 2.0, "{data_type} {function:?}: {steps} steps");
        }
    }
}

#[test]
fn every_strategy_that_fits_agrees_with_the_reference() {
    // Programs that fit, layers that are cut up, layers that are packed, and wins of `auto`.
    let mut seen = [0; 4];
    for seed in 0..std::env::var("SEEDS").map_or(400, |count| count.parse().unwrap()) {
        let (graph, image, architecture) = network(seed);
        let (expected, context) =
            (reference(&graph, &image), format!("seed {seed} on {architecture:?}\n{graph}"));
        let bus = Bus { bits: 32 << (seed % 4), latency: [1, 15, 30, 100, 0][seed as usize % 5] };
        let lowered = Lowered::new(&prepare(graph), &[false], architecture, bus).expect(&context);
        let mut fastest = None;
        // `None` leaves the choice to the compiler.
        for residency in Residency::ALL.map(Some).into_iter().chain([None]) {
            let needs = lowered.needs(residency.unwrap_or(Residency::NOTHING));
            let compiled =
                residency.map_or_else(|| lowered.compile_fastest(), |it| lowered.compile(it));
            let Some(compiled) = compiled else {
                assert!(
                    needs.local > architecture.local_depth
                        || needs.accumulators > architecture.accumulator_depth
                );
                assert!(residency.is_some() || fastest.is_none(), "{context}");
                continue;
            };
            let (encoding, instructions) =
                (Encoding::of(&architecture), &compiled.program.instructions);
            assert!(
                encoding.decode(&encoding.encode(instructions)).unwrap() == *instructions,
                "{context}"
            );

            check(&compiled, &image, &expected, seed, &format!("{residency:?}, {context}"));

            let (layers, cycles) = (&compiled.summary.layers, compiled.summary.cycles);
            assert_eq!(cycles, bus.cycles(&architecture, instructions));
            if residency.is_none() {
                assert!(fastest.is_none_or(|fastest| cycles <= fastest), "{context}");
                seen[3] += usize::from(Some(cycles) < fastest);
            }
            fastest = Some(cycles.min(fastest.unwrap_or(cycles)));
            seen[0] += 1;
            seen[1] += layers.iter().filter(|it| it.partitions > 1 && it.stages > 1).count();
            seen[2] += layers.iter().filter(|it| it.pixels_per_vector > 1).count();
        }
    }
    assert!(seen.iter().zip([1200, 200, 100, 5]).all(|(&seen, least)| seen >= least), "{seen:?}");
}

"""Seeded models with free axes, compiled once and compared with ONNX Runtime at several shapes."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from cases import TARGETS, run_cases, write_case

INT64_MAX = 2**63 - 1
RECIPES = []


class Net:
    """A graph under construction. `net.Add(a, b)` adds a node and returns its output's name."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = 18
        self.nodes, self.weights, self.inputs = [], [], []
        self.names = (f"v{index}" for index in itertools.count())

    def __getattr__(self, operator):
        def add_node(*operands, outputs=1, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            names = [next(self.names) for _ in range(outputs)]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add_node

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, next(self.names)))
        return self.weights[-1].name

    def input(self, *shape):
        self.inputs.append((next(self.names), shape))
        return self.inputs[-1][0]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def picks(self, count, *options):
        return [self.pick(*options) for _ in range(count)]

    def random(self, *shape):
        return self.rng.uniform(-0.5, 0.5, shape)

    def length(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def model(self, outputs):
        info = helper.make_tensor_value_info
        inputs = [info(name, TensorProto.FLOAT, shape) for name, shape in self.inputs]
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def feed(self, lengths):
        free = {axis for _, shape in self.inputs for axis in shape if isinstance(axis, str)}
        chosen = {
            axis: self.pick(1, 2, 3) if axis == "n" else self.pick(*lengths)
            for axis in sorted(free)
        }
        shapes = {name: [chosen.get(axis, axis) for axis in shape] for name, shape in self.inputs}
        return {name: self.random(*shape).astype(np.float32) for name, shape in shapes.items()}


def recipe(count, lengths):
    def register(build):
        RECIPES.append(pytest.param(build, count, lengths, id=build.__name__))

    return register


@recipe(150, range(9))
def slices(net):
    x = net.input("h", "w")
    step = net.pick(1, 1, 2, 3, -1, -2, INT64_MAX // 2)

    def bound():
        if net.rng.random() < 0.4:
            return net.Sub(net.length(x, net.pick(0, 1)), [net.pick(0, 1, 4)])
        # ONNX Runtime reads INT64_MAX in a backward slice its own way, against the specification.
        return [net.pick(0, 1, 3, -1, -2, -5, 100, -INT64_MAX, INT64_MAX if step > 0 else 0)]

    return [net.Slice(x, bound(), bound(), [net.pick(0, 1, -1)], [step])]


@recipe(100, range(1, 12))
def shape_arithmetic(net):
    x = net.input("h", "w")
    values = [net.length(x, 0), net.length(x, 1), net.constant([3]), net.constant([-2])]
    for _ in range(6):
        a, b, c = net.picks(3, *values)
        divisor = net.pick([2], [3], values[0])
        step = net.pick(
            lambda a, b, *_: net.pick(net.Add, net.Sub, net.Mul, net.Min, net.Max)(a, b),
            lambda a, b, c, divisor: net.pick(net.Div, net.Mod)(a, divisor),
            lambda a, b, c, _: net.Where(
                net.pick(net.Less, net.Equal, net.GreaterOrEqual)(a, b), c, a
            ),
        )
        values.append(step(a, b, c, divisor))
    count = net.Squeeze(net.Min(values[-1], [20]))
    return [net.Concat(*values, axis=0), net.Range(net.pick(0, 5), count, net.pick(1, 2, -3))]


@recipe(40, range(2, 9))
def rearrangements(net):
    x = net.input("n", "h", "w", 6)
    rows = net.Reshape(x, net.Concat([0, -1], net.pick([3], net.length(x, 2)), axis=0))
    wide = net.Expand(net.Unsqueeze(rows, [1]), net.Concat(net.length(x, 1), [1, 1], axis=0))
    tiled = net.Tile(net.Flatten(wide, axis=net.pick(0, 2, -1)), net.picks(2, 1, 2))
    mode = net.pick("constant", "edge", "reflect")
    padded = net.Pad(x, [0, *net.picks(3, 0, 1), 0, *net.picks(3, 0, 1)], mode=mode)
    cropped = net.Pad(x, [0, *net.picks(3, -1, 0, 2), 0, *net.picks(3, 0, 3)], 0.25)
    halves = net.Split(padded, axis=net.pick(1, 2), num_outputs=2, outputs=2)
    return [
        tiled,
        cropped,
        *halves,
        net.Trilu(net.Transpose(x), net.pick(-1, 0, 2), upper=net.pick(0, 1)),
    ]


@recipe(150, range(7, 20))
def windows(net):
    axes = net.pick(1, 2, 2, 3)
    x = net.input("n", 4, *["h", "w", 7][:axes])
    kernel = net.picks(axes, 2, 3)
    window = {
        "strides": net.picks(axes, 1, 2),
        "auto_pad": net.pick("VALID", "SAME_UPPER", "SAME_LOWER"),
    }
    pool = {}
    if net.pick(True, False):
        window = {"strides": net.picks(axes, 1, 2, 3), "pads": net.picks(2 * axes, 0, 1)}
        pool = {"ceil_mode": net.pick(0, 1)}
    dilations = net.picks(axes, 1, 2) if pool else [1] * axes
    groups = net.pick(1, 2, 4)
    weights = net.random(net.pick(4, 8), 4 // groups, *kernel)
    return [
        net.Conv(x, weights, group=groups, dilations=dilations, **window),
        net.MaxPool(x, kernel_shape=kernel, dilations=dilations, **window, **pool),
        net.AveragePool(x, kernel_shape=kernel, count_include_pad=net.pick(0, 1), **window, **pool),
    ]


@recipe(12, range(5, 24))
def residual_networks(net):
    net.opset = net.pick(11, 14, 18)

    def layer(x, inputs, outputs, kernel, stride=1, groups=1):
        weights = net.random(outputs, inputs // groups, kernel, kernel)
        x = net.Conv(x, weights, pads=[kernel // 2] * 4, strides=[stride] * 2, group=groups)
        statistics = [net.random(outputs) for _ in range(3)]
        return net.BatchNormalization(x, *statistics, net.random(outputs) + 1)

    stem = net.Relu(layer(net.input("n", 3, "h", "w"), 3, 12, net.pick(3, 7)))
    x = net.Clip(layer(stem, 12, 12, 3, stride=2, groups=net.pick(1, 12)), 0.0, 6.0)
    x = net.Mul(x, net.HardSigmoid(layer(net.GlobalAveragePool(x), 12, 12, 1)))
    x = net.LeakyRelu(net.Add(layer(x, 12, 20, 1), layer(stem, 12, 20, 1, stride=2)))
    x = net.Concat(x, net.InstanceNormalization(x, net.random(20), net.random(20)), axis=1)
    features = net.Flatten(net.GlobalMaxPool(x))
    return [net.Gemm(features, net.random(5, 40), net.random(5), transB=1), net.Softmax(x, axis=1)]


@recipe(6, [1, 2, 7, 33])
def transformers(net):
    x, mask = net.input("n", "tokens", 24), net.input("n", 1, 1, "tokens")

    def linear(x, inputs, outputs):
        return net.Add(net.MatMul(x, net.random(inputs, outputs)), net.random(outputs))

    def heads(x, order):
        shape = net.Concat(net.length(x, 0), net.length(x, 1), [3, 8], axis=0)
        return net.Transpose(net.Reshape(linear(x, 24, 24), shape), perm=order)

    def norm(x):
        centered = net.Sub(x, net.ReduceMean(x, [-1]))
        deviation = net.Sqrt(net.Add(net.ReduceMean(net.Pow(centered, 2.0), [-1]), 1e-5))
        return net.Add(net.Mul(net.Div(centered, deviation), net.random(24)), net.random(24))

    x = net.Add(x, net.Slice(net.random(1, 40, 24), [0], net.length(x, 1), [1]))
    for _ in range(2):
        scores = net.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        mixed = net.MatMul(
            net.Softmax(net.Add(net.Div(scores, 8**0.5), mask)), heads(x, [0, 2, 1, 3])
        )
        merged = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 24])
        x = norm(net.Add(linear(merged, 24, 24), x))
        wide = linear(x, 24, 50)
        gelu = net.Mul(net.Mul(wide, net.Add(net.Erf(net.Div(wide, 2**0.5)), 1.0)), 0.5)
        x = norm(net.Add(linear(gelu, 50, 24), x))
    return [x]


@pytest.mark.parametrize(("build", "count", "lengths"), RECIPES)
def test_outputs_agree_with_onnx_runtime(tmp_path, build, count, lengths):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    for seed in range(count):
        net = Net(seed)
        model = net.model(build(net))
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feeds = [net.feed(lengths) for _ in range(5)]
        data_sets = [(feed.values(), session.run(None, feed)) for feed in feeds]
        write_case(tmp_path / f"seed_{seed}", model, data_sets)

    for target in TARGETS:
        tolerance = ["--rtol", "0", "--atol", "0", "--peak-tol", "1e-4"]
        reports = run_cases(tmp_path, "--target", target, *tolerance)
        assert len(reports["ok"]) == count, "\n".join(reports["refused"] + reports["FAILED"])


def test_a_batch_norm_far_from_zero_keeps_its_precision(tmp_path):
    # ONNX Runtime is 2% off here, so the specification's formula is the reference.
    net = Net(0)
    y = net.BatchNormalization(net.input("n", 1), [2.0], [0.5], [1000.0], [0.0])
    x = (1000 + net.random(8, 1) / 100).astype(np.float32)
    expected = (x.astype(np.float64) - 1000) / np.sqrt(1e-5) * 2 + 0.5
    write_case(tmp_path / "case", net.model([y]), [([x], [expected.astype(np.float32)])])
    for target in TARGETS:
        assert run_cases(tmp_path, "--target", target)["ok"] == ["case"]

"""Seeded models with free axes, compiled once and compared with ONNX Runtime at several shapes."""

import numpy as np

from cases import TARGETS, run_cases, write_case
from nets import Net, recipe

INT64_MAX = 2**63 - 1


@recipe(150, range(9))
def test_slices(net):
    x = net.input("h", "w")
    step = net.pick(1, 1, 2, 3, -1, -2, INT64_MAX // 2)

    def bound():
        if net.rng.random() < 0.4:
            return net.Sub(net.length(x, net.pick(0, 1)), [net.pick(0, 1, 4)])
        # ONNX Runtime reads INT64_MAX in a backward slice its own way, against the specification.
        return [net.pick(0, 1, 3, -1, -2, -5, 100, -INT64_MAX, INT64_MAX if step > 0 else 0)]

    return [net.Slice(x, bound(), bound(), [net.pick(0, 1, -1)], [step])]


@recipe(100, range(1, 12))
def test_shape_arithmetic(net):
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
def test_rearrangements(net):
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
def test_windows(net):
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
def test_residual_networks(net):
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
def test_transformers(net):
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


def test_a_batch_norm_far_from_zero_keeps_its_precision(tmp_path):
    # ONNX Runtime is 2% off here, so the specification's formula is the reference.
    net = Net(0)
    y = net.BatchNormalization(net.input("n", 1), [2.0], [0.5], [1000.0], [0.0])
    x = (1000 + net.random(8, 1) / 100).astype(np.float32)
    expected = (x.astype(np.float64) - 1000) / np.sqrt(1e-5) * 2 + 0.5
    write_case(tmp_path / "case", net.model([y]), [([x], [expected.astype(np.float32)])])
    for target in TARGETS:
        assert run_cases(tmp_path, "--target", target)["ok"] == ["case"]

"""Shapes, axes and bounds that only a run can know, against ONNX Runtime."""

import numpy as np
from onnx import TensorProto

from nets import recipe

INT64_MAX = 2**63 - 1


@recipe(20, [2, 4])
def test_reshapes(net):
    x = net.input("h", 6, "w")
    whole = net.given([0, -1, 2], [-1, 3, 0], [2, 2, -1], [0, 0, 0])
    mixed = net.Concat(net.given([0], [2], [1]), [-1], [3], axis=0)
    return [net.Reshape(x, whole), net.MatMul(net.Reshape(x, mixed), net.random(3, 2))]


@recipe(40, range(5))
def test_slices_and_pads(net):
    x = net.input("h", "w", 3)
    bounds = [net.picks(2, 0, 1, 3, -1, -2, 100, -INT64_MAX - 1) for _ in range(8)]
    axes = net.pick([0, -1], net.given([0, 1], [-1, 0], [2, -2]))
    steps = net.pick("", [2, -1], net.given([1, 1], [-1, 2], [3, -2]))
    part = net.Slice(x, net.given(*bounds), net.given(*bounds), axes, steps)
    return [part, net.Pad(net.input("n", 2, 3), net.given([0, 1, 2, 0], [1, 0, 0, 3]), 0.5, axes)]


@recipe(40, range(1, 4))
def test_axes(net):
    x, keeps = net.input("h", 3, "w"), net.pick(0, 1)
    pair = net.given([0, 1], [-1, 0], [2, -2])
    reduce = net.pick(net.ReduceMean, net.ReduceMax, net.ReduceLogSumExp, net.ReduceL2)
    added = net.given([0, 1], [-1, 2], [4, -5])
    wider = net.Unsqueeze(x, added)
    totals = net.CumSum(x, net.given(0, 1, -1), reverse=keeps)
    return [reduce(x, pair, keepdims=keeps), wider, net.Squeeze(wider, added), totals]


@recipe(10, range(1, 9))
def test_shape_arithmetic_through_floats(net):
    x = net.input("h", "w")
    scaled = net.Mul(net.Cast(net.Shape(x), to=TensorProto.FLOAT), net.pick(0.5, 0.7, 1.5))
    shape = net.Cast(net.Floor(scaled), to=TensorProto.INT64)
    steps = net.Range(net.given(0.5, 4, dtype=np.float32), 2.0, net.pick(0.25, -0.75))
    counts = net.Range(net.given(0, 7), 3, net.given(2, -1))
    return [net.Slice(x, [0, 0], shape), net.ConstantOfShape(shape), steps, counts]


@recipe(30, range(7))
def test_values_live_on_while_later_sizes_are_found(net):
    values = [net.Exp(net.input("h"))]
    for _ in range(12):
        x, other = values[-1], net.pick(*values)
        kept = net.Compress(x, net.Greater(net.Sin(net.Mul(x, 9.0)), -0.7), axis=0)
        values.append(net.pick(net.Concat(kept, other, axis=0), net.Cos(kept), net.Neg(other)))
    return list(dict.fromkeys([values[-1], *net.picks(2, *values)]))

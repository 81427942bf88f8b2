"""Models whose ranks or layouts only a run knows, against ONNX Runtime."""

import numpy as np
from onnx import TensorProto

from nets import recipe

STEP = [(TensorProto.INT64, []), (TensorProto.BOOL, [])]


@recipe(6)
def test_squeeze_without_axes(net):
    y = net.Squeeze(net.MatMul(net.input("n", "length", 4), net.random(4, net.pick(1, 3))))
    return [net.Relu(y), net.Shape(y)]


@recipe(4)
def test_branches_of_different_ranks(net):
    x = net.input("n", 4)
    chosen = net.If(
        net.given(True, False, dtype=bool),
        then_branch=net.body([], lambda: [net.Unsqueeze(x, [0])]),
        else_branch=net.body([], lambda: [net.ReduceSum(x, [1], keepdims=0)]),
    )
    return [net.Softmax(chosen)]


@recipe(4)
def test_a_carried_value_that_gains_axes(net):
    def step(_, go_on, carried):
        return [go_on, net.Add(carried, net.random(2, 1, 3))]

    body = net.body([*STEP, (TensorProto.FLOAT, None)], step)
    return [net.Loop(net.given(0, 1, 3), np.array(True), net.input(3), body=body)]


@recipe(6)
def test_computed_zeros_and_minus_ones(net):
    return [net.Reshape(net.input(2, 3, 4), net.given([0, -1], [-1, 4], [6, 4], [0, 12]))]


@recipe(6)
def test_weights_of_free_size(net):
    x, weights = net.input(1, 2, 9, 8), net.input("n", 2, "height", "width")
    return [net.Conv(x, weights, auto_pad=net.pick("VALID", "SAME_UPPER"))]


@recipe(6)
def test_einsum_broadcasts_a_summed_axis(net):
    return [net.Einsum(net.input(3, net.pick(1, 4)), net.input(4, "n"), equation="ij,jk->ik")]


@recipe(12, lengths=(2, 3, 6))
def test_a_window_larger_than_its_image(net):
    pool = net.pick(net.MaxPool, net.AveragePool)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    return [pool(net.input(1, 2, "height", "width"), **window)]


@recipe(6, lengths=(7, 8, 9))
def test_dilated_windows_that_stick_out(net):
    net.opset = 19
    window = {"kernel_shape": [3], "strides": [3], "dilations": [2], "pads": net.picks(2, 0, 1)}
    return [net.AveragePool(net.input(1, 2, "width"), ceil_mode=1, count_include_pad=1, **window)]

"""Kinds of fault that users have met in other runtimes, against ONNX Runtime.

Slices, padding modes and pools' divisors are in test_free_axes.py, and Resize in test_images.py.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cases import write_case
from nets import Net, assert_all_pass, peer_session, recipe


@recipe(40, range(1, 5))
def test_any_value_inside_a_fusion_may_be_an_output(net):
    values = [net.Conv(net.input("n", 3, "h", 4), net.random(4, 3, 1, 1))]
    for step in [
        lambda x: net.BatchNormalization(x, *net.random(3, 4), net.random(4) + 1),
        lambda x: net.Add(x, net.pick(*values)),
        net.Relu,
        lambda x: net.MatMul(x, net.random(4, 4)),
        lambda x: net.Mul(x, 0.5),
        lambda x: net.Add(x, net.random(4)),
        lambda x: net.Mul(x, net.Sigmoid(x)),
    ]:
        values.append(step(values[-1]))
    return list(dict.fromkeys([values[-1], *net.picks(2, *values)]))


@recipe(20, range(4))
def test_outputs_that_no_node_computes(net):
    x, weight = net.input("h", 2), net.constant(net.random(3))
    values = [x, weight, net.Neg(x)]
    for _ in range(5):
        alias = net.pick(net.Identity, net.Dropout, lambda y: net.Flatten(y, axis=0), net.Sum)
        values.append(alias(net.pick(*values)))
    return [*values[2:], net.Relu(values[-1])]


@recipe(20, range(3, 8))
def test_padding_before_a_window(net):
    x = net.Sub(net.input("n", 2, "h", "w"), 1.0)
    pads = [0, 0, *net.picks(2, 0, 1), 0, 0, *net.picks(2, 0, 2)]
    x = net.Pad(x, pads, net.pick(0.0, 0.5), mode=net.pick("constant", "constant", "edge"))
    window = {"kernel_shape": [2, 3], "pads": net.picks(4, 0, 1)}
    conv = net.Conv(x, net.random(2, 2, 2, 3), **window)
    return [net.MaxPool(x, **window), net.AveragePool(x, **window), conv]


@recipe(40, [3])
def test_transposes_of_every_order_into_a_product(net):
    def transposed(rank):
        x = net.pick(net.input(*[3] * rank), net.input(*["h"] * rank), net.random(*[3] * rank))
        return net.Transpose(x, perm=net.rng.permutation(rank).tolist())

    gemm = net.Gemm(transposed(2), transposed(2), transA=net.pick(0, 1), transB=net.pick(0, 1))
    return [gemm, net.MatMul(transposed(net.pick(2, 3, 4)), transposed(net.pick(2, 3)))]


@recipe(20, [1, 3, 70])
def test_a_transposed_matrix_times_a_column(net):
    column = net.pick(net.input(5, 1), net.random(5, 1))
    return [net.Gemm(net.input(5, "h"), column, net.random(1), transA=1, alpha=net.pick(1.0, 0.5))]


@recipe(20, [0, 0, 2])
def test_empty_axes(net):
    x, y = net.input("h", "k"), net.input("k", "w")
    product = net.Relu(net.Add(net.MatMul(net.Exp(x), y), 0.25))
    return [
        product,
        net.ReduceSum(net.Exp(x), [net.pick(0, 1)]),
        net.Softmax(net.Concat(x, product, axis=1)),
        net.Gemm(net.Slice(net.input(2, 3), [0], [0], [1]), net.random(0, 4), net.random(4)),
        net.Conv(net.input("h", 2, 3, 3), net.random(2, 2, 3, 3)),
    ]


@recipe(30, range(1, 4))
def test_old_opsets_keep_their_meanings(net):
    net.opset = net.pick(7, 9, 10, 11, 12, 13)
    x = net.input("n", 3, "w")
    spread = net.pick({}, {"axis": 0}, {"axis": 1}, {"axis": 2})
    outputs = [rows(x, **spread) for rows in (net.Softmax, net.LogSoftmax, net.Hardmax)]
    if net.opset < 10:
        outputs.append(net.Slice(x, starts=[1], ends=[-1], axes=[1]))
    if net.opset < 11:
        outputs += [net.Clip(x, min=-0.1), net.Pad(x, pads=[0, 1, 0, 0, 0, 2], value=2.0)]
    if net.opset < 13:
        outputs += [net.Unsqueeze(x, axes=[3, 0]), net.ReduceSum(x, axes=[1])]
        outputs += net.Split(x, axis=1, split=[1, 2], outputs=2)
    return outputs


@recipe(6, range(1, 4), peak_tol=2e-3)
def test_float16_weights(net):
    x = net.Cast(net.input("n", 8), to=TensorProto.FLOAT16)
    weights, bias = (net.random(*shape).astype(np.float16) for shape in [(8, 5), (5,)])
    return [net.Softmax(net.Tanh(net.Gemm(x, weights, bias)))]


def test_bfloat16_weights(tmp_path):
    # ONNX Runtime has no such product on a CPU. Small whole numbers are exact in any float.
    net = Net(0)
    x, weights = net.rng.integers(-3, 4, (2, 8)), net.rng.integers(-3, 4, (8, 5))
    stored = net.constant(weights.astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)))
    y = net.MatMul(net.Cast(net.input("n", 8), to=TensorProto.BFLOAT16), stored)
    data_set = ([x.astype(np.float32)], [(x @ weights).astype(np.float32)])
    write_case(tmp_path / "case", net.model([net.Cast(y, to=TensorProto.FLOAT)]), [data_set])
    assert_all_pass(tmp_path, 0)


def test_weights_may_be_listed_as_inputs_and_lie_anywhere_in_one_file(tmp_path):
    for seed in range(8):
        net = Net(seed)
        x, y = net.input("n", 3), net.input(3)
        z = net.Gemm(net.Mul(x, y), net.random(3, 5), net.random(5))
        model = net.model([net.Gather(z, [4, 0], axis=1)])
        feed = net.feed([2])
        expected = peer_session(model).run(None, feed)

        graph, data = model.graph, b""
        for index in net.rng.permutation(len(graph.initializer)):
            weight = graph.initializer[index]
            shape = numpy_helper.to_array(weight).shape
            listed = helper.make_tensor_value_info(weight.name, weight.data_type, shape)
            graph.input.insert(int(net.rng.integers(len(graph.input) + 1)), listed)
            data += b"?" * net.pick(0, 1, 3)
            length = len(weight.raw_data)
            onnx.external_data_helper.set_external_data(weight, "weights.bin", len(data), length)
            data += weight.raw_data
            weight.ClearField("raw_data")
        write_case(tmp_path / f"seed_{seed}", model, [(feed.values(), expected)])
        (tmp_path / f"seed_{seed}" / "weights.bin").write_bytes(data)
    assert_all_pass(tmp_path, 1e-5)

"""Quantised operators and models, with free axes, against ONNX Runtime.

Where `u8` meets `i8`, weights have 7 bits, because ONNX Runtime saturates larger products on x86.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from cases import run_cases, write_case
from nets import Net, assert_all_pass, peer_session, recipe

MS = {"domain": "com.microsoft"}


def codes(net, dtype, *shape):
    limits = np.iinfo(dtype)
    return net.rng.integers(limits.min, limits.max, size=shape, dtype=dtype, endpoint=True)


def code_input(net, dtype, *shape):
    return net.input(*shape, dtype=dtype, make=lambda shape, _: codes(net, dtype, *shape))


def scales(net, typical, *shape):
    return (net.random(*shape) + 1) * typical


def grid(net, dtype, typical, *shape):
    return [scales(net, typical, *shape), codes(net, dtype, *shape)]


def factor_types(net):
    return net.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))


def weights(net, dtype, *shape):
    return codes(net, dtype, *shape) // (2 if dtype == np.int8 else 1)


@recipe(60, peak_tol=0)
def test_linear_quantisation(net):
    net.opset = 21
    dtype = net.pick(np.uint8, np.int8, np.uint16, np.int16)
    shape, options = net.pick(
        ([], {}),
        ([7], {"axis": -2}),
        ([2, 3, 4], {"axis": 1, "block_size": 3}),
    )
    axes = [2, 7, 4] if "block_size" in options else ["n", 7, "w"]
    parameters = grid(net, dtype, 1 / np.iinfo(dtype).max, *shape)
    quantised = net.QuantizeLinear(net.input(*axes), *parameters, **options)
    return [quantised, net.DequantizeLinear(quantised, *parameters, **options)]


@recipe(10, [1, 40], peak_tol=0)
def test_dynamic_quantisation(net):
    x = net.Add(net.input("n", "w"), net.pick(0.0, 0.3, 1.0, -1.0))
    return net.DynamicQuantizeLinear(x, outputs=3)


@recipe(40, [1, 5, 9], peak_tol=0)
def test_integer_products(net):
    left, right = factor_types(net)
    depth, columns = net.pick(1, 7, 201), net.pick(1, 6, 70)
    lhs = code_input(net, left, *net.pick([], ["rows"], ["n", "rows"]), depth)
    rhs, per_column = weights(net, right, depth, columns), net.pick([], [columns])
    a, b = grid(net, left, 0.02), grid(net, right, 0.02, *per_column)
    return [
        net.MatMulInteger(lhs, rhs, net.pick("", a[1]), net.pick("", b[1])),
        net.QLinearMatMul(lhs, *a, rhs, *b, *grid(net, left, 0.05 * depth)),
    ]


@recipe(30)
def test_fused_products(net):
    right, per_column = net.pick(np.uint8, np.int8), net.pick([], [12])
    rhs, (scale, zero) = weights(net, right, 9, 12), grid(net, right, 0.002, *per_column)
    lhs, (lhs_scale, lhs_zero) = code_input(net, np.uint8, "n", "t", 9), grid(net, np.uint8, 0.02)
    bias = net.random(12)
    return [
        net.DynamicQuantizeMatMul(net.input("n", "t", 9), rhs, scale, zero, bias, **MS),
        net.MatMulIntegerToFloat(lhs, rhs, lhs_scale, scale, lhs_zero, zero, bias, **MS),
        net.QAttention(lhs, rhs, bias, lhs_scale, scale, "", lhs_zero, zero, num_heads=2, **MS),
    ]


@recipe(20)
def test_scales_of_a_fused_product_in_either_order(net):
    """There are as many rows as columns, so scales on the wrong axis would still fit."""
    both = [
        scales(net, 0.02, *net.pick([], [1], [4, 1])),
        scales(net, 0.02, *net.pick([4], [1, 4])),
    ]
    factors = code_input(net, np.uint8, "n", 4, 9), codes(net, np.uint8, 9, 4)
    return [net.MatMulIntegerToFloat(*factors, *net.pick(both, both[::-1]), **MS)]


@recipe(30, [1, 3, 20], peak_tol=1e-6)
def test_dynamically_quantised_layers(net):
    right, depth, columns = net.pick(np.uint8, np.int8), net.pick(5, 400), net.pick(3, 50)
    scale, zero = grid(net, right, 0.002, *net.pick([], [columns]))
    lhs, lhs_scale, lhs_zero = net.DynamicQuantizeLinear(net.input("n", "t", depth), outputs=3)
    sums = net.MatMulInteger(lhs, weights(net, right, depth, columns), lhs_zero, zero)
    y = net.Mul(net.Cast(sums, to=TensorProto.FLOAT), net.Mul(lhs_scale, scale))
    y = net.Add(net.Add(y, net.random(columns)), net.input("n", "t", columns))
    return [net.pick(net.Identity, net.Relu, net.Tanh)(y)]


@recipe(30, [1, 3, 20])
def test_products_with_large_dequantised_weights(net):
    dtype, depth, transposed = net.pick(np.uint8, np.int8), net.pick(256, 272, 264), net.pick(0, 1)
    shape, axis = [depth, 256][:: -1 if transposed else 1], net.pick(0, 1)
    scale, zero = grid(net, dtype, 0.002, *net.pick([], [shape[axis]]))
    real = net.DequantizeLinear(codes(net, dtype, *shape), scale, net.pick("", zero), axis=axis)
    return [net.Gemm(net.input("rows", depth), real, net.random(256), transB=transposed)]


@recipe(30, peak_tol=1e-6)
def test_gemm(net):
    left, right = factor_types(net)
    options = {"transA": net.pick(0, 1), "transB": net.pick(0, 1), "alpha": net.pick(1.0, 0.7)}
    lhs = code_input(net, left, *([9, "n"] if options["transA"] else ["n", 9]))
    rhs = weights(net, right, *([5, 9] if options["transB"] else [9, 5]))
    inputs = [lhs, *grid(net, left, 0.02), rhs, *grid(net, right, 0.02, *net.pick([], [5]))]
    inputs.append(net.pick("", codes(net, np.int16, 5).astype(np.int32)))
    return [net.QGemm(*inputs, *net.pick([], grid(net, left, 0.5)), **options, **MS)]


@recipe(80, [5, 6, 9], peak_tol=0)
def test_convolutions(net):
    left, right = factor_types(net)
    axes, groups, depth = net.pick(1, 2, 2, 3), net.pick(1, 1, 2, 4), net.pick(1, 3, 70)
    kernel = net.picks(axes, 1, 2, 3)
    window = net.pick(
        {"auto_pad": net.pick("VALID", "SAME_UPPER", "SAME_LOWER")},
        {"pads": net.picks(2 * axes, 0, 1), "dilations": net.picks(axes, 1, 2)},
    )
    window |= {"strides": net.picks(axes, 1, 2), "group": groups}
    x = code_input(net, left, "n", depth * groups, *["h", "w", 5][:axes])
    filters = weights(net, right, 4, depth, *kernel)
    image_grid, filter_zero = grid(net, left, 0.02), codes(net, right)
    inputs = [x, *image_grid, filters, scales(net, 0.02, *net.pick([], [4])), filter_zero]
    inputs += grid(net, left, 0.02 * filters[0].size)
    inputs.append(net.pick("", codes(net, np.int16, 4).astype(np.int32)))
    return [
        net.QLinearConv(*inputs, **window),
        net.ConvInteger(x, filters, image_grid[1], filter_zero, **window),
    ]


@recipe(20, [2, 3, 5], peak_tol=0)
def test_layers(net):
    dtype = net.pick(np.uint8, np.int8)
    x, y = ([code_input(net, dtype, "n", 3, "h", "w"), *grid(net, dtype, 0.02)] for _ in range(2))
    output, layout = grid(net, dtype, 0.03), {"channels_last": net.pick(0, 1), **MS}
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "count_include_pad": net.pick(0, 1)}
    probabilities = [1 / 256, dtype(np.iinfo(dtype).min)]
    return [
        net.QLinearAdd(*x, *y, *output, **MS),
        net.QLinearMul(*x, *y, *output, **MS),
        net.QLinearSigmoid(*x, *output, **MS),
        net.QLinearLeakyRelu(*x, *output, alpha=0.2, **MS),
        net.QLinearGlobalAveragePool(*x, *output, **layout),
        net.QLinearAveragePool(*x, *output, **window, **layout),
        net.QLinearConcat(*output, *x, *y, axis=net.pick(1, -1), **MS),
        net.QLinearSoftmax(*x, *probabilities, axis=net.pick(1, -1), opset=net.pick(11, 13), **MS),
        net.QLinearWhere(np.array([[[True]], [[False]], [[True]]]), *x, *y, *output, **MS),
    ]


@recipe(4, [2, 3], peak_tol=0)
def test_softmax_is_along_the_last_axis_in_every_opset(net):
    x = [code_input(net, np.uint8, "n", 3, "w"), *grid(net, np.uint8, 0.02)]
    return [net.QLinearSoftmax(*x, 1 / 256, np.uint8(0), opset=net.pick(11, 13), **MS)]


@recipe(40, [3, 4, 7], peak_tol=0)
def test_pools_and_their_layouts(net):
    dtype, axes, is_last = net.pick(np.uint8, np.int8), ["h", "w"][: net.pick(1, 2)], net.pick(0, 1)
    window = {"kernel_shape": net.picks(len(axes), 2, 3), "strides": net.picks(len(axes), 1, 2)}
    window |= net.pick(
        {"pads": net.picks(2 * len(axes), 0, 1)},
        {"auto_pad": net.pick("VALID", "SAME_UPPER", "SAME_LOWER")},
    )
    first, last = code_input(net, dtype, "n", 3, *axes), code_input(net, dtype, "n", *axes, 3)
    x, output = [last if is_last else first, *grid(net, dtype, 0.02)], grid(net, dtype, 0.03)
    filters = [weights(net, dtype, 4, 3, *window["kernel_shape"]), *grid(net, dtype, 0.002)]
    layout, rounding = {"channels_last": is_last, **MS}, {"ceil_mode": net.pick(0, 1, 1, -1)}
    padding = {"count_include_pad": net.pick(0, 1)}
    return [
        net.QLinearAveragePool(*x, *output, **window, **rounding, **padding, **layout),
        net.NhwcMaxPool(last, **window, **rounding, **MS),
        net.QLinearConv(*x, *filters, *output, **window, **layout),
    ]


@recipe(6)
def test_embeddings(net):
    dtype = net.pick(np.uint8, np.int8)

    def ids(below):
        return net.input(
            "n", "t", dtype=np.int32, make=lambda s, _: net.rng.integers(below, size=s)
        )

    tables = [codes(net, dtype, *shape) for shape in [(9, 12), (7, 12), (2, 12), (12,), (12,)]]
    inputs = [ids(9), ids(2), *tables, ids(2), *scales(net, 0.01, 5), *codes(net, dtype, 5)]
    return net.QEmbedLayerNormalization(*inputs, outputs=2, **MS)


def classifier(net):
    def layer(x, inputs, outputs, kernel, groups=1):
        filters = net.random(outputs, inputs // groups, kernel, kernel)
        return net.Conv(x, filters, net.random(outputs), pads=[kernel // 2] * 4, group=groups)

    stem = net.Relu(layer(net.input("n", 3, "h", "w"), 3, 8, 3))
    stem = net.MaxPool(stem, kernel_shape=[2, 2], strides=[2, 2])
    x = net.LeakyRelu(layer(stem, 8, 8, 3, groups=8))
    x = net.Add(net.Mul(x, net.Sigmoid(layer(x, 8, 8, 1))), stem)
    x = net.Flatten(net.GlobalAveragePool(net.Concat(x, stem, axis=1)))
    x = net.MatMul(net.Gemm(x, net.random(12, 16), net.random(12), transB=1), net.random(12, 5))
    model = net.model([x])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(x, TensorProto.FLOAT, ["n", 5]))
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_quantised_models(form, tmp_path):
    (root := tmp_path / "cases").mkdir()
    for seed in range(4):
        net, path = Net(seed), tmp_path / "model.onnx"
        onnx.save(classifier(net), path)
        feeds = [net.feed([4, 7]) for _ in range(4)]
        options = {"per_channel": seed % 2 == 1, "reduce_range": True}
        if form == "dynamic":
            quantization.quantize_dynamic(path, path, **options)
        else:
            options["quant_format"] = quantization.QuantFormat[form]
            options["activation_type"] = quantization.QuantType["QInt8" if seed < 2 else "QUInt8"]
            quantization.quantize_static(path, path, Calibration(feeds), **options)
        model = onnx.load(path)
        session = peer_session(model)
        data_sets = [(feed.values(), session.run(None, feed)) for feed in feeds]
        write_case(root / f"seed_{seed}", model, data_sets)
    assert_all_pass(root, 1e-4)


def check_against_reference(root, count, build):
    """For what ONNX Runtime does not run."""
    for seed in range(count):
        net = Net(seed)
        net.opset = 29
        model = net.model(build(net))
        feeds = [net.feed([1, 3]) for _ in range(2)]
        data_sets = [(feed.values(), ReferenceEvaluator(model).run(None, feed)) for feed in feeds]
        write_case(root / f"seed_{seed}", model, data_sets)
    assert_all_pass(root, 0)


def test_full_range_products_do_not_saturate(tmp_path):
    def build(net):
        lhs, rhs = code_input(net, np.uint8, "n", "rows", 300), codes(net, np.int8, 300, 20)
        image, filters = code_input(net, np.uint8, 1, 6, 4, 4), codes(net, np.int8, 4, 3, 3, 3)
        return [
            net.MatMulInteger(lhs, rhs, codes(net, np.uint8), codes(net, np.int8, 20)),
            net.ConvInteger(image, filters, codes(net, np.uint8), group=2),
        ]

    check_against_reference(tmp_path, 2, build)


def test_packing(tmp_path):
    def build(net):
        bits, grouped = net.pick(*range(1, 9)), net.pick((3, 5), (6, 3), (255, 7), (2, 62))
        radix, options = net.pick(
            (2**bits, {"bits": bits}),
            (grouped[0], {"radix": grouped[0], "group_size": grouped[1]}),
        )
        shape, axis = ["n", net.pick(1, 11, 70), "w"], net.pick(0, 1, -1)
        x = net.input(*shape, dtype=np.uint8, make=lambda s, _: net.rng.integers(radix, size=s))
        storage = net.pick(TensorProto.UINT8, TensorProto.UINT32)
        packed = net.Pack(x, axis=axis, output_type=storage, **options)
        return [packed, net.Unpack(packed, net.Squeeze(net.length(x, axis)), axis=axis, **options)]

    check_against_reference(tmp_path, 40, build)


def test_gguf_formats(tmp_path):
    block_bytes = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}
    block_bytes |= {"iq4_nl": 18, "mxfp4": 17}
    lengths = {name: 16 * size for name, size in block_bytes.items()}
    lengths |= {"q2_k": 168, "q3_k": 220, "q4_k": 288, "q5_k": 352, "q6_k": 420}

    def build(net):
        return [
            net.DequantizePacked(
                code_input(net, np.uint8, length), format=f"gguf:{name}", shape=[2, 256]
            )
            for name, length in lengths.items()
        ]

    with np.errstate(all="ignore"):
        check_against_reference(tmp_path, 3, build)


@recipe(40, range(1, 5))
def test_dynamically_quantised_lstm(net):
    direction, count = net.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    hidden, dtype = net.pick(1, 3, 5), net.pick(np.int8, np.uint8)
    grid = net.pick([count], [count, 4 * hidden])
    zero = np.full(grid, 0 if dtype == np.int8 else 60, dtype)

    def maybe(make):
        return make() if net.pick(False, True) else ""

    def lengths(shape, free):
        return np.full(shape, net.rng.integers(1, free["t"] + 1))

    return net.DynamicQuantizeLSTM(
        net.input("t", "n", 3),
        *[codes(net, dtype, count, depth, 4 * hidden) // 2 for depth in (3, hidden)],
        maybe(lambda: net.random(count, 8 * hidden)),
        maybe(lambda: net.input("n", dtype=np.int32, make=lengths)),
        maybe(lambda: net.input(count, "n", hidden)),
        maybe(lambda: net.input(count, "n", hidden)),
        maybe(lambda: net.random(count, 3 * hidden)),
        *(scales(net, 0.02, *grid), zero, scales(net, 0.02, *grid), zero),
        direction=direction,
        hidden_size=hidden,
        input_forget=net.pick(0, 1),
        clip=net.pick(None, 0.4),
        outputs=3,
        **MS,
    )


def nibbles(net, kind, *shape):
    """An initializer of 4-bit integers, in either of the two fields that can hold them."""
    pairs = codes(net, np.uint8, (int(np.prod(shape)) + 1) // 2)
    field = net.pick({"raw_data": pairs.tobytes()}, {"int32_data": pairs.tolist()})
    net.weights.append(TensorProto(name=next(net.names), data_type=kind, dims=shape, **field))
    return net.weights[-1].name


@recipe(30)
def test_dequantising_four_bits(net):
    net.opset, kind = 21, net.pick(TensorProto.INT4, TensorProto.UINT4)
    grid, options = net.pick(
        ([], {}),
        ([7], {"axis": 1}),
        ([3, 7], {"axis": 0, "block_size": 2}),
        ([5, 2], {"axis": 1, "block_size": 4}),
    )
    zero = nibbles(net, kind, *grid) if net.pick(False, True) else ""
    data, scale = nibbles(net, kind, 5, 7), scales(net, 0.1, *grid)
    return [net.MatMul(net.input("n", 5), net.DequantizeLinear(data, scale, zero, **options))]


@recipe(30)
def test_looking_up_four_bits(net):
    net.opset, kind = 21, net.pick(TensorProto.INT4, TensorProto.UINT4)
    width = net.pick(16, 33, 40, 48)
    grid = [5, -(-width // 16)]
    ids = net.input("n", "w", dtype=np.int64, make=lambda shape, _: net.rng.integers(-5, 5, shape))
    zero = nibbles(net, kind, *grid) if net.pick(False, True) else ""
    data = nibbles(net, kind, 5, width)
    return [net.GatherBlockQuantized(data, ids, net.random(*grid), zero, block_size=16, **MS)]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda net, four: net.DequantizeLinear(np.uint8([1]), 0.1, four), "the same type"),
        (lambda net, four: net.DequantizeLinear(four, 0.1, np.uint8(1)), "the same type"),
    ],
)
def test_four_bits_are_never_taken_for_eight(tmp_path, use, cause):
    net = Net(0)
    model = net.model([use(net, nibbles(net, TensorProto.UINT4))])
    write_case(tmp_path / "case", model, [([], [np.zeros(1)])])
    [report] = run_cases(tmp_path)["refused"]
    assert cause in report

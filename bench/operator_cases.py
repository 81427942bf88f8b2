"""Operators with their common types, layouts and axes, at the sizes that models have."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser

from operator_models import (
    Call,
    Input,
    below,
    between,
    boxes,
    byte_weights,
    constant,
    distinct,
    fixed,
    flags,
    ints,
    microsoft,
    normal,
    of_type,
    op,
    weights,
)

Cases = Iterator[Call]
MANY = 1 << 19
IMAGE = (1, 64, 96, 96)


def functions_of_one() -> Cases:
    unbounded = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    IsInf IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Tan Tanh ThresholdedRelu"""
    yield from (getattr(op, name)(normal(MANY)) for name in unbounded.split())
    yield from (getattr(op, it)(between(-0.9, 0.9, MANY)) for it in ("Acos", "Asin", "Atanh"))
    for dtype, names in {
        "float32": "Acosh Log Sqrt",
        "float64": "Abs Exp Floor Log Neg Reciprocal Relu Sigmoid Sin Sqrt Tanh",
        "float16": "Exp Relu Sigmoid",
        "int64": "Abs BitwiseNot Neg Sign",
        "int32": "Abs Relu",
        "int8": "Abs Relu",
        "bool": "Not",
    }.items():
        yield from (getattr(op, name)(of_type(dtype, MANY)) for name in names.split())
    for dtype in ("float32", "float64", "int64", "uint8"):
        yield op.Clip(of_type(dtype, MANY), fixed(2, dtype), fixed(5, dtype))
    yield op.PRelu(normal(*IMAGE), weights(64, 1, 1))
    yield microsoft.QuickGelu(normal(MANY))
    yield microsoft.BiasGelu(normal(256, 2048), weights(2048))


def functions_of_two() -> Cases:
    for dtype, names in {
        "float32": "Add Div Equal Greater Max Mean Mul Pow Sub Sum",
        "float64": "Add Div Less Max Pow",
        "float16": "Add Mul",
        "int64": "Add BitwiseAnd Div Equal Less Min Mod Mul Pow",
        "int32": "Add BitwiseOr Div GreaterOrEqual Mod",
        "int16": "Add Mul",
        "uint8": "Add BitwiseXor Div Greater Max Sub",
        "bool": "And Equal Or Xor",
    }.items():
        for name in names.split():
            yield getattr(op, name)(of_type(dtype, MANY), of_type(dtype, MANY))
    for dtype in ("float32", "int64", "uint8"):
        yield op.Div(of_type(dtype, MANY), fixed(3, dtype))
        yield op.Mod(of_type(dtype, MANY), fixed(3, dtype), fmod=int(dtype == "float32"))
        for shape, other in [(IMAGE, (64, 1, 1)), ((400, 400, 3), (3,)), ((700, 1), (1, 700))]:
            yield op.Mul(of_type(dtype, *shape), of_type(dtype, *other))
        yield op.Where(flags(MANY), of_type(dtype, MANY), of_type(dtype, MANY))
    yield op.Where(flags(1, 200, 200), normal(12, 200, 200), fixed(0))
    yield from (op.Pow(between(0, 1, MANY), fixed(power)) for power in (0.5, 2, 2.2, -1))
    for dtype in ("uint8", "uint64"):
        yield op.BitShift(of_type(dtype, MANY), fixed(2, dtype), direction="LEFT")


def casts() -> Cases:
    for source, targets in {
        "float32": "bool float16 float64 int16 int32 int64 uint8",
        "float64": "float32 int64",
        "float16": "float32 uint8",
        "int64": "bool float32 float64 int32",
        "int32": "float32 int64 int16",
        "int16": "float32",
        "uint16": "float32 int32",
        "uint8": "float16 float32 int64",
        "bool": "float32 int64",
    }.items():
        for target in targets.split():
            to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
            yield op.Cast(of_type(source, MANY), to=to)


def reductions() -> Cases:
    batch = (8, 64, 40, 40)
    for axes in [(3,), (1,), (0,), (2, 3), (0, 2, 3), (1, 3), (0, 1, 2, 3)]:
        yield from (it(normal(*batch), ints(*axes)) for it in (op.ReduceMean, op.ReduceMax))
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Min", "Prod", "Sum", "SumSquare"]:
        yield getattr(op, f"Reduce{name}")(between(0.9, 1.1, 1024, 512), ints(1))
    for shape, axis in [((200_000, 3), 1), ((200_000, 3), 0), ((1, 80, 8400), 1)]:
        yield from (it(normal(*shape), ints(axis)) for it in (op.ReduceSum, op.ReduceMax))
        yield op.ArgMax(normal(*shape), axis=axis)
        yield op.CumSum(normal(*shape), fixed(axis, "int64"))
    for dtype in ("float64", "int64", "int32"):
        for axis in (0, 1):
            yield op.ReduceSum(of_type(dtype, 1024, 512), ints(axis))
            yield op.ReduceMax(of_type(dtype, 1024, 512), ints(axis))
        yield op.ArgMax(of_type(dtype, 1024, 512), axis=1)
        yield op.CumSum(of_type(dtype, 1024, 512), fixed(1, "int64"))
    yield op.ReduceMax(of_type("uint8", 1024, 512), ints(1))
    yield op.ArgMin(normal(16, 32_000), axis=1)
    yield op.CumSum(normal(1024, 512), fixed(1, "int64"), reverse=1, exclusive=1)
    yield from (it(normal(*IMAGE)) for it in (op.GlobalAveragePool, op.GlobalMaxPool))
    yield op.GlobalLpPool(normal(*IMAGE))


def norms() -> Cases:
    for dtype in ("float32", "float64"):
        yield op.Softmax(normal(512, 1024, dtype=dtype))
        row = weights(768, dtype=dtype)
        yield op.LayerNormalization(normal(512, 768, dtype=dtype), row, row)
    yield from (op.Softmax(normal(*shape), axis=1) for shape in [(100_000, 4), (1, 21, 160, 160)])
    yield op.LogSoftmax(normal(16, 32_000))
    yield op.Hardmax(normal(512, 1024))
    yield op.RMSNormalization(normal(512, 768), weights(768))
    yield microsoft.SkipLayerNormalization(*[normal(1, 512, 768)] * 2, *[weights(768)] * 2)
    scale = constant(between(0.5, 1.5, 64))
    yield op.BatchNormalization(normal(*IMAGE), *[scale] * 4)
    yield op.InstanceNormalization(normal(*IMAGE), scale, scale)
    yield op.GroupNormalization(normal(*IMAGE), scale, scale, num_groups=8)
    yield op.MeanVarianceNormalization(normal(*IMAGE))
    yield op.LRN(normal(*IMAGE), size=5)
    yield from (op.LpNormalization(normal(1024, 512), axis=axis) for axis in (0, 1))


def moves() -> Cases:
    for dtype in ("float32", "uint8", "int64", "float16"):
        yield op.Transpose(of_type(dtype, 700, 700))
        yield op.Transpose(of_type(dtype, 1, 400, 400, 3), perm=[0, 3, 1, 2])
        yield op.Transpose(of_type(dtype, 1, 3, 400, 400), perm=[0, 2, 3, 1])
    yield op.Transpose(normal(4, 200, 12, 64), perm=[0, 2, 1, 3])
    yield op.Transpose(normal(*IMAGE), perm=[0, 2, 3, 1])
    for dtype in ("float32", "uint8"):
        yield op.Slice(of_type(dtype, *IMAGE), ints(0, 0), ints(96, 96), ints(2, 3), ints(2, 2))
        yield op.Slice(of_type(dtype, 400, 400, 3), ints(-1), ints(-4), ints(2), ints(-1))
        yield op.Concat(*[of_type(dtype, 200_000, 1)] * 3, axis=1)
        yield op.Split(of_type(dtype, 200_000, 4), axis=1, num_outputs=2, outputs=2)
    yield op.Slice(normal(*IMAGE), ints(8), ints(40), ints(1))
    yield op.Concat(normal(*IMAGE), normal(*IMAGE), axis=1)
    yield op.Split(normal(256, 2304), axis=1, num_outputs=3, outputs=3)
    yield op.Expand(normal(1, 700), ints(700, 700))
    yield op.Expand(normal(200_000, 1), ints(200_000, 3))
    yield from (op.Tile(normal(64, 64, 4), ints(*it)) for it in [(4, 4, 4), (32, 1, 1)])
    for mode in ("constant", "edge", "reflect"):
        yield op.Pad(normal(*IMAGE), ints(0, 0, 2, 2, 0, 0, 2, 2), mode=mode)
    yield op.Pad(normal(200_000, 3), ints(0, 0, 0, 1))
    yield from (op.DepthToSpace(normal(*IMAGE), blocksize=2, mode=it) for it in ("DCR", "CRD"))
    yield op.SpaceToDepth(normal(*IMAGE), blocksize=2)
    yield op.Reshape(normal(*IMAGE), ints(64, -1))
    yield op.Trilu(normal(700, 700))
    yield op.CenterCropPad(normal(500, 500, 3), ints(400, 400, 3))
    yield op.ReverseSequence(normal(200, 16, 128), below(200, 16, start=1))
    yield op.Col2Im(normal(1, 16 * 9, 4096), ints(64, 64), ints(3, 3), pads=[1] * 4)
    yield op.OneHot(below(100, 5000), fixed(100, "int64"), fixed([0, 1]))
    yield op.Range(Input((), "int64", np.zeros), fixed(MANY, "int64"), fixed(1, "int64"))


def indexing() -> Cases:
    yield op.Gather(weights(30_000, 256), below(30_000, 4, 512))
    yield op.Gather(normal(1000, 1000), below(1000, 300), axis=1)
    yield op.Gather(of_type("uint8", 256), below(256, MANY, dtype="int32"))
    yield op.GatherElements(normal(1000, 1000), below(1000, 1000, 300), axis=1)
    yield op.GatherElements(normal(1, 8400, 84), below(8400, 1, 1000, 84), axis=1)
    yield op.GatherND(normal(100, 100, 64), below(100, 8000, 2))
    yield op.GatherND(normal(700, 700), below(700, 100_000, 2))
    yield op.ScatterND(normal(4096, 128), distinct(4096, 1024, 1), normal(1024, 128))
    yield op.ScatterND(normal(MANY), distinct(MANY, 100_000, 1), normal(100_000))
    yield op.ScatterND(normal(8000, 64), distinct(8000, 4000, 1), normal(4000, 64), reduction="add")
    for how in ("add", "max"):
        operands = normal(2000, 64), below(2000, 8000, 64), normal(8000, 64)
        yield op.ScatterElements(*operands, reduction=how)
    yield from (op.NonZero(flags(700, 700, share=share)) for share in (0.01, 0.5))
    yield op.Compress(normal(10_000, 64), flags(10_000), axis=0)
    yield op.Compress(normal(MANY), flags(MANY))
    for shape, count in [
        ((1, 150_000), 50),
        ((512, 1024), 20),
        ((8000, 64), 2),
        ((1, 20_000), 20_000),
    ]:
        yield op.TopK(normal(*shape), ints(count), outputs=2)
    yield op.TopK(normal(1, 80, 4000), ints(3), axis=1, outputs=2)
    yield op.TopK(below(9999, 64, 4000), ints(300), outputs=2)
    yield op.Unique(below(5000, 50_000), outputs=4)
    for classes, least in [(80, 0.995), (1, 0.5)]:
        found = boxes(640, 1, 8400), between(0, 1, 1, classes, 8400)
        yield op.NonMaxSuppression(*found, ints(100), fixed([0.5]), fixed([least]))


def sampling() -> Cases:
    def resize(x: Input, *scales: float, **attributes: object) -> Call:
        return op.Resize(x, None, fixed(scales), **attributes)

    for mode in ("nearest", "linear", "cubic"):
        yield resize(normal(1, 64, 48, 48), 1, 1, 2, 2, mode=mode)
        yield resize(normal(1, 3, 480, 640), 1, 1, 0.45, 0.35, mode=mode)
        yield op.GridSample(normal(1, 32, 96, 96), between(-1, 1, 1, 96, 96, 2), mode=mode)
    for mode in ("nearest", "linear"):
        yield resize(of_type("uint8", 1, 480, 640, 3), 1, 0.5, 0.5, 1, mode=mode)
    yield resize(normal(1, 3, 480, 640), 1, 1, 0.45, 0.35, mode="linear", antialias=1)
    yield resize(normal(1, 128, 1000), 1, 1, 4, mode="linear")
    yield resize(normal(1, 8, 16, 24, 24), 1, 1, 2, 2, 2, mode="linear")
    yield op.GridSample(normal(1, 3, 256, 256), between(-1, 1, 1, 256, 256, 2))
    yield op.GridSample(normal(1, 8, 16, 32, 32), between(-1, 1, 1, 16, 32, 32, 3))
    yield op.AffineGrid(normal(2, 2, 3), ints(2, 3, 256, 256))
    for samples in (0, 2):
        regions = boxes(50, 100), below(1, 100)
        bins = {"output_height": 7, "output_width": 7, "sampling_ratio": samples}
        yield op.RoiAlign(normal(1, 256, 50, 50), *regions, **bins)
    offsets = normal(1, 18, 40, 40)
    yield op.DeformConv(normal(1, 64, 40, 40), weights(64, 64, 3, 3), offsets, pads=[1] * 4)


def pools() -> Cases:
    for pool in (op.MaxPool, op.AveragePool):
        yield pool(normal(*IMAGE), kernel_shape=[2, 2], strides=[2, 2])
        yield pool(normal(*IMAGE), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield pool(normal(1, 256, 20, 20), kernel_shape=[5, 5], pads=[2] * 4)
        yield pool(normal(1, 1, 480, 640), kernel_shape=[9, 9], pads=[4] * 4)
        yield pool(normal(1, 3, 400, 400), kernel_shape=[2, 2], strides=[2, 2])
        yield pool(normal(1, 128, 4000), kernel_shape=[3], strides=[2])
        yield pool(normal(1, 16, 16, 48, 48), kernel_shape=[2] * 3, strides=[2] * 3)
    yield op.MaxPool(of_type("uint8", *IMAGE), kernel_shape=[3, 3], strides=[2, 2])
    yield op.MaxPool(normal(*IMAGE), kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield op.LpPool(normal(*IMAGE), kernel_shape=[2, 2], strides=[2, 2])


def convolutions() -> Cases:
    def conv(
        shape: tuple[int, ...], outputs: int, size: int, group: int = 1, stride: int = 1
    ) -> Call:
        axes = len(shape) - 2
        filters = weights(outputs, shape[1] // group, *[size] * axes)
        geometry = {"pads": [size // 2] * 2 * axes, "strides": [stride] * axes, "group": group}
        return op.Conv(normal(*shape), filters, **geometry)

    yield from (conv((1, 64, 56, 56), 64, size) for size in (1, 3, 5))
    yield conv((1, 128, 28, 28), 128, 3, group=32)
    yield from (conv((1, 96, 56, 56), 96, size, group=96) for size in (3, 7))
    yield conv((1, 32, 96, 96), 64, 3, group=32)
    yield from (conv((1, 3, 224, 224), 32, size, stride=2) for size in (3, 7))
    yield conv((1, 3, 224, 224), 384, 16, stride=16)
    yield from (conv((1, 32, 128, 128), outputs, 3) for outputs in (1, 3))
    yield from (conv((1, channels, 400, 400), channels, 5, group=channels) for channels in (1, 3))
    yield conv((1, 1, 100_000), 1, 63)
    yield conv((1, 1, 48_000), 256, 10, stride=5)
    yield conv((1, 128, 2000), 128, 7)
    yield conv((1, 256, 500), 256, 31, group=256)
    yield conv((1, 16, 16, 32, 32), 16, 3)
    for shape, outputs, size, stride in [
        ((1, 64, 40, 40), 32, 2, 2),
        ((1, 64, 40, 40), 64, 4, 2),
        ((1, 64, 64, 64), 3, 3, 2),
        ((1, 256, 200), 128, 16, 8),
        ((1, 514, 200), 1, 512, 128),
    ]:
        axes = len(shape) - 2
        filters = weights(shape[1], outputs, *[size] * axes)
        yield op.ConvTranspose(normal(*shape), filters, strides=[stride] * axes)


def products() -> Cases:
    for rows in (1, 16, 256):
        yield op.MatMul(normal(rows, 768), weights(768, 768))
    yield op.MatMul(normal(12, 200, 64), normal(12, 64, 200))
    yield op.MatMul(normal(50_000, 3, 3), normal(50_000, 3, 1))
    yield op.MatMul(normal(100_000, 4), weights(4, 4))
    yield op.MatMul(normal(2000, 512), normal(512, 1))
    yield op.Gemm(normal(256, 512), normal(512, 512), weights(512), transB=1)
    for dtype in ("float64", "float16", "int32", "int64"):
        yield op.MatMul(of_type(dtype, 128, 256), constant(of_type(dtype, 256, 256)))
    yield op.Einsum(normal(4096, 128), normal(4096, 128), equation="nd,nd->n")
    yield op.Einsum(normal(1, 100, 256), normal(1, 256, 48, 48), equation="bqc,bchw->bqhw")
    yield op.Einsum(normal(700), normal(700), equation="i,j->ij")
    yield op.Det(normal(5000, 4, 4))
    for causal in (0, 1):
        yield op.Attention(*[normal(1, 8, 400, 64)] * 3, is_causal=causal)
    angles = normal(1, 512, 32)
    yield op.RotaryEmbedding(normal(1, 16, 512, 64), angles, angles)
    yield op.RotaryEmbedding(normal(1, 16, 512, 64), angles, angles, interleaved=1)


def recurrences() -> Cases:
    for name, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
        for steps, batch, width, hidden, ways in [
            (1000, 1, 8, 16, 1),
            (100, 1, 128, 128, 2),
            (40, 16, 256, 256, 1),
        ]:
            matrices = [weights(ways, gates * hidden, depth) for depth in (width, hidden)]
            direction = "forward" if ways == 1 else "bidirectional"
            x = normal(steps, batch, width)
            yield getattr(op, name)(x, *matrices, hidden_size=hidden, direction=direction)


def signals() -> Cases:
    yield op.DFT(normal(512, 256, 2))
    yield op.DFT(normal(200, 400, 1), onesided=1)
    yield op.DFT(normal(1, 65_536, 2))
    for size in (400, 512):
        window = constant(between(0, 1, size))
        yield op.STFT(normal(1, 48_000, 1), fixed(160, "int64"), window)


def quantised() -> Cases:
    codes, coding = below(256, MANY, dtype="uint8"), (fixed(0.05), fixed(128, "uint8"))
    narrow = fixed(0.002), fixed(0, "int8")

    def decoded(x: Input) -> Call:
        return op.DequantizeLinear(x, *coding)

    yield op.QuantizeLinear(normal(MANY), *coding)
    yield decoded(codes)
    yield op.DynamicQuantizeLinear(normal(MANY), outputs=3)
    yield op.QuantizeLinear(op.Add(decoded(codes), decoded(codes)), *coding)
    yield from (
        it(codes, *coding, codes, *coding, *coding)
        for it in (microsoft.QLinearAdd, microsoft.QLinearMul)
    )
    yield microsoft.QLinearSigmoid(codes, *coding, *coding)
    yield microsoft.QLinearGlobalAveragePool(below(256, *IMAGE, dtype="uint8"), *coding, *coding)
    rows = below(256, 128, 768, dtype="uint8")
    yield op.MatMulInteger(rows, byte_weights(768, 768))
    yield op.QLinearMatMul(rows, *coding, byte_weights(768, 768), *narrow, *coding)
    yield microsoft.DynamicQuantizeMatMul(normal(128, 768), byte_weights(768, 768), narrow[0])
    for channels, side, size, group in [(64, 56, 3, 1), (256, 28, 1, 1), (96, 56, 3, 96)]:
        image = below(256, 1, channels, side, side, dtype="uint8")
        filters = byte_weights(channels, channels // group, size, size)
        geometry = {"pads": [size // 2] * 4, "group": group}
        yield op.QLinearConv(image, *coding, filters, *narrow, *coding, **geometry)
        sums = op.Conv(decoded(image), op.DequantizeLinear(filters, *narrow), **geometry)
        yield op.QuantizeLinear(sums, *coding)
    yield op.ConvInteger(
        below(256, 1, 64, 28, 28, dtype="uint8"), constant(below(99, 64, 64, 3, 3, dtype="uint8"))
    )
    for count in (1, 128):
        for level in (0, 4):
            blocks = constant(below(256, 1024, 32, 16, dtype="uint8")), weights(1024, 32)
            sizes = {"K": 1024, "N": 1024, "block_size": 32, "accuracy_level": level}
            yield microsoft.MatMulNBits(normal(count, 1024), *blocks, **sizes)
    for count in (1, 128):
        pairs, scales = constant(below(256, MANY, dtype="uint8")), weights(MANY // 32)
        sizes = {"K": 1024, "N": 1024, "block_size": 64, "quant_type": 1}
        yield microsoft.MatMulBnb4(normal(count, 1024), pairs, scales, **sizes)


def control_flow() -> Cases:
    def body(text: str) -> onnx.GraphProto:
        return onnx.parser.parse_graph(text)

    step = body("""step (int64 at, bool on, float[8, 256] x, float[256, 256] w)
        => (bool go, float[8, 256] y, float[256, 256] same) {
        go = Identity(on)  same = Identity(w)  sums = MatMul(x, w)  y = Tanh(sums) }""")
    start = fixed(100, "int64"), fixed(True, "bool")
    yield op.Loop(*start, normal(8, 256), weights(256, 256), body=step, outputs=2)
    total = body("""total (float[512] sum, float[512] x) => (float[512] next, float[512] y) {
        next = Add(sum, x)  y = Relu(next) }""")
    yield op.Scan(normal(512), normal(200, 512), body=total, num_scan_inputs=1, outputs=2)
    then, other = (body(f"b () => (float[?] y) {{ y = {it}(operand0) }}") for it in ("Exp", "Neg"))
    is_high = op.Greater(op.ReduceMax(normal(MANY), keepdims=0), fixed(0))
    yield op.If(is_high, then_branch=then, else_branch=other)
    parts = op.SplitToSequence(normal(64, 8192), fixed(4, "int64"))
    yield op.ConcatFromSequence(parts, axis=1)
    yield op.SequenceAt(parts, below(16))


FAMILIES = {
    it.__name__: it
    for it in (
        functions_of_one,
        functions_of_two,
        casts,
        reductions,
        norms,
        moves,
        indexing,
        sampling,
        pools,
        convolutions,
        products,
        recurrences,
        signals,
        quantised,
        control_flow,
    )
}

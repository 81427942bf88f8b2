"""Operators with types, shapes and axes that are drawn at random, to find what the list misses."""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from operator_models import (
    Call,
    Input,
    below,
    between,
    byte_weights,
    constant,
    fixed,
    flags,
    ints,
    microsoft,
    normal,
    of_type,
    op,
    weights,
)

Shape = tuple[int, ...]

TENSORS: list[Shape] = [
    *[(64, 8192), (50_000, 7), (3, 150_000)],
    *[(8, 128, 768), (1, 25_200, 85), (1, 80, 3000), (4096, 2, 64), (500, 17, 3)],
    *[(1, 3, 512, 512), (1, 32, 128, 128), (1, 256, 40, 40), (1, 1024, 14, 14), (16, 512, 7, 7)],
    *[(1, 12, 197, 197), (1, 480, 640, 1), (1, 2, 257, 600)],
    *[(2, 16, 24, 32, 32), (32, 49, 3, 4, 32)],
]
IMAGES: list[Shape] = [
    *[(1, 80, 1500), (1, 512, 200), (1, 32, 8000)],
    *[(1, 1, 512, 512), (1, 3, 320, 320), (1, 8, 160, 160), (1, 16, 128, 128), (1, 24, 80, 80)],
    *[(1, 48, 64, 64), (1, 128, 40, 40), (4, 256, 14, 14), (1, 512, 7, 7), (1, 16, 257, 4)],
    *[(32, 16, 16, 16), (1, 4, 32, 48, 48), (1, 64, 8, 16, 16)],
]
FLOATS = ["float32"] * 4 + ["float16", "float64"]
NUMBERS = [*FLOATS, "float32", "int64", "int32", "uint8", "int8"]


def values(dtype: str, shape: Shape) -> Input:
    return normal(*shape, dtype=dtype) if "float" in dtype else of_type(dtype, *shape)


class Draw:
    """One seed's tensor, image and product, and a method for each kind of operator on them."""

    def __init__(self, seed: str) -> None:
        self.random = Random(seed)
        self.pick = self.random.choice
        self.shape, self.image = self.pick(TENSORS), self.pick(IMAGES)
        self.axis = self.pick([axis for axis, length in enumerate(self.shape) if length > 1])
        self.length, self.rank = self.shape[self.axis], len(self.shape)
        self.axes = [it for it in range(self.rank) if it == self.axis or self.pick([False, True])]
        self.broadcast = tuple(self.pick([1, length]) for length in self.shape)
        self.real, self.number = self.pick(FLOATS), self.pick(NUMBERS)
        self.dtype = self.pick([*NUMBERS, "bool"])
        self.x = values(self.dtype, self.shape)

    def named(self, names: str) -> Callable[..., Call]:
        return op.__getattr__(self.pick(names.split()))

    def along(self, length: int) -> Shape:
        return (*self.shape[: self.axis], length, *self.shape[self.axis + 1 :])

    def function_of_one(self) -> Call:
        names = "Abs Atan Ceil Cos Elu Erf Gelu HardSwish IsNaN Log Neg Round Sign Sqrt Tanh"
        return self.named(names)(of_type(self.real, *self.shape))

    def function_of_two(self) -> Call:
        operands = [of_type(self.number, *shape) for shape in (self.shape, self.broadcast)]
        return self.named("Add Div Equal Less Max Min Mul Sub")(*self.random.sample(operands, 2))

    def where(self) -> Call:
        condition, other = (self.pick([self.shape, self.broadcast]) for _ in range(2))
        return op.Where(flags(*condition), values(self.dtype, other), self.x)

    def cast(self) -> Call:
        return op.Cast(
            of_type(self.dtype, *self.shape), to=self.pick([*range(1, 8), *range(9, 14)])
        )

    def reduction(self) -> Call:
        name = self.pick(["L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare"])
        return self.named(f"Reduce{name}")(values(self.number, self.shape), ints(*self.axes))

    def search(self) -> Call:
        return self.named("ArgMax ArgMin")(values(self.number, self.shape), axis=self.axis)

    def running_sum(self) -> Call:
        axis, reverse = fixed(self.axis, "int64"), self.pick([0, 0, 0, 1])
        return op.CumSum(values(self.number, self.shape), axis, reverse=reverse)

    def softmax(self) -> Call:
        return self.named("LogSoftmax Softmax")(values(self.real, self.shape), axis=self.axis)

    def norm(self) -> Call:
        scale = weights(self.shape[-1], dtype=self.real)
        return self.named("LayerNormalization RMSNormalization")(
            values(self.real, self.shape), scale
        )

    def transpose(self) -> Call:
        return op.Transpose(self.x, perm=self.random.sample(range(self.rank), self.rank))

    def slice(self) -> Call:
        step, end = self.pick([1, 1, 2, 3, -1]), self.pick([self.length, self.length // 2 + 1])
        limits = (-1, -self.length - 1) if step < 0 else (self.pick([0, 1]), end)
        return op.Slice(self.x, *map(ints, (*limits, self.axis, step)))

    def concat(self) -> Call:
        lengths = self.random.choices([1, self.length, self.length // 2], k=self.pick([2, 3, 8]))
        return op.Concat(*[values(self.dtype, self.along(it)) for it in lengths], axis=self.axis)

    def split(self) -> Call:
        first = self.random.randrange(1, self.length)
        return op.Split(self.x, ints(first, self.length - first), axis=self.axis, outputs=2)

    def repeat(self) -> Call:
        times = [self.pick([2, 3]) if axis == self.axis else 1 for axis in range(self.rank)]
        expanded = op.Expand(values(self.dtype, self.broadcast), ints(*self.shape))
        return self.pick([expanded, op.Tile(self.x, ints(*times))])

    def pad(self) -> Call:
        most = [min(4, it) if axis in self.axes else 1 for axis, it in enumerate(self.shape)]
        mode = self.pick(["constant", "constant", "edge", "reflect", "wrap"])
        return op.Pad(self.x, ints(*map(self.random.randrange, most * 2)), mode=mode)

    def gather(self) -> Call:
        shapes: list[Shape] = [(), (self.length,), (self.length // 3 + 1,)]
        indices = below(self.length, *self.pick(shapes), dtype=self.pick(["int64", "int32"]))
        return op.Gather(self.x, self.pick([indices, constant(indices)]), axis=self.axis)

    def gather_elements(self) -> Call:
        shape = self.along(self.pick([1, self.length // 2 + 1]))
        return op.GatherElements(self.x, below(self.length, *shape), axis=self.axis)

    def scatter_elements(self) -> Call:
        shape = self.along(self.pick([1, self.length // 4 + 1]))
        how = self.pick(["add", "max"]) if shape[self.axis] > 1 else "none"
        dtype = self.number if how == "none" else self.pick(["float32", "int64"])
        operands = values(dtype, self.shape), below(self.length, *shape), values(dtype, shape)
        return op.ScatterElements(*operands, axis=self.axis, reduction=how)

    def top_k(self) -> Call:
        count = ints(min(self.length, self.pick([1, 2, 5, 100, 1000])))
        return op.TopK(values(self.real, self.shape), count, axis=self.axis, outputs=2)

    def filter(self) -> Call:
        found = op.NonZero(flags(*self.shape, share=self.pick([0.001, 0.1])))
        kept = op.Compress(self.x, flags(self.length), axis=self.axis)
        return self.pick([found, kept, op.Trilu(self.x, upper=0)])

    def quantise(self) -> Call:
        codes = self.pick(["uint8", "int8"])
        grid = [
            constant(it) for it in (between(0.01, 0.1, self.length), of_type(codes, self.length))
        ]
        rounded = op.QuantizeLinear(normal(*self.shape), *grid, axis=self.axis)
        widened = op.DequantizeLinear(of_type(codes, *self.shape), *grid, axis=self.axis)
        return self.pick([rounded, widened])

    def image_norm(self) -> Call:
        x = values(self.real, self.image)
        scale = constant(between(0.5, 1.5, self.image[1], dtype=self.real))
        norms = op.InstanceNormalization(x, scale, scale), op.BatchNormalization(x, *[scale] * 4)
        return self.pick([*norms, op.GlobalAveragePool(x), op.GlobalMaxPool(x)])

    def pool(self) -> Call:
        axes, size = len(self.image) - 2, min(self.pick([2, 3, 3, 4, 5, 13]), *self.image[2:])
        return self.named("AveragePool MaxPool")(
            normal(*self.image),
            kernel_shape=[size] * axes,
            strides=[self.pick([1, 2, size])] * axes,
            pads=[self.pick([0, (size - 1) // 2])] * 2 * axes,
        )

    def resize(self) -> Call:
        scales = [1, 1] + [self.pick([0.3, 0.5, 1.5, 2, 2])] * (len(self.image) - 2)
        mode = self.pick(["nearest", "linear", "linear"])
        return op.Resize(normal(*self.image), None, fixed(scales), mode=mode)

    def filters(self) -> tuple[Shape, dict[str, Any]]:
        channels, axes = self.image[1], len(self.image) - 2
        group = self.pick([1, 1, 1, channels, math.gcd(channels, self.pick([2, 4, 8]))])
        outputs = channels if group > 1 else self.pick([1, 2, 4, 10, 32, channels, 2 * channels])
        flat = [1] * (axes - 1)
        kernel = self.pick([[size] * axes for size in (1, 3, 3, 5)] + [[*flat, 7], [7, *flat]])
        stride, dilation = self.pick([(1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (1, 6)])
        pads = [dilation * (size // 2) for size in kernel] * 2
        window = {"pads": pads, "strides": [stride] * axes, "dilations": [dilation] * axes}
        return (outputs, channels // group, *kernel), window | {"group": group}

    def conv(self) -> Call:
        shape, window = self.filters()
        return op.Conv(normal(*self.image), weights(*shape), weights(shape[0]), **window)

    def integer_conv(self) -> Call:
        (shape, window), coding = self.filters(), (fixed(0.05), fixed(128, "uint8"))
        filters = byte_weights(*shape), fixed(0.002), fixed(0, "int8")
        image = below(256, *self.image, dtype="uint8")
        return op.QLinearConv(image, *coding, *filters, *coding, **window)

    def conv_transpose(self) -> Call:
        channels, axes, stride = self.image[1], len(self.image) - 2, self.pick([1, 2, 2])
        group, kernel = self.pick([1, 1, 1, channels]), [self.pick([stride, 2 * stride, 3])] * axes
        outputs = 1 if group > 1 else self.pick([1, 3, channels // 2 + 1, channels])
        filters = weights(channels, outputs, *kernel)
        return op.ConvTranspose(normal(*self.image), filters, strides=[stride] * axes, group=group)

    def factors(self) -> tuple[Shape, Shape]:
        rows, depth = self.pick([1, 2, 5, 16, 49, 300, 2000]), self.pick([3, 16, 64, 300, 1024])
        columns = self.pick([1, 2, 10, 64, 300, 2048])
        largest = max(rows * depth, depth * columns, rows * columns)
        batch = min(2000, 30_000_000 // (rows * depth * columns), 1_000_000 // largest)
        return (max(batch, 1), rows, depth), (max(batch, 1), depth, columns)

    def product(self) -> Call:
        left, right = self.factors()
        shared = weights(*right[1:], dtype=self.real)
        return op.MatMul(values(self.real, left), self.pick([values(self.real, right), shared]))

    def gemm(self) -> Call:
        (batch, rows, depth), right = self.factors()
        turns = [self.pick([1, -1]) for _ in range(2)]
        left = normal(*(batch * rows, depth)[:: turns[0]])
        other = self.pick([normal, weights])(*right[1:][:: turns[1]])
        return op.Gemm(left, other, transA=int(turns[0] < 0), transB=int(turns[1] < 0))

    def integer_product(self) -> Call:
        left, right = self.factors()
        shared, zero = byte_weights(*right[1:]), fixed(3, "uint8")
        sums = op.MatMulInteger(below(256, *left, dtype="uint8"), shared, zero)
        return self.pick(
            [sums, microsoft.DynamicQuantizeMatMul(normal(*left), shared, fixed(0.01))]
        )

    def recurrence(self) -> Call:
        (name, gates), ways = self.pick([("LSTM", 4), ("GRU", 3)]), self.pick([1, 2])
        hidden, width = self.pick([10, 32, 64, 200, 512]), self.pick([1, 40, 256])
        x = normal(self.pick([1, 10, 100]), self.pick([1, 1, 4, 32]), width)
        matrices = [weights(ways, gates * hidden, depth) for depth in (width, hidden)]
        direction = "forward" if ways == 1 else "bidirectional"
        return self.named(name)(x, *matrices, hidden_size=hidden, direction=direction)


def draws(seeds: range) -> dict[str, Callable[[], Iterator[Call]]]:
    """A family for each kind of operator, with a case for each seed."""

    def family(kind: Callable[[Draw], Call]) -> Callable[[], Iterator[Call]]:
        return lambda: (kind(Draw(f"{kind.__name__} {seed}")) for seed in seeds)

    methods = [it for it in vars(Draw).values() if callable(it)]
    return {it.__name__: family(it) for it in methods if it.__annotations__["return"] is Call}

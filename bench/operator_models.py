"""Spells small models as nested calls, such as `op.Add(normal(3), fixed(1.0))`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
_RNG = np.random.default_rng(0)
_OPSET = 23


@dataclass
class Input:
    """It is drawn only when its model is built, so that a list of cases takes no memory."""

    shape: tuple[int, ...]
    dtype: str
    draw: Callable[[tuple[int, ...]], Array]
    is_constant: bool = False

    def __str__(self) -> str:
        if self.is_constant and math.prod(self.shape) <= 8:
            return " ".join(f"{it:g}" for it in self.draw(self.shape).astype(float).flat)
        return f"{self.dtype}[{' '.join(map(str, self.shape))}]"


@dataclass
class Call:
    name: str
    operands: tuple["Call | Input | None", ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    domain: str = ""

    def __str__(self) -> str:
        given = [str(it) for it in self.operands if it is not None]
        given += [
            f"{key}={value}"
            for key, value in self.attributes.items()
            if not isinstance(value, onnx.GraphProto | onnx.TensorProto)
        ]
        return f"{self.name}({', '.join(given)})"


class Domain:
    """Each attribute is an operator."""

    def __init__(self, domain: str) -> None:
        self._domain = domain

    def __getattr__(self, name: str) -> Callable[..., Call]:
        def call(*operands: Call | Input | None, outputs: int = 1, **attributes: object) -> Call:
            return Call(name, operands, attributes, outputs, self._domain)

        return call


op, microsoft = Domain(""), Domain("com.microsoft")


def normal(*shape: int, dtype: str = "float32") -> Input:
    return Input(shape, dtype, _RNG.standard_normal)


def between(low: float, high: float, *shape: int, dtype: str = "float32") -> Input:
    return Input(shape, dtype, lambda size: _RNG.uniform(low, high, size))


def below(end: int, *shape: int, dtype: str = "int64", start: int = 0) -> Input:
    return Input(shape, dtype, lambda size: _RNG.integers(start, end, size))


def flags(*shape: int, share: float = 0.5) -> Input:
    return Input(shape, "bool", lambda size: _RNG.random(size) < share)


def distinct(end: int, *shape: int) -> Input:
    return Input(
        shape, "int64", lambda size: _RNG.permutation(end)[: math.prod(size)].reshape(size)
    )


def boxes(side: int, *shape: int) -> Input:
    """Two corners each, within a square."""

    def draw(_: tuple[int, ...]) -> Array:
        corner = _RNG.uniform(0, 0.8 * side, (*shape, 2))
        return np.concatenate([corner, corner + _RNG.uniform(2, 0.2 * side, corner.shape)], -1)

    return Input((*shape, 4), "float32", draw)


def of_type(dtype: str, *shape: int) -> Input:
    """Values that every operator takes: none is zero, negative or large."""
    if dtype == "bool":
        return flags(*shape)
    return between(1, 7, *shape, dtype=dtype)


def constant(it: Input) -> Input:
    return Input(it.shape, it.dtype, it.draw, is_constant=True)


def weights(*shape: int, dtype: str = "float32") -> Input:
    spread = math.prod(shape[1:]) ** -0.5
    return constant(between(-spread, spread, *shape, dtype=dtype))


def byte_weights(*shape: int) -> Input:
    return constant(below(60, *shape, dtype="int8", start=-60))


def fixed(value: object, dtype: str = "float32") -> Input:
    array = np.asarray(value)
    return constant(Input(array.shape, dtype, lambda _: array))


def ints(*values: int) -> Input:
    return fixed(values, "int64")


def build(root: Call) -> tuple[bytes, dict[str, Array]]:
    """The model, and its inputs."""
    graph, feed = onnx.GraphProto(name="case"), {}

    def add(it: Call | Input | None) -> list[str]:
        if it is None:
            return [""]
        if isinstance(it, Call):
            operands = [add(operand)[0] for operand in it.operands]
            names = [f"node{len(graph.node)}.{index}" for index in range(it.outputs)]
            graph.node.append(
                onnx.helper.make_node(it.name, operands, names, domain=it.domain, **it.attributes)
            )
            return names
        name = f"operand{len(graph.input) + len(graph.initializer)}"
        value = np.asarray(it.draw(it.shape)).astype(it.dtype)
        if it.is_constant:
            graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        else:
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, value.shape))
            feed[name] = value
        return [name]

    graph.output.extend([onnx.ValueInfoProto(name=name) for name in add(root)])
    opsets = [onnx.helper.make_opsetid("", _OPSET), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=11)
    return model.SerializeToString(), feed

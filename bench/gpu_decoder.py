#!/usr/bin/env python3
"""Writes a language model with seeded weights, in the operators of onnxruntime-genai."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FORMS = ("int4", "f16")
DATA_FILE = "model.onnx.data"
# It has the model's parameters, and the bytes of weights that each token reads.
COUNTS_FILE = "counts.json"
BLOCK, HEAD_SIZE, POSITIONS = 32, 64, 2048


@dataclass(frozen=True)
class Sizes:
    words: int
    width: int
    inner: int
    layers: int
    key_heads: int


# Those of Llama 3.2 1B.
LARGE = Sizes(words=128_256, width=2048, inner=8192, layers=16, key_heads=8)
SMALL = Sizes(words=512, width=128, inner=256, layers=2, key_heads=1)


class Writer:
    """Builds the graph, and writes each weight to the data file as it is made."""

    def __init__(self, form: str, data: BinaryIO) -> None:
        self.form, self.data, self.rng = form, data, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.counts = {"parameters": 0, "bytes_per_token": 0}

    def constant(self, values: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        if values.nbytes < 1024:
            self.constants.append(numpy_helper.from_array(values, name))
            return name
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = TensorProto(name=name, data_type=element, dims=values.shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": DATA_FILE, "offset": self.data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(np.ascontiguousarray(values).data)
        self.constants.append(tensor)
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:  # noqa: ANN401
        outputs = attributes.pop("outputs", [f"value{len(self.nodes)}"])
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return str(outputs[0])

    def random_bytes(self, *shape: int) -> np.ndarray:
        return self.rng.integers(256, size=shape, dtype=np.uint8)

    def random_halves(self, limit: float, *shape: int) -> np.ndarray:
        levels = np.linspace(-limit, limit, 256).astype(np.float16)
        return np.asarray(levels[self.random_bytes(*shape)])

    def product(self, x: str, depth: int, columns: int) -> str:
        limit = depth**-0.5
        if self.form == "f16":
            weights = [self.random_halves(limit, depth, columns)]
        else:
            codes = self.random_bytes(columns, depth // BLOCK, BLOCK // 2)
            weights = [codes, self.random_halves(limit / 4, columns, depth // BLOCK)]
        self.counts["parameters"] += depth * columns
        self.counts["bytes_per_token"] += sum(it.nbytes for it in weights)
        operands = [x, *map(self.constant, weights)]
        if self.form == "f16":
            return self.node("MatMul", *operands)
        layout = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", *operands, domain="com.microsoft", **layout)

    def add_and_norm(self, x: str, change: str, width: int) -> tuple[str, str]:
        """The sum, and its norm."""
        total, gains = f"sum{len(self.nodes)}", self.constant(np.ones(width, np.float16))
        outputs = [f"norm{len(self.nodes)}", "", "", total]
        operator = "SkipSimplifiedLayerNormalization"
        return total, self.node(operator, x, change, gains, domain="com.microsoft", outputs=outputs)


def decoder(w: Writer, sizes: Sizes) -> onnx.GraphProto:
    def port(name: str, element: int, *shape: str | int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, element, ["batch", *shape])

    half, width = TensorProto.FLOAT16, sizes.width
    inputs = [
        port("input_ids", TensorProto.INT64, "tokens"),
        port("attention_mask", TensorProto.INT64, "total"),
    ]
    outputs = [port("logits", half, "tokens", sizes.words)]
    one = w.constant(np.array([1]))
    last = w.node("Sub", w.node("ReduceSum", "attention_mask", one, keepdims=0), one)
    total = w.node("Gather", w.node("Shape", "attention_mask"), w.constant(np.array(1)))
    lengths = [w.node("Cast", it, to=TensorProto.INT32) for it in (last, total)]
    angles = np.outer(np.arange(POSITIONS), 1e4 ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
    rotation = [w.constant(part(angles).astype(np.float16)) for part in (np.cos, np.sin)]

    x = w.node("Gather", w.constant(w.random_halves(1, sizes.words, width)), "input_ids")
    normed = w.node("SimplifiedLayerNormalization", x, w.constant(np.ones(width, np.float16)))
    for layer in range(sizes.layers):
        past, present = (
            [f"{when}.{layer}.{part}" for part in ("key", "value")]
            for when in ("past_key_values", "present")
        )
        inputs += [port(name, half, sizes.key_heads, "past", HEAD_SIZE) for name in past]
        outputs += [port(name, half, sizes.key_heads, "total", HEAD_SIZE) for name in present]
        projected = w.product(normed, width, width + 2 * sizes.key_heads * HEAD_SIZE)
        attended = w.node(
            "GroupQueryAttention",
            *[projected, "", "", *past, *lengths, *rotation],
            domain="com.microsoft",
            outputs=[f"attended{layer}", *present],
            num_heads=width // HEAD_SIZE,
            kv_num_heads=sizes.key_heads,
            do_rotary=1,
        )
        x, normed = w.add_and_norm(x, w.product(attended, width, width), width)
        gate, up = (w.product(normed, width, sizes.inner) for _ in range(2))
        gated = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
        x, normed = w.add_and_norm(x, w.product(gated, sizes.inner, width), width)
    w.product(normed, width, sizes.words)
    w.nodes[-1].output[0] = "logits"
    return helper.make_graph(w.nodes, "decoder", inputs, outputs, w.constants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=FORMS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="few and narrow layers")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with (arguments.folder / DATA_FILE).open("wb") as data:
        writer = Writer(arguments.form, data)
        graph = decoder(writer, SMALL if arguments.small else LARGE)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    (arguments.folder / "model.onnx").write_bytes(model.SerializeToString())
    (arguments.folder / COUNTS_FILE).write_text(json.dumps(writer.counts))


if __name__ == "__main__":
    main()

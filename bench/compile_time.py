#!/usr/bin/env python3
"""Times compiling on generated graphs of 5,000 and of 50,000 nodes, to show how it grows."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import engines

NODE_COUNTS = (5_000, 50_000)


class Graph:
    """Nodes over the inputs `x` of `[n, 8]` and `flag`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights = [numpy_helper.from_array(np.array([at]), str(at)) for at in (0, 1)]

    def add(self, operator: str, *inputs: str, **attributes: int | onnx.GraphProto) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name]))
        self.nodes[-1].attribute.extend(helper.make_attribute(*it) for it in attributes.items())
        return name

    def weight(self, *shape: int) -> str:
        values = np.full(shape, 1 / len(self.weights), np.float32)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def save(self, outputs: list[str], path: Path) -> None:
        inputs = [
            helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 8]),
            helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []),
        ]
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "graph", inputs, infos, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def branch(operator: str, x: str) -> onnx.GraphProto:
    node, output = helper.make_node(operator, [x], ["y"]), helper.make_empty_tensor_value_info("y")
    return helper.make_graph([node], "branch", [], [output])


# Each makes one link of a chain.
LINKS: dict[str, Callable[[Graph, str], str]] = {
    "layers": lambda g, x: g.add("Relu", g.add("Gemm", x, g.weight(8, 8), g.weight(8))),
    "all outputs": lambda g, x: g.add("Neg", x),
    "shape arithmetic": lambda g, x: g.add("Reshape", g.add("Neg", x), g.add("Shape", x)),
    "growing sizes": lambda g, x: g.add(
        "Concat", g.add("Slice", x, "1", g.add("Shape", x, end=1)), "x", axis=0
    ),
    "sizes from data": lambda g, x: g.add(
        "Compress", x, g.add("Cast", g.add("ReduceSum", x, "1", keepdims=0), to=9), axis=0
    ),
    "branches": lambda g, x: g.add(
        "If", "flag", then_branch=branch("Neg", x), else_branch=branch("Relu", x)
    ),
}


def write_chain(kind: str, node_count: int, path: Path) -> None:
    graph, values = Graph(), ["x"]
    while len(graph.nodes) < node_count:
        values.append(LINKS[kind](graph, values[-1]))
    graph.save(values[1:] if kind == "all outputs" else values[-1:], path)


def load_ms(program: Path, model: Path) -> float:
    flags = ["--json", "--seconds", "0", "--threads", "1", "--dim", "n=2"]
    output = subprocess.check_output([str(program), "bench", str(model), *flags])
    return float(json.loads(output)["load_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns for each size (default: 7)")
    parser.add_argument("--bayplan", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    rounds, program = range(args.rounds), args.bayplan or engines.build_bayplan()
    print("| Graph | 5,000 nodes, ms | 50,000 nodes, ms | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        models = {count: Path(folder, f"{count}.onnx") for count in NODE_COUNTS}
        for kind in LINKS:
            for count, model in models.items():
                write_chain(kind, count, model)
            times = [[load_ms(program, model) for model in models.values()] for _ in rounds]
            small, large = np.median(times, axis=0)
            print(f"| {kind} | {small:.0f} | {large:.0f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()

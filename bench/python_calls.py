#!/usr/bin/env python3
"""Times calls from Python beside ONNX Runtime's: a one-node model, and two threads against one."""

import argparse
import os
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import bayplan
from catalog import INPUTS_FILE, MODEL_FILE, folder_of
from machine import describe_cpu

ONE_NODE = """<ir_version: 9, opset_import: ["": 18]>
    model (float[n, 16] x) => (float[n, 16] y) { y = Relu(x) }"""

Work = Callable[[], object]


def ways_to_call(model: str | bytes, feed: dict[str, np.ndarray]) -> dict[str, Work]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(model, options)
    session = bayplan.InferenceSession(model, bayplan.SessionOptions(intra_op_num_threads=1))
    function, arrays = session.function, [feed[it.name] for it in session.get_inputs()]
    return {
        "function": lambda: function(*arrays),
        "InferenceSession": lambda: session.run(None, feed),
        "ONNX Runtime": lambda: peer.run(None, feed),
    }


def microseconds(work: Work) -> float:
    return 1e6 * timeit.timeit(work, number=20_000) / 20_000


def runs_per_second(work: Work, threads: int, seconds: float) -> float:
    def keep_calling(_: int) -> float:
        start, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            work()
            runs += 1
        return runs / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(keep_calling, range(threads)))


def print_row(
    title: str, ways: dict[str, Work], rounds: int, figure: Callable[[Work], float]
) -> None:
    """The ways take turns, and the first round only warms them up."""
    figures = defaultdict(list)
    for _ in range(rounds + 1):
        for name, work in ways.items():
            figures[name].append(figure(work))
    print(f"| {title} | {' | '.join(f'{median(it[1:]):.2f}' for it in figures.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet18", "minilm-128"], metavar="NAME")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    arguments = parser.parse_args()

    def gain_of_two_threads(work: Work) -> float:
        one, two = (runs_per_second(work, threads, arguments.seconds) for threads in [1, 2])
        return two / one

    tiny = onnx.parser.parse_model(ONE_NODE).SerializeToString()
    ways = ways_to_call(tiny, {"x": np.ones((1, 16), np.float32)})
    print(f"{describe_cpu()}\n\n| | {' | '.join(ways)} |\n|---|{'--:|' * len(ways)}")
    print_row("A call to one Relu, µs", ways, arguments.rounds, microseconds)
    for name in arguments.names:
        folder = folder_of(name)
        ways = ways_to_call(str(folder / MODEL_FILE), dict(np.load(folder / INPUTS_FILE)))
        print_row(f"Two threads over one, {name}", ways, arguments.rounds, gain_of_two_threads)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times ONNX Runtime or OpenVINO on one model, and prints what `bayplan bench --json` would."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from machine import peak_resident_mib, resident_mib

Run = Callable[[dict[str, NDArray[Any]]], object]
Load = Callable[[Path, int], Run]


def import_onnxruntime() -> Load:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load(model: Path, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)

    return load


def import_openvino() -> Load:
    import openvino

    core = openvino.Core()
    # Loads the CPU plug-in now, so that it does not count as the model's load time.
    core.get_versions("CPU")

    def load(model: Path, threads: int) -> Run:
        config = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
        }
        request = core.compile_model(model, "CPU", config).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)

    return load


IMPORTERS = {"onnxruntime": import_onnxruntime, "openvino": import_openvino}


def milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3


def time_run(run: Run, inputs: dict[str, NDArray[Any]]) -> float:
    start = time.perf_counter()
    run(inputs)
    return milliseconds_since(start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=IMPORTERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    args = parser.parse_args()

    load = IMPORTERS[args.peer]()
    interpreter_mib = resident_mib()
    inputs = dict(np.load(args.inputs))

    start = time.perf_counter()
    run = load(args.model, args.threads)
    load_ms = milliseconds_since(start)
    first_ms = time_run(run, inputs)

    start = time.perf_counter()
    times_ms = [time_run(run, inputs)]
    while (elapsed_s := time.perf_counter() - start) < args.seconds:
        times_ms.append(time_run(run, inputs))
    peak_mib = peak_resident_mib() - interpreter_mib

    figures = {
        "median_ms": np.median(times_ms),
        "min_ms": min(times_ms),
        "p90_ms": np.percentile(times_ms, 90),
        "runs_per_s": len(times_ms) / elapsed_s,
        "load_ms": load_ms,
        "first_ms": first_ms,
        "peak_mib": peak_mib,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

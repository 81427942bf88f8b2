#!/usr/bin/env python3
"""Runs every model under some folders beside ONNX Runtime, and fails if under 99% agree.

A model gets the inputs that lie beside it, or else seeded ones.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import bayplan

RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}


def seeded(port, free):
    rng, name = np.random.default_rng(0), port.type.removeprefix("tensor(").removesuffix(")")
    shape = [len if isinstance(len, int) else free for len in port.shape]
    dtype = np.dtype({"float": "f4", "double": "f8", "string": "O"}.get(name, name))
    if dtype.kind == "f":
        return np.asarray(rng.uniform(0.1, 1, shape), dtype)
    whole = rng.integers(dtype.kind != "b", 3 - (dtype.kind == "b"), shape)
    return np.asarray(whole.astype(str) if name == "string" else whole, dtype)


def feeds(path, ports):
    if files := sorted(path.parent.glob("test_data_set_0/input_*.pb")):
        arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(it)) for it in files]
        yield {port.name: array for port, array in zip(ports, arrays, strict=False)}
    for archive in path.parent.glob("io.npz"):
        yield {port.name: np.load(archive)[port.name] for port in ports}
    for free in (2, 1, 8):
        yield {port.name: seeded(port, free) for port in ports}


def peer_run(path):
    """The first feed that ONNX Runtime takes, and its results."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)
    for feed in feeds(path, session.get_inputs()):
        try:
            return feed, session.run(None, feed)
        except Exception:
            continue
    raise ValueError("no feed fits")


def compare(found, expected, is_random):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = (np.array([it[key] for key in expected]) for it in (found, expected))
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            compare(*pair, is_random)
    elif expected is None:
        assert found is None
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), "types differ"
        if expected.dtype.kind != "f":
            assert is_random or np.array_equal(found, expected), "elements differ"
        elif not is_random:
            peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            share = max(1e-4, 4 * np.finfo(expected.dtype).eps)
            assert np.allclose(found, expected, 1e-3, share * peak, True), "numbers differ"


def main():
    paths = sorted(path for folder in sys.argv[1:] for path in Path(folder).rglob("*.onnx"))
    runnable = agreeing = 0
    for path in paths:
        try:
            feed, expected = peer_run(path)
        except Exception:
            continue
        runnable += 1
        is_random = any(node.op_type in RANDOM for node in onnx.load(path).graph.node)
        try:
            compare(bayplan.InferenceSession(path).run(None, feed), expected, is_random)
            agreeing += 1
        except Exception as error:
            print(f"{path}: {error}", flush=True)
    print(f"Of {len(paths)} models ONNX Runtime runs {runnable}, and {agreeing} of those agree.")
    return 0 if agreeing >= 0.99 * runnable > 0 else 1


if __name__ == "__main__":
    sys.exit(main())

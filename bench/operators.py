#!/usr/bin/env python3
"""Times single operators in turns with ONNX Runtime. It needs the package installed."""

import argparse
import os
import sys
import time
from statistics import geometric_mean, median
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import bayplan
from machine import describe_cpu
from operator_cases import FAMILIES
from operator_draws import draws
from operator_models import Array, Call, build

# A turn is at least this long, so that the engine's threads are awake for most of it.
TURN_SECONDS = 0.01
SLOW = 2
_errors = onnxruntime.capi.onnxruntime_pybind11_state
NO_KERNEL = _errors.NotImplemented, _errors.InvalidGraph


def turn_ms(session: Any, feed: dict[str, Array]) -> float:  # noqa: ANN401
    session.run(None, feed)
    start, runs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
        session.run(None, feed)
        runs += 1
    return 1e3 * elapsed / runs


def is_close(found: Array, expected: Array) -> bool:
    """Rounding may move a byte by one, and a float by 1% of the largest if its input is bytes."""
    found, wanted = found.astype(float), expected.astype(float)
    slack = 0.01 * np.abs(wanted).max(initial=0) if expected.dtype.kind == "f" else 0
    slack = 1 if expected.dtype == np.uint8 else slack
    return found.shape == wanted.shape and np.allclose(found, wanted, 0, slack, equal_nan=True)


def session_of(engine: Any, model: bytes, threads: int) -> Any:  # noqa: ANN401
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Otherwise its threads would keep spinning through the other engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return engine.InferenceSession(model, options)


def measure(case: Call, threads: int, rounds: int) -> tuple[float, float, str] | None:
    """Both engines' medians and a remark, unless ONNX Runtime has no kernel for the case."""
    model, feed = build(case)
    try:
        peer = session_of(onnxruntime, model, threads)
    except NO_KERNEL:
        return None
    own = session_of(bayplan, model, threads)
    agree = all(map(is_close, own.run(None, feed), peer.run(None, feed)))
    turns = [[turn_ms(it, feed) for it in (own, peer)] for _ in range(rounds)]
    own_ms, peer_ms = map(median, zip(*turns, strict=True))
    return own_ms, peer_ms, "" if agree else "DIFFERS "


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only families or cases that have one of these")
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each (default: 5)")
    parser.add_argument(
        "--draw", type=int, nargs=2, metavar=("FIRST", "END"), help="draw cases with these seeds"
    )
    args = parser.parse_args()
    families = draws(range(*args.draw)) if args.draw else FAMILIES

    print(f"{describe_cpu()}. bayplan's ms, ONNX Runtime's, and the first over the second.")
    ratios: dict[str, list[float]] = {}
    differences = 0
    for family, cases in families.items():
        for case in cases():
            if args.words and not any(word in f"{family} {case}" for word in args.words):
                continue
            if figures := measure(case, args.threads, args.rounds):
                own, peer, remark = figures
                print(f"{own:9.3f} {peer:9.3f} {own / peer:7.2f}  {remark}{case}", flush=True)
                ratios.setdefault(family, []).append(own / peer)
                differences += bool(remark)
    ratios["all"] = [ratio for family in ratios.values() for ratio in family]
    print(f"\n| Family | Cases | Geometric mean | Over {SLOW} | Highest |\n|---|--:|--:|--:|--:|")
    for family, found in ratios.items():
        mean, slow = geometric_mean(found), sum(ratio > SLOW for ratio in found)
        name = family.replace("_", " ").capitalize()
        print(f"| {name} | {len(found)} | {mean:.2f} | {slow} | {max(found):.1f} |")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())

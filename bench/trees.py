#!/usr/bin/env python3
"""Times ensembles of 500 trees in turns with ONNX Runtime. It needs the package installed."""

import argparse
import os
import sys
from statistics import median
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
from lightgbm import LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import bayplan
from catalog import folder_of
from machine import describe_cpu
from operators import session_of, turn_ms

TREES, FEATURES, TRAINING_ROWS = 500, 30, 3000
X, Y = make_classification(13_000, FEATURES, n_informative=15, random_state=0)
X = X.astype(np.float32)


def converted(name: str) -> Any:  # noqa: ANN401
    x, y, inputs = X[:TRAINING_ROWS], Y[:TRAINING_ROWS], [("X", FloatTensorType([None, FEATURES]))]
    if name == "xgboost":
        return onnxmltools.convert_xgboost(
            XGBClassifier(n_estimators=TREES).fit(x, y), None, inputs
        )
    if name == "lightgbm":
        boosted = LGBMRegressor(n_estimators=TREES, verbose=-1).fit(x, y)
        return onnxmltools.convert_lightgbm(boosted, None, inputs)
    forest = RandomForestClassifier(TREES, random_state=0).fit(x, y)
    return skl2onnx.to_onnx(forest, x[:1], options={"zipmap": False})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args, is_right = parser.parse_args(), True
    print(describe_cpu(), "\n\n| Model | Threads | Rows | bayplan, ms | ONNX Runtime, ms | Speed |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in ("random-forest", "xgboost", "lightgbm"):
        path = folder_of(name) / "model.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(converted(name).SerializeToString())
        for threads in args.threads:
            sessions = [session_of(it, path.read_bytes(), threads) for it in (bayplan, onnxruntime)]
            for feed in ({"X": X[-10_000:]}, {"X": X[-1:]}):
                found, expected = (it.run(None, feed)[-1] for it in sessions)
                is_right &= np.allclose(found, expected, atol=1e-5)
                turns = [[turn_ms(it, feed) for it in sessions] for _ in range(args.rounds)]
                own, peer = map(median, zip(*turns, strict=True))
                times = f"{own:.3g} | {peer:.3g} | {peer / own:.1f}x"
                print(f"| {name} | {threads} | {len(feed['X']):,} | {times} |")
    print("\nThe results agree." if is_right else "\nThe results DIFFER.")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())

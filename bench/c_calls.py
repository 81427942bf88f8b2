#!/usr/bin/env python3
"""Times a one-node model through the C library and through ONNX Runtime's, and gives their sizes.

It needs a release build of the library, and the headers that `.ci/c` installs.
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime

from machine import describe_cpu

ONE_NODE = """<ir_version: 9, opset_import: ["": 18]>
    model (float[n, 16] x) => (float[n, 16] y) { y = Relu(x) }"""
TARGET = Path(__file__).resolve().parents[1] / "target"
HEADERS = TARGET / "onnxruntime-cpp/include/onnxruntime/core/session"


def main() -> None:
    libraries = {
        "bayplan": TARGET / "release/libonnxruntime.so",
        "ONNX Runtime": next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")),
    }
    print(describe_cpu(), "\n\n| | New output, µs | Given output, µs | Stripped, MB |")
    print("|---|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        model, program = Path(folder, "model.onnx"), Path(folder, "calls")
        onnx.save(onnx.parser.parse_model(ONE_NODE), model)
        source, peer = Path(__file__).with_suffix(".cpp"), libraries["ONNX Runtime"]
        subprocess.check_call(["g++", "-O2", "-I", HEADERS, source, peer, "-o", program])
        for name, library in libraries.items():
            installed = Path(folder, "libonnxruntime.so.1")
            subprocess.check_call(["strip", "-o", installed, library])
            variables = os.environ | {"LD_LIBRARY_PATH": folder}
            new, given = map(
                float, subprocess.check_output([program, model], env=variables).split()
            )
            print(f"| {name} | {new:.2f} | {given:.2f} | {installed.stat().st_size / 1e6:.1f} |")


if __name__ == "__main__":
    main()

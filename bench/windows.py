#!/usr/bin/env python3
"""Blends windows of a 3-D U-Net with instance norms, beside MONAI driving ONNX Runtime."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import torch

import engines

# MONAI uses this decorator when it is imported, and PyTorch has dropped it.
vars(torch.jit).setdefault("interface", lambda interface: interface)

from monai.inferers import sliding_window_inference  # noqa: E402
from monai.networks.nets import DynUNet  # noqa: E402


def export(path: Path, window: int) -> None:
    """nnU-Net's architecture, with three classes."""
    torch.manual_seed(0)
    network = DynUNet(3, 1, 3, [3] * 4, [1, 2, 2, 2], [2] * 3, filters=[16, 32, 64, 128])
    example = (torch.zeros(1, 1, *[window] * 3),)
    torch.onnx.export(network.eval(), example, path, input_names=["image"], dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[100, 131, 150], help="of the volume")
    parser.add_argument("--window", type=int, default=64, help="its side (default: 64)")
    parser.add_argument("--blend", default="gaussian", choices=["gaussian", "constant"])
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    parser.add_argument("--bayplan", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    program = str(args.bayplan or engines.build_bayplan([]))
    torch.set_num_threads(args.threads)

    with tempfile.TemporaryDirectory() as name:
        model, source, target = (f"{name}/{file}" for file in ("u.onnx", "in.npy", "out.npy"))
        export(Path(model), args.window)
        volume = np.random.default_rng(0).random((1, 1, *args.shape), np.float32)
        np.save(source, volume)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = args.threads
        session = onnxruntime.InferenceSession(model, options)

        def predict(window: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(session.run(None, {"image": window.numpy()})[0])

        command = [program, "tile", model, "-i", source, "-o", target, "--window=auto"]
        command += [f"--blend={args.blend}", f"--threads={args.threads}"]
        ours, theirs = [], []
        for _ in range(args.rounds):
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            middle = time.perf_counter()
            expected = sliding_window_inference(
                torch.from_numpy(volume), [args.window] * 3, 1, predict, mode=args.blend
            )
            ours.append(middle - start)
            theirs.append(time.perf_counter() - middle)
        difference = np.abs(np.load(target) - np.asarray(expected)).max()

    print(f"bayplan, with compiling and files: {median(ours):.2f} s")
    print(f"MONAI and ONNX Runtime, in memory: {median(theirs):.2f} s")
    print(f"{median(theirs) / median(ours):.2f}x as fast, and at most {difference:.1e} apart")
    if not difference <= 1e-4:
        raise SystemExit("the results differ")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Streams a large image through a U-Net with `bayplan tile`, beside a small one that runs whole."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn

import engines
from strategies import UNetLevel, export

WHOLE_SIDE = 1024


def write_noise(path: Path, side: int) -> None:
    image = np.lib.format.open_memmap(path, "w+", np.float32, (1, 1, side, side))
    random = np.random.default_rng(0)
    for row in image[0, 0]:
        random.random(dtype=np.float32, out=row)
    image.flush()


def watch(command: list[str]) -> tuple[float, float]:
    """Seconds and peak resident MiB. A child's `ru_maxrss` would start at this script's."""
    start, peak_kib = time.perf_counter(), 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak_kib = int(line.split()[1])
            time.sleep(0.05)
    if process.returncode != 0:
        raise SystemExit(f"{command[0]} failed")
    return time.perf_counter() - start, peak_kib / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=16384, help="of the image (default: 16384)")
    parser.add_argument("--memory-limit", default="256MiB", help="default: 256MiB")
    parser.add_argument("--threads", type=int, default=1, help="for each rank (default: 1)")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each (default: 1)")
    parser.add_argument("--ranks", type=int, help="also run on so many, under mpirun")
    parser.add_argument("--bayplan", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    program = str(args.bayplan or engines.build_bayplan(["mpi"] if args.ranks else []))

    with tempfile.TemporaryDirectory() as name:
        model, large, small = (f"{name}/{file}" for file in ("u.onnx", "large.npy", "small.npy"))
        torch.manual_seed(0)
        export(nn.Sequential(UNetLevel(1, 16, 3), nn.Conv2d(16, 1, 1)), Path(model), channels=1)
        write_noise(Path(large), args.side)
        write_noise(Path(small), WHOLE_SIDE)
        threads = f"--threads={args.threads}"
        whole = [program, "bench", model, "-i", small, threads, "--seconds=5", "--json"]
        tile = [program, "tile", model, "-i", large, "-o", f"{name}/out.npy", threads]
        tile += ["--memory-limit", args.memory_limit]
        mpirun = ["mpirun", "-n", str(args.ranks), *["--allow-run-as-root"] * (os.getuid() == 0)]

        whole_ms, alone, shared = [json.loads(subprocess.check_output(whole))["median_ms"]], [], []
        for _ in range(args.rounds):
            alone.append(watch(tile))
            whole_ms.append(json.loads(subprocess.check_output(whole))["median_ms"])
            if args.ranks:
                shared.append(watch([*mpirun, *tile])[0])

    seconds = median(seconds for seconds, _ in alone)
    whole_ns, tiled_ns = median(whole_ms) * 1e6 / WHOLE_SIDE**2, seconds * 1e9 / args.side**2
    print(f"whole {WHOLE_SIDE}x{WHOLE_SIDE}: {whole_ns:.0f} ns a pixel")
    print(f"tiled: {seconds:.1f} s, {tiled_ns:.0f} ns a pixel, {tiled_ns / whole_ns:.2f}x the time")
    print(f"peak memory: {max(peak for _, peak in alone):.0f} MiB")
    if shared:
        print(
            f"{args.ranks} ranks: {median(shared):.1f} s, {seconds / median(shared):.2f}x as fast"
        )


if __name__ == "__main__":
    main()

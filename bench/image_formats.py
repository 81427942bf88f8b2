#!/usr/bin/env python3
"""Streams one large image through a U-Net as .npy, as a compressed TIFF and as a Zarr, in turns."""

import argparse
import filecmp
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import tifffile
import torch
import zarr
from torch import nn

import engines
from large_image import watch
from strategies import UNetLevel, export


def write_images(folder: Path, side: int, formats: list[str]) -> None:
    """Waves with some noise, which compress about as well as a photograph."""
    random, waves = np.random.default_rng(0), 50 * np.sin(np.arange(side) / 37, dtype=np.float32)
    levels = np.empty((side, side), np.uint8)
    floats = np.lib.format.open_memmap(folder / "in.npy", "w+", np.float32, (1, 1, side, side))
    for y, wave in enumerate(waves):
        levels[y] = 120 + wave + waves + random.integers(16, size=side)
        floats[0, 0, y] = levels[y] / 255
    floats.flush()
    if "tif" in formats:
        tifffile.imwrite(folder / "in.tif", levels, tile=(512, 512), compression="zlib")
    if "zarr" in formats:
        zarr.create_array(folder / "in.zarr", data=levels, chunks=(512, 512))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000, help="of the image (default: 20000)")
    parser.add_argument("--formats", nargs="+", default=["tif", "zarr"], choices=["tif", "zarr"])
    parser.add_argument("--width", type=int, default=16, help="the first level's channels")
    parser.add_argument("--memory-limit", default="256MiB", help="default: 256MiB")
    parser.add_argument("--threads", type=int, default=1, help="for each rank (default: 1)")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each (default: 1)")
    parser.add_argument("--ranks", type=int, help="also write the TIFF on so many, and compare")
    parser.add_argument("--bayplan", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    program = str(args.bayplan or engines.build_bayplan(["mpi"] if args.ranks else []))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs: dict[str, list[tuple[float, float]]] = {it: [] for it in ["npy", *args.formats]}
        torch.manual_seed(0)
        network = nn.Sequential(UNetLevel(1, args.width, 3), nn.Conv2d(args.width, 1, 1))
        export(network, folder / "u.onnx", channels=1)
        write_images(folder, args.side, args.formats)

        def command(kind: str, stem: str = "out") -> list[str]:
            files = [f"{name}/u.onnx", "-i", f"{name}/in.{kind}", "-o", f"{name}/{stem}.{kind}"]
            flags = [f"--threads={args.threads}", f"--memory-limit={args.memory_limit}"]
            return [program, "tile", *files, *flags]

        for _ in range(args.rounds):
            for kind, results in runs.items():
                results.append(watch(command(kind)))
        seconds = {kind: median(time for time, _ in results) for kind, results in runs.items()}
        for kind, results in runs.items():
            ratio, peak = seconds[kind] / seconds["npy"], max(peak for _, peak in results)
            print(f"{kind}: {seconds[kind]:.1f} s, {ratio:.2f}x the time, {peak:.0f} MiB")
        if args.ranks:
            mpirun = [
                "mpirun",
                "-n",
                str(args.ranks),
                *["--allow-run-as-root"] * (os.getuid() == 0),
            ]
            subprocess.run([*mpirun, *command("tif", "shared")], check=True)
            if not filecmp.cmp(folder / "out.tif", folder / "shared.tif", shallow=False):
                raise SystemExit("the ranks wrote another file")
            print(f"{args.ranks} ranks wrote the same bytes")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Loads models with a warm cache and with none, in turns, and weighs processes that share one."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import engines
from catalog import MODEL_FILE, folder_of

PROCESSES = 8


def bench(program: Path, model: list[str], cache: Path | None, seconds: float) -> list[str]:
    flags = ["--json", "--threads=1", f"--seconds={seconds}"]
    return [str(program), "bench", *model, *flags, *[f"--cache={cache}"] * (cache is not None)]


def outputs(program: Path, model: list[str], folder: Path, *flags: str) -> dict[str, bytes]:
    command = [str(program), "run", *model, "-o", str(folder / "out.npz"), *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with np.load(folder / "out.npz") as arrays:
        return {name: array.tobytes() for name, array in arrays.items()}


def proportional_bytes(process: int) -> int:
    """Its resident memory, with each shared page divided among those who map it."""
    lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) << 10


def memory_together(command: list[str], settling_seconds: float) -> int:
    processes = [subprocess.Popen(command) for _ in range(PROCESSES)]
    try:
        time.sleep(settling_seconds)
        return sum(proportional_bytes(process.pid) for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def row(program: Path, name: str, rounds: int, fixed_bytes: int, folder: Path) -> list[str]:
    cache, inputs = folder / "cache", engines.find_inputs(name, folder)
    model = [str(folder_of(name) / MODEL_FILE), "--inputs", str(inputs)]
    expected = outputs(program, model, folder)
    if any(outputs(program, model, folder, f"--cache={cache}") != expected for _ in range(2)):
        raise SystemExit(f"{name}: the cache changed the result")
    packed = max(file.stat().st_size for file in cache.iterdir())

    turns: dict[Path | None, list[engines.Figures]] = {None: [], cache: []}
    for _ in range(rounds):
        for where, figures in turns.items():
            figures.append(json.loads(subprocess.check_output(bench(program, model, where, 0.5))))
    cold, warm = ({key: median(it[key] for it in own) for key in own[0]} for own in turns.values())
    settling = 2 + 2 * PROCESSES * warm["first_ms"] / 1000
    together = memory_together(bench(program, model, cache, 600), settling)
    tensor_bytes = inputs.stat().st_size + sum(map(len, expected.values()))
    shared = together - fixed_bytes - PROCESSES * (warm["context_bytes"] + tensor_bytes)
    return [
        name,
        f"{cold['load_ms']:.0f}",
        f"{warm['load_ms']:.1f}",
        *(f"{warm[key] / cold[key]:.2f}x" for key in ["load_ms", "first_ms", "median_ms"]),
        f"{packed / 2**20:.0f}",
        f"{shared / packed:.2f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["resnet50", "smollm2-decode", "detr-resnet50"]
    )
    parser.add_argument("--rounds", type=int, default=7, help="turns for each (default: 7)")
    parser.add_argument("--bayplan", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    program = args.bayplan or engines.build_bayplan()
    os.environ.pop("BAYPLAN_CACHE", None)

    tiny = [str(engines.REPOSITORY / "examples/digits/digits.onnx"), "--dim=batch=1"]
    fixed_bytes = memory_together(bench(program, tiny, None, 600), 0.5)
    times = ["Load, ms", "Warm, ms", "Ratio", "First run", "Later runs"]
    header = ["Model", *times, "Packed, MiB", f"Memory of {PROCESSES}"]
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(row(program, name, args.rounds, fixed_bytes, Path(folder)))} |")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times bayplan beside PyTorch on an NVIDIA card, and wave_sim beside its copy bandwidth."""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from catalog import PEAK_TOLERANCE
from engines import REPOSITORY
from gpu_models import NETWORKS

BATCHES = (1, 32)
WAVE_SIZE = 16_384
WAVE_STEPS = (100, 1100)
# A step reads two grids of f32 and writes one.
WAVE_STEP_BYTES = 12 * WAVE_SIZE**2
# What is timed, and the engine that its ratio is to.
COLUMNS = {
    "bayplan, host": None,
    "PyTorch, host": "bayplan, host",
    "bayplan, device": None,
    "PyTorch, device": "bayplan, device",
    "CUDA graph": "bayplan, device",
}

Work = Callable[[], object]


def output_of(*command: object) -> Any:  # noqa: ANN401
    return json.loads(subprocess.check_output([str(part) for part in command]))


def build() -> Path:
    target = REPOSITORY / "target"
    parts = ["-p", "bayplan-cli", "-p", "bayplan", "--bin", "bayplan", "--example", "wave_sim"]
    command = ["cargo", "build", "--release", *parts, "--target-dir", str(target)]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return target / "release"


def same_card(bayplan: Path) -> int:
    """The position of PyTorch's card among bayplan's adapters."""
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch sees no CUDA card, and a software adapter's times mean nothing")
    name, adapters = torch.cuda.get_device_name(), output_of(bayplan, "devices", "--json")
    for position, adapter in enumerate(adapters):
        if adapter["name"] == name:
            print(f"{name}; {adapter['api']}, {adapter['driver']}; PyTorch {torch.__version__}\n")
            return position
    sys.exit(f"error: `bayplan devices` does not list {name}: is its Vulkan driver installed?")


def median_ms(work: Work, seconds: float) -> float:
    """Each call waits for the card, as each of bayplan's does."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


def pytorch_ways(module: torch.nn.Module, inputs: list[torch.Tensor]) -> dict[str, Work]:
    resident = [tensor.cuda() for tensor in inputs]
    # cuDNN picks its kernels in the first calls.
    median_ms(lambda: module(*resident), 0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module(*resident)
    return {
        "PyTorch, host": lambda: module(*(tensor.cuda() for tensor in inputs)).cpu(),
        "PyTorch, device": lambda: module(*resident),
        "CUDA graph": graph.replay,
    }


def time_network(name: str, bayplan: Path, adapter: int, rounds: int, seconds: float) -> list[str]:
    network, rows = NETWORKS[name](), []
    with tempfile.TemporaryDirectory() as folder:
        model, given, found = (Path(folder) / it for it in ["model.onnx", "in.npz", "out.npz"])
        network.export(model)
        common = [model, "--inputs", given, "--target", f"gpu:{adapter}"]
        for batch in BATCHES:
            inputs = network.inputs(batch)
            np.savez(given, **{name: tensor.numpy() for name, tensor in inputs.items()})
            subprocess.run([str(it) for it in [bayplan, "run", *common, "-o", found]], check=True)
            check(np.load(found)["output"], network.module, list(inputs.values()))

            # PyTorch counts with whichever memory format is faster.
            formats = [torch.contiguous_format, torch.channels_last]
            modules = [copy.deepcopy(network.module).cuda().to(memory_format=it) for it in formats]
            peers = [pytorch_ways(module, list(inputs.values())) for module in modules]
            times = defaultdict(list)
            for _ in range(rounds):
                for column, flags in [("bayplan, host", []), ("bayplan, device", ["--on-device"])]:
                    command = [bayplan, "bench", *common, *flags, "--seconds", seconds, "--json"]
                    times[column].append(output_of(*command)["median_ms"])
                for column in peers[0]:
                    times[column].append(min(median_ms(it[column], seconds) for it in peers))
            rows.append(row(f"{name}, batch {batch}", {key: median(times[key]) for key in COLUMNS}))
    return rows


def check(found: np.ndarray, module: torch.nn.Module, inputs: list[torch.Tensor]) -> None:
    wide = [(it.double() if it.is_floating_point() else it).cuda() for it in inputs]
    expected = copy.deepcopy(module).double().cuda()(*wide).cpu().numpy()
    error = np.abs(found - expected).max() / np.abs(expected).max()
    print(f"off by {error:.1e} of the largest output, against f64", file=sys.stderr)
    if not error <= PEAK_TOLERANCE:
        sys.exit("error: bayplan's output is wrong")


def row(title: str, times: dict[str, float]) -> str:
    cells = [
        f"{times[column]:.2f}" + (f" ({times[column] / times[ours]:.2f}x)" if ours else "")
        for column, ours in COLUMNS.items()
    ]
    return f"| {' | '.join([title, *cells])} |"


def time_wave(wave_sim: Path, adapter: int, rounds: int) -> str:
    source = torch.rand(WAVE_SIZE, WAVE_SIZE, device="cuda")
    target, ours, copies = torch.empty_like(source), [], []
    for _ in range(rounds):
        # The difference leaves out building shaders and allocating.
        command = [wave_sim, f"--gpu={adapter}", "--size", WAVE_SIZE, "--json", "--steps"]
        short, long = (output_of(*command, steps)["seconds"] for steps in WAVE_STEPS)
        ours.append(WAVE_STEP_BYTES * (WAVE_STEPS[1] - WAVE_STEPS[0]) / (long - short) / 1e9)
        each_ms = median_ms(lambda: [target.copy_(source) for _ in range(100)], 0) / 100
        copies.append(2 * source.nbytes / each_ms / 1e6)
    wave, bandwidth = median(ours), median(copies)
    return f"wave_sim moves {wave:.0f} GB/s, {wave / bandwidth:.0%} of a copy's {bandwidth:.0f}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a turn")
    parser.add_argument("--programs", type=Path, help="a built target/release, in place of cargo")
    arguments = parser.parse_args()
    programs = arguments.programs or build()
    adapter = same_card(programs / "bayplan")

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"| Milliseconds | {' | '.join(COLUMNS)} |\n|---|{'---:|' * len(COLUMNS)}")
    for name in NETWORKS:
        turns = arguments.rounds, arguments.seconds
        print(*time_network(name, programs / "bayplan", adapter, *turns), sep="\n")
    print(f"\n{time_wave(programs / 'examples' / 'wave_sim', adapter, arguments.rounds)}")


if __name__ == "__main__":
    main()

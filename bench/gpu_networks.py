"""Tunes, checks, times and profiles one network beside PyTorch."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from catalog import PEAK_TOLERANCE
from gpu_models import MODEL_FILE, Network
from gpu_session import CheckError, Session, Table

# What is timed, and the column of bayplan's that its ratio is to.
COLUMNS = {
    "bayplan, host": None,
    "PyTorch, host": "bayplan, host",
    "bayplan, untuned": None,
    "bayplan": None,
    "PyTorch": "bayplan",
    "CUDA graph": "bayplan",
}
PROFILED_KERNELS, PROFILED_STEPS = 10, 5

Work = Callable[[], object]


def median_ms(work: Work, seconds: float, device: str) -> float:
    """Each call waits for the card, as each of bayplan's does."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


def pytorch_ways(
    module: torch.nn.Module, inputs: list[torch.Tensor], device: str
) -> dict[str, Work]:
    resident = [tensor.to(device) for tensor in inputs]
    ways: dict[str, Work] = {
        "PyTorch, host": lambda: module(*(tensor.to(device) for tensor in inputs)).cpu(),
        "PyTorch": lambda: module(*resident),
    }
    if device == "cuda":
        # cuDNN picks its kernels in the first calls, which must be on the stream that is captured.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            median_ms(ways["PyTorch"], 0, device)
        with torch.cuda.graph(graph, stream=stream):
            module(*resident)
        ways["CUDA graph"] = graph.replay
    return ways


class Case:
    """One network in one type, at one batch."""

    def __init__(
        self, session: Session, network: Network, folder: Path, batch: int, device: str
    ) -> None:
        self.session, self.module, self.device = session, network.module, device
        inputs, given = network.inputs(batch), folder / "inputs.npz"
        np.savez(given, allow_pickle=False, **{name: it.numpy() for name, it in inputs.items()})
        self.inputs, self.found = list(inputs.values()), folder / "found.npz"
        self.untuned = [folder / MODEL_FILE, "--inputs", given, f"--target=gpu:{session.adapter}"]
        self.tuned = [*self.untuned, "--cache", session.scratch / "cache"]

    def tune(self, seconds: float) -> list[dict[str, Any]]:
        found = self.session.json_of("bayplan", "tune", *self.tuned, seconds=seconds)
        if wrong := [layer for layer in found["layers"] if layer["wrong"]]:
            raise CheckError("\n".join(map(str, ["some tiles gave wrong results", *wrong])))
        return list(found["layers"])

    def check(self) -> float:
        """bayplan's error against f64, as a share of the largest output."""
        self.session.run("bayplan", "run", *self.tuned, "-o", self.found)
        expected = self.pytorch_output(torch.float64)

        def error_of(found: np.ndarray) -> float:
            return float(np.abs(found - expected).max() / np.abs(expected).max())

        found, allowed = np.load(self.found)["output"], PEAK_TOLERANCE
        if found.dtype == np.float16:
            # What the type costs depends on the network, so PyTorch's own error is the measure.
            allowed = 2 * error_of(self.pytorch_output(torch.float16))
        if not (error := error_of(found)) <= allowed:
            raise CheckError(
                f"off by {error:.1e} of the largest output, where {allowed:.1e} is allowed"
            )
        return error

    def pytorch_output(self, dtype: torch.dtype) -> np.ndarray:
        # cuDNN keeps its first choice of kernels, and a search among those for f64 takes seconds.
        torch.backends.cudnn.benchmark = dtype != torch.float64
        inputs = [
            it.to(self.device, dtype if it.is_floating_point() else None) for it in self.inputs
        ]
        return np.asarray(copy.deepcopy(self.module).to(self.device, dtype)(*inputs).cpu().numpy())

    def time(self, rounds: int) -> tuple[dict[str, float], dict[str, Any]]:
        """The milliseconds for each column, and bayplan's profile."""
        session, times = self.session, defaultdict(list)
        torch.backends.cudnn.benchmark = True
        # PyTorch counts with whichever memory format is faster.
        formats = [torch.contiguous_format, torch.channels_last][: 1 + (self.inputs[0].ndim == 4)]
        modules = [copy.deepcopy(self.module).to(self.device, memory_format=it) for it in formats]
        peers = [pytorch_ways(module, self.inputs, self.device) for module in modules]
        ours = {
            "bayplan, host": self.tuned,
            "bayplan, untuned": [*self.untuned, "--on-device"],
            "bayplan": [*self.tuned, "--on-device", "--profile"],
        }
        for _ in range(rounds):
            for column, flags in ours.items():
                figures = session.json_of("bayplan", "bench", *flags, "--seconds", session.seconds)
                times[column].append(figures["median_ms"])
            for column in peers[0]:
                session.check_time()
                turns = (median_ms(it[column], session.seconds, self.device) for it in peers)
                times[column].append(min(turns))
        return {column: median(turns) for column, turns in times.items()}, figures["profile"]


def cells(times: dict[str, float]) -> list[str]:
    def cell(column: str, ours: str | None) -> str:
        if column not in times:
            return "-"
        return f"{times[column]:.3f}" + (f" ({times[column] / times[ours]:.2f}x)" if ours else "")

    return [cell(column, ours) for column, ours in COLUMNS.items()]


def profile_tables(profile: dict[str, Any]) -> list[Table]:
    """The kinds of kernel and the single steps that take longest."""

    def row(name: str, cost: dict[str, Any]) -> list[str]:
        rate = f"{cost['gflops_per_s']:.1f}" if cost["gflops_per_s"] else ""
        return [name, f"{cost['ms']:.3f}", f"{cost['share']:.0%}", rate, str(cost["calls"])]

    figures = ["ms", "Share", "GFLOP/s", "Calls"]
    kernels = [row(it["kind"], it) for it in profile["kernels"][:PROFILED_KERNELS]]
    slowest = sorted(profile["steps"], key=lambda it: -it["ms"])[:PROFILED_STEPS]
    return [
        Table(["Kernel", *figures], [*kernels, row("All", profile["total"])]),
        Table(["Step", *figures], [row(f"{it['kernel']}: {it['result']}", it) for it in slowest]),
    ]


def winner_table(layers: list[dict[str, Any]]) -> Table:
    table = Table(["Product", "Rows, depth, columns", "Steps", "Untuned ms", "Tuned ms", "Tile"])
    for it in layers:
        sizes = f"{it['rows']}, {it['depth']}, {it['columns']}"
        times = [f"{it[key]:.4f}" for key in ("untuned_ms", "tuned_ms")]
        table.rows.append([it["kernel"], sizes, str(it["steps"]), *times, it["winner"]])
    return table

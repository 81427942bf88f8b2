"""Starts each engine in a process of its own and collects its figures."""

import json
import os
import subprocess
import sys
from pathlib import Path

from catalog import INPUTS_FILE, MODEL_FILE, MODELS, MODELS_DIR
from machine import peak_resident_mib

REPOSITORY = Path(__file__).resolve().parent.parent
PEER_SCRIPT = REPOSITORY / "bench" / "time_peer.py"
# The Python package of each peer, and its name in tables.
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}

Figures = dict[str, float]


class EngineError(Exception):
    """An engine refused a model, got it wrong, or crashed."""


def build_bayplan() -> Path:
    # Named outright, or CARGO_TARGET_DIR could leave a stale program here to be timed.
    target = REPOSITORY / "target"
    command = ["cargo", "build", "--release", "-p", "bayplan-cli", "--target-dir", str(target)]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return target / "release" / "bayplan"


def check_bayplan(program: Path, name: str) -> None:
    tolerances = ["--rtol", "0", "--atol", "0", "--peak-tol", str(MODELS[name].peak_tolerance)]
    result = subprocess.run(
        [program, "test", *tolerances, MODELS_DIR / name], stdout=sys.stderr, check=False
    )
    if result.returncode != 0:
        raise EngineError(f"bayplan refuses it or gets it wrong (status {result.returncode})")


def time_bayplan(
    program: Path, name: str, threads: int, seconds: float, callers: int | None = None
) -> Figures:
    command = [str(program), "bench", *_timing_arguments(name, threads, seconds), "--json"]
    if callers is not None:
        command += ["--callers", str(callers)]
    figures, peak_mib = _run("bayplan", command)
    # A child's `ru_maxrss` starts at its parent's size, which is why this process avoids NumPy.
    if peak_mib <= peak_resident_mib():
        print(
            f"warning: {name}: bayplan's peak memory is at most {peak_mib:.1f} MiB; "
            "this script's own size hides anything smaller",
            file=sys.stderr,
        )
    return figures | {"peak_mib": peak_mib}


def time_peer(peer: str, name: str, threads: int, seconds: float) -> Figures:
    command = [sys.executable, str(PEER_SCRIPT), peer, *_timing_arguments(name, threads, seconds)]
    # A peer reports its own peak memory, less the interpreter's share.
    figures, _ = _run(PEERS[peer], command)
    return figures


def _timing_arguments(name: str, threads: int, seconds: float) -> list[str]:
    folder = MODELS_DIR / name
    files = [str(folder / MODEL_FILE), "--inputs", str(folder / INPUTS_FILE)]
    return [*files, "--threads", str(threads), "--seconds", f"{seconds:g}"]


def _run(engine: str, command: list[str]) -> tuple[Figures, float]:
    """Returns the JSON object that the command prints, and its peak resident memory in MiB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise EngineError(f"{engine} failed while being timed (status {process.returncode})")
    return json.loads(output), usage.ru_maxrss / 1024

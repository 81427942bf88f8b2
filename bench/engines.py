"""Starts each engine in a process of its own and collects its figures."""

import json
import os
import subprocess
import sys
import threading
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from catalog import INPUTS_FILE, MODEL_FILE, MODELS, PUBLISHED, folder_of
from machine import peak_resident_mib

BENCH = Path(__file__).resolve().parent
REPOSITORY = BENCH.parent
RUST_PEER_PROGRAM = BENCH / "peers" / "target" / "release" / "time-peer"
# Each peer's name in tables.
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "rten": "rten", "tract": "tract"}
# The crates of the peers that are in Rust. The others are Python packages.
CRATES = {"rten": "rten", "tract": "tract-onnx"}
# How long a turn may overrun before its engine is stopped.
PATIENCE_S = 300

Figures = dict[str, float]


class EngineError(Exception):
    """An engine refused a model, got it wrong, or crashed."""


@dataclass(frozen=True)
class Turn:
    """What each engine is timed on, and for how long."""

    name: str
    inputs: Path
    threads: int
    seconds: float


def build_bayplan(features: Sequence[str] = ()) -> Path:
    # Named outright, or CARGO_TARGET_DIR could leave a stale program here to be timed.
    target = REPOSITORY / "target"
    command = ["cargo", "build", "--release", "-p", "bayplan-cli", "--target-dir", str(target)]
    subprocess.run([*command, f"--features={','.join(features)}"], cwd=REPOSITORY, check=True)
    return target / "release" / "bayplan"


def build_rust_peers() -> None:
    command = ["cargo", "build", "--release", "--target-dir", "target"]
    subprocess.run(command, cwd=BENCH / "peers", check=True)


def peer_version(peer: str) -> str:
    if peer in CRATES:
        packages = tomllib.loads((BENCH / "peers" / "Cargo.lock").read_text())["package"]
        return next(str(it["version"]) for it in packages if it["name"] == CRATES[peer])
    try:
        return version(peer)
    except PackageNotFoundError:
        return "(not installed)"


def check_bayplan(program: Path, name: str) -> None:
    tolerance = MODELS[name].peak_tolerance if name in MODELS else PUBLISHED[name]
    tolerances = ["--rtol", "0", "--atol", "0", "--peak-tol", str(tolerance)]
    result = subprocess.run(
        [program, "test", *tolerances, folder_of(name)], stdout=sys.stderr, check=False
    )
    if result.returncode != 0:
        raise EngineError(f"bayplan refuses it or gets it wrong (status {result.returncode})")


def find_inputs(name: str, spare_folder: Path) -> Path:
    """The model's inputs as an .npz file, which is made from its first data set if it has none."""
    if (own := folder_of(name) / INPUTS_FILE).exists():
        return own
    packed, data_set = spare_folder / f"{name}.npz", folder_of(name) / "test_data_set_0"
    command = [sys.executable, str(BENCH / "pack_inputs.py"), str(data_set), str(packed)]
    if subprocess.run(command, check=False).returncode != 0:
        raise EngineError("its inputs cannot be read")
    return packed


def time_bayplan(program: Path, turn: Turn, callers: int = 1) -> Figures:
    command = [str(program), "bench", "--json", "--callers", str(callers)]
    return _run_native("bayplan", command, turn)


def time_peer(peer: str, turn: Turn) -> Figures:
    if peer not in CRATES:
        # It reports its own peak memory, less the interpreter's share.
        figures, _ = _run(PEERS[peer], [sys.executable, str(BENCH / "time_peer.py"), peer], turn)
        return figures
    command = [str(RUST_PEER_PROGRAM), peer]
    try:
        return _run_native(peer, command, turn)
    except EngineError:
        if peer != "tract":
            raise
        return _run_native(peer, [*command, "--fix-shapes"], turn) | {"fixed_shapes": True}


def _run_native(engine: str, command: list[str], turn: Turn) -> Figures:
    figures, peak_mib = _run(engine, command, turn)
    # A child's `ru_maxrss` starts at its parent's size, which is why this process avoids NumPy.
    if peak_mib <= peak_resident_mib():
        print(
            f"warning: {turn.name}: {engine}'s peak memory is at most {peak_mib:.1f} MiB; "
            "this script's own size hides anything smaller",
            file=sys.stderr,
        )
    return figures | {"peak_mib": peak_mib}


def _run(engine: str, command: list[str], turn: Turn) -> tuple[Figures, float]:
    """Returns the JSON object that the command prints, and its peak resident memory in MiB."""
    files = [str(folder_of(turn.name) / MODEL_FILE), "--inputs", str(turn.inputs)]
    limits = ["--threads", str(turn.threads), "--seconds", f"{turn.seconds:g}"]
    with subprocess.Popen([*command, *files, *limits], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        watchdog = threading.Timer(turn.seconds + PATIENCE_S, process.kill)
        watchdog.start()
        try:
            output = process.stdout.read()
        finally:
            watchdog.cancel()
            watchdog.join()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise EngineError(f"{engine} failed while being timed (status {process.returncode})")
    return json.loads(output), usage.ru_maxrss / 1024

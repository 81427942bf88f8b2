#!/usr/bin/env python3
"""Counts the queue's CPU instructions per task with callgrind, and races it against rayon."""

import json
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TASKS = 203
# Nodes, and devices on each.
TOPOLOGIES = [(1, 1), (4, 1), (1, 4), (128, 1)]
GROWTHS = ["in-place", "exact"]


def build() -> str:
    command = ["cargo", "bench", "-p", "bayplan", "--bench", "queue", "--no-run"]
    output = subprocess.check_output([*command, "--message-format=json"], cwd=ROOT, text=True)
    messages = [json.loads(line) for line in output.splitlines()]
    return str(next(message["executable"] for message in messages if message.get("executable")))


def instructions(command: list[str]) -> int:
    """Those of the whole process, on all its threads."""
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile"
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        subprocess.run([*valgrind, *command], check=True)
        lines = profile.read_text().splitlines()
    return int(next(line for line in lines if line.startswith("summary:")).split()[1])


def main() -> None:
    program = build()
    print(f"| Nodes | Devices | {' | '.join(GROWTHS)} |\n|--:|--:|--:|--:|")
    for nodes, devices in TOPOLOGIES:
        command = [program, "schedule", str(nodes), str(devices)]
        counts = [f"{instructions([*command, growth]) // TASKS:,}" for growth in GROWTHS]
        print(f"| {nodes} | {devices} | {' | '.join(counts)} |", flush=True)
    subprocess.run([program], check=True)


if __name__ == "__main__":
    main()

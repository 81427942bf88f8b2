#!/usr/bin/env python3
"""Packs all that gpu.py needs into one archive, for a machine with a card and no compiler."""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

BENCH = Path(__file__).resolve().parent
REPOSITORY = BENCH.parent
NAME = "bayplan-card"
MOST_BYTES = 64 << 20
# Each program's name in the pack, by its package's folder, its kind of target and its name there.
PROGRAMS = {
    ("cli", "bin", "bayplan"): "bayplan",
    ("bayplan", "example", "wave_sim"): "wave_sim",
    ("bayplan", "test", "gpu"): "test-api",
    ("gpu", "test", "gpu"): "test-kernels",
    ("gpu", "test", "tensor_cores"): "test-tensor-cores",
    ("gpu", "test", "tuning"): "test-tuning",
}


def gather_programs(folder: Path, profile: str) -> None:
    """Builds the programs, and lays them out in `folder` with the files that the tests read."""
    command = ["cargo", "build", "--locked", "--profile", profile]
    command += ["--package=bayplan", "--package=bayplan-cli", "--package=bayplan-gpu"]
    command += sorted({f"--{kind}={name}" for _, kind, name in PROGRAMS})
    command += ["--message-format=json-render-diagnostics"]
    folder.mkdir(parents=True)
    for line in subprocess.check_output(command, cwd=REPOSITORY).splitlines():
        if (built := json.loads(line)).get("executable"):
            package, target = Path(built["manifest_path"]).parent.name, built["target"]
            if name := PROGRAMS.get((package, target["kind"][0], target["name"])):
                subprocess.run(["strip", "-o", folder / name, built["executable"]], check=True)
    # The tests find the examples from their package's folder.
    (folder / "crates" / "bayplan").mkdir(parents=True)
    shutil.copytree(REPOSITORY / "examples" / "digits", folder / "examples" / "digits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=REPOSITORY / "dist" / f"{NAME}.tar.xz")
    parser.add_argument("--profile", default="release", help="cargo's [default: release]")
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as staging:
        gather_programs(Path(staging) / "programs", arguments.profile)
        for script in [*BENCH.glob("gpu*.py"), BENCH / "catalog.py"]:
            shutil.copy(script, staging)
        # The programs have much in common, which only the largest window finds.
        with tarfile.open(arguments.out, "w:xz", preset=9) as archive:
            archive.add(staging, NAME)
    size = arguments.out.stat().st_size
    print(f"{arguments.out}: {size / 2**20:.1f} MiB")
    if size > MOST_BYTES:
        sys.exit(f"error: the pack is over {MOST_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()

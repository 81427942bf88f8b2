#!/usr/bin/env python3
"""Tests, tunes and times bayplan on an NVIDIA card beside PyTorch, and writes one report."""

import argparse
import os
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import torch

import gpu_bandwidth
import gpu_decoder
import gpu_models
import gpu_networks
from gpu_pack import PROGRAMS, gather_programs
from gpu_session import CheckError, Job, Session, Table

HERE = Path(__file__).resolve().parent
PARTS = ["tests", "bandwidth", *gpu_models.NETWORKS]
# The tests may take this share of the time, and tuning this share of what is left for a case.
TESTS_SHARE, TUNING_SHARE = 0.3, 0.7
# For loading PyTorch, and for a call of it that is under way at the deadline.
RESERVE_SECONDS = 20
LEGEND = (
    'Milliseconds for one run. Inputs and outputs stay on the device, except under "host". '
    "A ratio above 1 means that bayplan is faster. PyTorch's `f32` is without TF32. "
    "The error is bayplan's against `f64`, as a share of the largest output."
)


def choose_adapter(session: Session) -> tuple[str, bool]:
    """Takes PyTorch's card. Returns PyTorch's device, and whether bayplan sees tensor cores."""
    adapters = session.json_of("bayplan", "devices")
    names, device = [it["name"] for it in adapters], "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        if (name := torch.cuda.get_device_name()) not in names:
            sys.exit(
                f"error: `bayplan devices` does not list {name}: is its Vulkan driver installed?"
            )
        session.adapter = names.index(name)
    elif not (session.is_small and adapters):
        sys.exit("error: PyTorch sees no CUDA card; `--small` tries this script on any adapter")
    adapter = adapters[session.adapter]
    cores = "with" if adapter["has_tensor_cores"] else "without"
    session.add(
        "Machine",
        f"{adapter['name']}, {cores} tensor cores; {adapter['api']}, {adapter['driver']}. "
        f"{session.run('bayplan', '--version').strip()}; "
        f"PyTorch {torch.__version__} on `{device}`.",
    )
    if adapter["kind"] == "software":
        session.add("Machine", "**This is a software adapter. No time below is a GPU's.**")
    if session.is_small:
        session.add("Machine", "**The models are cut down, so their times mean nothing.**")
    return device, adapter["has_tensor_cores"]


def start_exports(session: Session, parts: list[str], stack: ExitStack) -> dict[str, Job]:
    """Each model is made in a process of its own, in the folder that has its name."""
    commands = {
        f"{name}, {element}": ["gpu_models.py", name, element]
        for name, element in product(gpu_models.NETWORKS, gpu_models.TYPES)
        if name in parts
    }
    if "bandwidth" in parts:
        commands |= {f"decoding, {it}": ["gpu_decoder.py", it] for it in gpu_decoder.FORMS}
    jobs, flags = {}, ["--small"] * session.is_small
    for title, (script, *arguments) in commands.items():
        command = [sys.executable, HERE / script, *arguments, session.scratch / title, *flags]
        jobs[title] = Job(command, None, OMP_NUM_THREADS="2")
        stack.callback(jobs[title].stop)
    return jobs


def run_tests(session: Session, has_tensor_cores: bool, stack: ExitStack) -> None:
    names = [name for name in PROGRAMS.values() if name.startswith("test-")]
    names = [name for name in names if has_tensor_cores or name != "test-tensor-cores"]
    end, table = time.monotonic() + TESTS_SHARE * session.seconds_left(), Table(["Tests", "Passed"])
    session.add("Tests", table)
    # Each test opens a device, and a driver has only so many.
    flags = ["--include-ignored", f"--test-threads={min(os.cpu_count() or 1, 4)}"]
    package = session.programs / "crates" / "bayplan"
    jobs = {
        it: Job([session.programs / it, *flags], package, CARGO_MANIFEST_DIR=str(package))
        for it in names
    }
    for job in jobs.values():
        stack.callback(job.stop)
    for name, job in jobs.items():
        with session.step(name):
            passed = re.search(r"(\d+) passed", output := job.output(end - time.monotonic()))
            if not passed:
                raise CheckError(output)
            table.rows.append([name, passed[1]])


def time_bandwidth(session: Session, device: str) -> None:
    table, copy = Table(["Work", "Each second", "GB/s", "Of a copy"]), float("nan")
    session.add("Bandwidth", table)

    def add(title: str, rate: float, each_bytes: int) -> None:
        moved = rate * each_bytes
        table.rows.append([title, f"{rate:.1f}", f"{moved / 1e9:.2f}", f"{moved / copy:.0%}"])

    with session.step("copying"):
        copy = gpu_bandwidth.copy_rate(session, device)
        table.rows.append(["PyTorch's copy", "", f"{copy / 1e9:.2f}", ""])
    with session.step("wave_sim"):
        add("Steps of wave_sim", *gpu_bandwidth.wave_rate(session))
    for form in gpu_decoder.FORMS:
        with session.step(title := f"decoding, {form}"):
            rate, each_bytes, note = gpu_bandwidth.decoding_rate(session, session.scratch / title)
            add(f"Tokens in {form}: {note}", rate, each_bytes)


def time_networks(session: Session, names: list[str], device: str, rounds: int) -> None:
    table = Table(["Model", *gpu_networks.COLUMNS, "Error"])
    session.add("Networks", LEGEND, table)
    cases = list(product(names, gpu_models.TYPES, (1, 2 if session.is_small else 32)))
    networks: dict[Path, gpu_models.Network] = {}
    for done, (name, element, batch) in enumerate(cases):
        title, folder = f"{name}, {element}, batch {batch}", session.scratch / f"{name}, {element}"
        with session.step(title):
            session.check_time()
            # The first cases build most of the pipelines, so each may take more than an even share.
            seconds = TUNING_SHARE * session.seconds_left() / ((len(cases) - done + 1) // 2)
            if folder not in networks:
                networks = {folder: gpu_models.load(name, element, session.is_small, folder)}
            case = gpu_networks.Case(session, networks[folder], folder, batch, device)
            with session.step(f"tuning {title}"):
                winners = gpu_networks.winner_table(case.tune(seconds))
                session.add("Tuning", f"### {title}", winners)
            error = case.check()
            times, profile = case.time(rounds)
            table.rows.append([title, *gpu_networks.cells(times), f"{error:.1e}"])
            session.add("Profiles", f"### {title}", *gpu_networks.profile_tables(profile))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--minutes", type=float, default=8, help="the time for all of it")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--small", action="store_true", help="tiny models, to try this script")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # The untuned runs must have no cache.
    os.environ.pop("BAYPLAN_CACHE", None)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not (programs := HERE / "programs").exists():
            gather_programs(programs := scratch / "programs", "release")
        start = time.monotonic()
        deadline = start + max(60 * arguments.minutes - RESERVE_SECONDS, 5)
        session = Session(
            programs, scratch, arguments.report, deadline, arguments.small, arguments.seconds
        )
        device, has_tensor_cores = choose_adapter(session)

        # Nothing is timed until both the tests and the exports have ended.
        exports = start_exports(session, arguments.only, stack)
        if "tests" in arguments.only:
            run_tests(session, has_tensor_cores, stack)
        for title, job in exports.items():
            with session.step(f"making {title}"):
                job.output(session.seconds_left())
        if "bandwidth" in arguments.only:
            time_bandwidth(session, device)
        if names := [name for name in gpu_models.NETWORKS if name in arguments.only]:
            time_networks(session, names, device, arguments.rounds)
        session.add("Machine", f"All this took {time.monotonic() - start:.0f} s.")
        session.write()
    print(f"wrote {arguments.report}, with {len(session.problems)} problems")
    sys.exit(bool(session.problems))


if __name__ == "__main__":
    main()

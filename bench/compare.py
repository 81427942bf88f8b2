#!/usr/bin/env python3
"""Checks bayplan on the benchmark models, then times it beside ONNX Runtime and OpenVINO."""

import argparse
import json
import math
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import engines
from catalog import MAIN_MODELS, MODELS_DIR, model_name
from engines import PEERS, EngineError, Figures
from machine import describe_cpu
from tables import Rounds, ratio_table

ENGINE_TABLES = {
    "median_ms": "Median latency in ms",
    "load_ms": "Load time in ms",
    "peak_mib": "Peak resident memory in MiB",
}
CALLER_TABLES = {"runs_per_s": "Runs per second"}

Contenders = dict[str, Callable[[], Figures]]


def engine_contenders(program: Path, name: str, threads: int, seconds: float) -> Contenders:
    contenders: Contenders = {
        "bayplan": partial(engines.time_bayplan, program, name, threads, seconds)
    }
    for peer, label in PEERS.items():
        contenders[label] = partial(engines.time_peer, peer, name, threads, seconds)
    return contenders


def caller_contenders(program: Path, name: str, threads: int, seconds: float) -> Contenders:
    time = partial(engines.time_bayplan, program, name, threads, seconds)
    return {"1 caller": partial(time, callers=1), "2 callers": partial(time, callers=2)}


def take_turns(contenders: Contenders, round_count: int) -> Rounds:
    """Rotates the order each round, so that drift in the machine's speed favours nobody."""
    rounds: Rounds = {label: [] for label in contenders}
    order = list(contenders)
    for _ in range(round_count):
        for label in order:
            rounds[label].append(contenders[label]())
        order.append(order.pop(0))
    return rounds


def measure(
    program: Path, args: argparse.Namespace
) -> tuple[dict[int, dict[str, Rounds]], dict[str, str]]:
    """Returns the rounds by thread count and model, and why any model has none."""
    contenders = caller_contenders if args.callers else engine_contenders
    results: dict[int, dict[str, Rounds]] = {}
    failures = {}
    for name in args.names:
        try:
            print(f"{name}: checking", file=sys.stderr)
            engines.check_bayplan(program, name)
            for threads in args.threads:
                print(f"{name}: timing on {count(threads, 'thread')}", file=sys.stderr)
                rounds = take_turns(contenders(program, name, threads, args.seconds), args.rounds)
                results.setdefault(threads, {})[name] = rounds
        except EngineError as error:
            failures[name] = str(error)
    return results, failures


def describe_setup(program: Path, args: argparse.Namespace) -> str:
    versions = [subprocess.check_output([program, "--version"], text=True).strip()]
    if not args.callers:
        versions += [f"{label} {version(peer)}" for peer, label in PEERS.items()]
    return (
        f"{describe_cpu()}; {', '.join(versions)}. "
        f"Each figure is the median of {count(args.rounds, 'round')} of {args.seconds:g} s."
    )


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        type=model_name,
        default=list(MAIN_MODELS),
        metavar="NAME",
        help=f"default: {' '.join(MAIN_MODELS)}",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--threads", nargs="+", type=int, default=[1], metavar="N", help="default: 1")
    mode.add_argument(
        "--callers",
        action="store_true",
        help="compare bayplan's throughput with two callers and with one, on a thread each",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine (default: 3)")
    parser.add_argument("--seconds", type=float, default=2, help="length of a turn (default: 2)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every round's figures")
    parser.add_argument(
        "--bayplan", type=Path, metavar="PATH", help="use this program, and build none"
    )
    args = parser.parse_args()

    if not all(0 < number < math.inf for number in (*args.threads, args.rounds, args.seconds)):
        parser.error("--threads, --rounds and --seconds must be positive")
    if args.bayplan and not (args.bayplan.is_file() and os.access(args.bayplan, os.X_OK)):
        parser.error(f"`{args.bayplan}` is not a program")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder `{args.json.parent}` for --json")
    if missing := [name for name in args.names if not (MODELS_DIR / name).exists()]:
        parser.error(f"build the models first: bench/build_models.py {' '.join(missing)}")
    return args


def main() -> int:
    args = parse_arguments()
    try:
        program = args.bayplan.resolve() if args.bayplan else engines.build_bayplan()
        setup = describe_setup(program, args)
    except subprocess.CalledProcessError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    results, failures = measure(program, args)

    for threads, models in results.items():
        for figure, title in (CALLER_TABLES if args.callers else ENGINE_TABLES).items():
            print(ratio_table(f"{title}, {count(threads, 'thread')}", figure, models))
    for name, reason in failures.items():
        print(f"**{name} failed:** {reason}.\n")
    print(setup)

    if args.json:
        report = {"setup": setup, "by_threads": results, "failures": failures}
        args.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Checks bayplan on the benchmark models, then times it beside other engines."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import engines
from catalog import MODELS, PUBLISHED, folder_of
from engines import CRATES, PEERS, EngineError, Figures, Turn
from machine import describe_cpu
from tables import Rounds, ratio_table

ENGINE_TABLES = {
    "median_ms": "Median latency in ms",
    "load_ms": "Load time in ms",
    "peak_mib": "Peak resident memory in MiB",
}
CALLER_TABLES = {"runs_per_s": "Runs per second"}

Contenders = dict[str, Callable[[], Figures]]


def engine_contenders(
    program: Path, turn: Turn, peers: list[str], baseline: Path | None
) -> Contenders:
    others: Contenders = {PEERS[peer]: partial(engines.time_peer, peer, turn) for peer in peers}
    if baseline:
        others["baseline"] = partial(engines.time_bayplan, baseline.resolve(), turn)
    return {"bayplan": partial(engines.time_bayplan, program, turn), **others}


def caller_contenders(program: Path, turn: Turn) -> Contenders:
    time = partial(engines.time_bayplan, program, turn)
    return {"1 caller": partial(time, callers=1), "2 callers": partial(time, callers=2)}


def take_turns(contenders: Contenders, round_count: int) -> Rounds:
    """Rotates the order each round, so that drift in the machine's speed favours nobody."""
    rounds: Rounds = {label: [] for label in contenders}
    order = list(contenders)
    for _ in range(round_count):
        for label in list(order):
            try:
                rounds[label].append(contenders[label]())
            except EngineError as error:
                if label not in PEERS.values():
                    raise
                print(f"warning: {error}", file=sys.stderr)
                rounds[label].clear()
                order.remove(label)
        order.append(order.pop(0))
    return rounds


def measure(
    program: Path, args: argparse.Namespace, spare_folder: Path
) -> tuple[dict[int, dict[str, Rounds]], dict[str, str]]:
    """Returns the rounds by thread count and model, and why any model has none."""
    results: dict[int, dict[str, Rounds]] = {}
    failures = {}
    for name in args.names:
        try:
            print(f"{name}: checking", file=sys.stderr)
            engines.check_bayplan(program, name)
            inputs = engines.find_inputs(name, spare_folder)
            for threads in args.threads:
                print(f"{name}: timing on {count(threads, 'thread')}", file=sys.stderr)
                turn = Turn(name, inputs, threads, args.seconds)
                contenders = (
                    caller_contenders(program, turn)
                    if args.callers
                    else engine_contenders(program, turn, args.peers, args.baseline)
                )
                results.setdefault(threads, {})[name] = take_turns(contenders, args.rounds)
        except EngineError as error:
            failures[name] = str(error)
    return results, failures


def describe_setup(program: Path, args: argparse.Namespace) -> str:
    versions = [subprocess.check_output([program, "--version"], text=True).strip()]
    versions += [f"{PEERS[peer]} {engines.peer_version(peer)}" for peer in args.peers]
    return (
        f"{describe_cpu()}; {', '.join(versions)}. "
        f"Each figure is the median of {count(args.rounds, 'round')} of {args.seconds:g} s."
    )


def describe_fixed_shapes(results: dict[int, dict[str, Rounds]]) -> str:
    names = {
        name
        for models in results.values()
        for name, rounds in models.items()
        if any("fixed_shapes" in figures for figures in rounds.get(PEERS["tract"], []))
    }
    return f" tract needed fixed input shapes for {', '.join(sorted(names))}." if names else ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--published", action="store_true", help=f"add {' '.join(PUBLISHED)}")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        default=list(PEERS),
        metavar="NAME",
        help=f"default: {' '.join(PEERS)}",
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
        "--bayplan", type=Path, metavar="PATH", help="use this bayplan, and build none"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="PATH", help="also time this other build of bayplan"
    )
    args = parser.parse_args()

    if not all(0 < number < math.inf for number in (*args.threads, args.rounds, args.seconds)):
        parser.error("--threads, --rounds and --seconds must be positive")
    for program in (args.bayplan, args.baseline):
        if program and not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"`{program}` is not a program")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder `{args.json.parent}` for --json")
    if unknown := [name for name in args.names if name not in (*MODELS, *PUBLISHED)]:
        parser.error(f"no model `{unknown[0]}`; choose from {', '.join([*MODELS, *PUBLISHED])}")
    args.names = [*(args.names or MODELS), *(PUBLISHED if args.published else ())]
    args.names, args.peers = list(dict.fromkeys(args.names)), [] if args.callers else args.peers
    builders = {"build_models.py": list(MODELS), "build_published.py --only": list(PUBLISHED)}
    for script, known in builders.items():
        if missing := [it for it in args.names if it in known and not folder_of(it).exists()]:
            parser.error(f"build the models first: bench/{script} {' '.join(missing)}")
    return args


def main() -> int:
    args = parse_arguments()
    try:
        program = args.bayplan.resolve() if args.bayplan else engines.build_bayplan()
        if any(peer in CRATES for peer in args.peers):
            engines.build_rust_peers()
        setup = describe_setup(program, args)
    except subprocess.CalledProcessError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    with tempfile.TemporaryDirectory() as spare_folder:
        results, failures = measure(program, args, Path(spare_folder))
    setup += describe_fixed_shapes(results)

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

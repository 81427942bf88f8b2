"""Writes cases in ONNX's test layout and runs the program on them."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

PROGRAM = os.environ.get("BAYPLAN", Path(__file__).parents[1] / "target/debug/bayplan")
EXAMPLES = Path(PROGRAM).parent / "examples"
TARGETS = os.environ.get("BAYPLAN_TARGETS", "cpu reference").split()


def to_proto(value, declared=None):
    """`declared` tells a sequence and an optional from a tensor."""
    if declared is not None and declared.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    if declared is not None and declared.HasField("sequence_type"):
        return numpy_helper.from_list(value)
    return value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))


def write_case(folder, model, data_sets):
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for index, (inputs, outputs) in enumerate(data_sets):
        data_set = folder / f"test_data_set_{index}"
        data_set.mkdir()
        for role, values in (("input", inputs), ("output", outputs)):
            types = {at: it.type for at, it in enumerate(getattr(model.graph, role))}
            for position, value in enumerate(values):
                path = data_set / f"{role}_{position}.pb"
                path.write_bytes(to_proto(value, types.get(position)).SerializeToString())


def run_cases(root, *flags):
    """Runs each case under `root`. Returns the reports by verdict: ok, refused or FAILED."""
    names = sorted(folder.name for folder in root.iterdir())
    run = subprocess.run(
        [PROGRAM, "test", *flags, *names], cwd=root, capture_output=True, text=True, check=False
    )
    reports = {"ok": [], "refused": [], "FAILED": []}
    for verdict, report in re.findall(r"^(ok|refused|FAILED) (.*(?:\n  .*)*)", run.stdout, re.M):
        reports[verdict].append(report)
    assert sum(map(len, reports.values())) == len(names), run.stderr
    return reports

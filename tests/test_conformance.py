"""ONNX's own operator tests. All must pass but those listed."""

import re
from pathlib import Path

import pytest

from cases import TARGETS, run_cases, write_case
from published_cases import frozen, published_cases

LINES = (Path(__file__).parent / "excepted_cases.txt").read_text().splitlines()
EXCEPTED = {line for line in LINES if line and not line.startswith("#")}

# These spell LogSoftmax out as `log(1 + tiny)`, yet expect the tiny part. Computed as written, as
# on `reference`, that is 0. `cpu` finds the LogSoftmax again.
ROUNDED_AS_WRITTEN = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded.*")

FORMS = {"published": lambda case: (case.model, case.data_sets), "frozen": frozen}


@pytest.fixture(scope="module", params=FORMS)
def roots(request, tmp_path_factory):
    """A folder of cases for each tolerance that ONNX asks for."""
    roots = {}
    for case in published_cases():
        tolerance = ("--rtol", str(case.rtol), "--atol", str(case.atol))
        if tolerance not in roots:
            roots[tolerance] = tmp_path_factory.mktemp(request.param)
        write_case(roots[tolerance] / case.name, *FORMS[request.param](case))
    return roots


@pytest.mark.parametrize("target", TARGETS)
def test_every_case_passes(roots, target):
    runs = [run_cases(root, "--target", target, *tolerance) for tolerance, root in roots.items()]
    others = {it.split(":")[0] for run in runs for it in run["FAILED"] + run["refused"]}
    if target == "reference":
        others -= set(filter(ROUNDED_AS_WRITTEN.fullmatch, others))
    assert others == EXCEPTED

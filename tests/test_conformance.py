"""ONNX's own operator tests. None may get another answer, and only those listed may be refused."""

import re
from pathlib import Path

import pytest

from cases import TARGETS, run_cases, write_case
from published_cases import frozen, published_cases

LINES = (Path(__file__).parent / "refused_cases.txt").read_text().splitlines()
REFUSED = {line for line in LINES if line and not line.startswith("#")}

# These spell LogSoftmax out as `log(1 + tiny)`, yet expect the tiny part. Computed as written, as
# on `reference`, that is 0. `cpu` finds the LogSoftmax again.
ROUNDED_AS_WRITTEN = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded.*")

FORMS = {"published": lambda case: (case.model, case.data_sets), "frozen": frozen}


def comparable_cases():
    # Bernoulli's cases expect NumPy's random numbers.
    return [case for case in published_cases() if not case.name.startswith("test_bernoulli")]


@pytest.fixture(scope="module", params=FORMS)
def suite(request, tmp_path_factory):
    """The form, and a folder of cases for each tolerance that ONNX asks for."""
    roots = {}
    for case in comparable_cases():
        tolerance = ("--rtol", str(case.rtol), "--atol", str(case.atol))
        if tolerance not in roots:
            roots[tolerance] = tmp_path_factory.mktemp(request.param)
        write_case(roots[tolerance] / case.name, *FORMS[request.param](case))
    return request.param, roots


@pytest.mark.parametrize("target", TARGETS)
def test_no_case_is_wrong_and_none_stops_passing(suite, target):
    form, roots = suite
    runs = [run_cases(root, "--target", target, *tolerance) for tolerance, root in roots.items()]
    failed = {report.split(":")[0] for run in runs for report in run["FAILED"]}
    rounded = set(filter(ROUNDED_AS_WRITTEN.fullmatch, failed)) if target == "reference" else set()
    assert failed - rounded == set()

    names = {case.name for case in comparable_cases()}
    refused = names - rounded - {name for run in runs for name in run["ok"]}
    assert refused - REFUSED == set(), "these no longer pass"
    if form == "published":
        assert REFUSED - refused == set(), "these pass now, so take them off the list"

"""ONNX's own operator tests. A case may be refused, but none may get another answer."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from cases import TARGETS, run_cases, to_proto, write_case

# Raise these as operators are added.
LEAST_PASSING = {"published": 926, "frozen": 1111}

# It counts taps beyond the padding in its divisor. ONNX Runtime does not, and neither does bayplan.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def holds_only_tensors(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(value.type.HasField("tensor_type") for value in values)


def freeze(case):
    """Makes every input but the first an initializer, as shapes and weights are in real models."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, outputs = case.data_sets[0]
    kept = 0 if model.graph.node[0].op_type in ("ConstantOfShape", "Range") else 1
    for info, value in zip(model.graph.input[kept:], inputs[kept:], strict=True):
        model.graph.initializer.append(to_proto(value))
        model.graph.initializer[-1].name = info.name
    return model, [(inputs[:kept], outputs)]


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    roots = {name: tmp_path_factory.mktemp(name) for name in LEAST_PASSING}
    np.random.seed(0)  # noqa: NPY002 - the generators draw from the global state.
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in filter(holds_only_tensors, cases):
        write_case(roots["published"] / case.name, case.model, case.data_sets)
        write_case(roots["frozen"] / case.name, *freeze(case))
    return roots


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("suite", LEAST_PASSING)
def test_no_case_is_wrong_and_none_stops_passing(suites, suite, target):
    reports = run_cases(suites[suite], "--target", target)
    assert [report.split(":")[0] for report in reports["FAILED"]] == [DISPUTED]
    assert len(reports["ok"]) >= LEAST_PASSING[suite]

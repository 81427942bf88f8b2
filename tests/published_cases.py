"""ONNX's own operator tests, from the generators in its Python package."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from cases import to_proto


@functools.cache
def published_cases():
    np.random.seed(0)  # noqa: NPY002 - the generators draw from the global state.
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def has_only_tensors(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    return all(it.type.HasField("tensor_type") for it in ports)


def frozen(case):
    """The model and data with every input but the first made an initializer, as in real models."""
    if not has_only_tensors(case):
        return case.model, case.data_sets
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, outputs = case.data_sets[0]
    kept = 0 if model.graph.node[0].op_type in ("ConstantOfShape", "Range") else 1
    for info, value in zip(model.graph.input[kept:], inputs[kept:], strict=True):
        model.graph.initializer.append(to_proto(value))
        model.graph.initializer[-1].name = info.name
    return model, [(inputs[:kept], outputs)]

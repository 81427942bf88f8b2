"""ONNX's own operator tests, from the generators in its Python package."""

import functools
import warnings

import numpy as np
import onnx
from onnx import TensorProto
from onnx.backend.test.case.node import collect_testcases

from cases import to_proto

SUPPORTED_TYPES = {
    getattr(TensorProto, name) for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL")
} | {getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)}


@functools.cache
def published_cases():
    """Those whose inputs and outputs are all tensors."""
    np.random.seed(0)  # noqa: NPY002 - the generators draw from the global state.
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [case for case in cases if all(it.type.HasField("tensor_type") for it in ports(case))]


def ports(case):
    return [*case.model.graph.input, *case.model.graph.output]


def element_types(case):
    return {port.type.tensor_type.elem_type for port in ports(case)}


def frozen(case):
    """The model and data with every input but the first made an initializer, as in real models."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, outputs = case.data_sets[0]
    kept = 0 if model.graph.node[0].op_type in ("ConstantOfShape", "Range") else 1
    for info, value in zip(model.graph.input[kept:], inputs[kept:], strict=True):
        model.graph.initializer.append(to_proto(value))
        model.graph.initializer[-1].name = info.name
    return model, [(inputs[:kept], outputs)]

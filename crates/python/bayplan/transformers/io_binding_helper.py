"""Conversions between the names of types, which optimum uses in every run."""

from typing import Any

from bayplan import ArgumentError, InferenceSession, _native
from bayplan._arrays import dtype_named
from bayplan._lacking import any_name_in

__getattr__ = any_name_in(__name__)


def _find(ort_type: str) -> tuple[int, str]:
    for code, name, numpy_name in _native.TENSOR_TYPES:
        if ort_type == f"tensor({name})":
            return code, numpy_name
    raise ArgumentError(f"`{ort_type}` is no type of tensor")


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _find(ort_type)[0]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return dtype_named(_find(ort_type)[1]).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:  # noqa: ANN401
        import torch

        return getattr(torch, _find(ort_type)[1])

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        ports = ort_session.get_inputs() + ort_session.get_outputs()
        return {it.name: TypeHelper.ort_type_to_numpy_type(it.type) for it in ports}

"""Strings, small numbers, sequences and maps, as the native module takes and gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._arguments import refusal
from ._arrays import Array, check_unmasked, conform, dtype_named
from ._errors import ArgumentError


def strings(name: str, value: object) -> tuple[tuple[int, ...], list[str]]:
    """As in ONNX Runtime, an array of objects may hold others than strings, such as NaN."""
    check_unmasked("input", name, value)
    array = np.asarray(value) if hasattr(value, "__array__") else np.array(value, object)
    if array.dtype.kind not in "OSTU" and array.size:
        raise ArgumentError(f"input `{name}` has the type {array.dtype}: expected strings")
    try:
        texts = [_text(it) for it in array.ravel().tolist()]
        "".join(texts).encode()
    except (TypeError, UnicodeError) as cause:
        raise ArgumentError(f"input `{name}` is not an array of strings: {cause}") from cause
    return array.shape, texts


def _text(element: object) -> str:
    if isinstance(element, str):
        return element
    if isinstance(element, list | tuple | Mapping | np.ndarray):
        raise TypeError(f"an element is a {type(element).__name__}")
    return element.decode() if isinstance(element, bytes) else str(element)


def codes(name: str, value: object, dtype: str) -> Array:
    return conform(name, value, dtype_named(dtype)).view(np.uint8)


def items(name: str, value: object) -> Sequence[object]:
    if not isinstance(value, list | tuple):
        raise refusal(f"input `{name}`", "a list of arrays", value)
    return value


def keys_and_values(name: str, value: object) -> tuple[list[object], list[object]]:
    # ONNX Runtime also takes a list of one.
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if not isinstance(value, Mapping):
        raise refusal(f"input `{name}`", "a dict", value)
    return list(value), list(value.values())


def string_array(shape: list[int], texts: list[str]) -> Array:
    return np.array(texts, object).reshape(shape)


def small_array(codes: Array, dtype: str) -> Array:
    return codes.view(dtype_named(dtype))


def one_map(keys: Array, values: Array) -> dict[Any, Any]:
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def maps(keys: Array, rows: Array) -> list[dict[Any, Any]]:
    """As in ONNX Runtime, the keys are in order."""
    order = keys.argsort(kind="stable")
    own = keys[order].tolist()
    return [dict(zip(own, row)) for row in rows[:, order].tolist()]  # noqa: B905

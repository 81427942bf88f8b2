"""Types and shapes, and arrays that need a copy before a run can read them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError, CompileError

Array = NDArray[Any]
Axis = int | str | None

# For each kind of type, the kinds of Python's numbers that can stand for it.
_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu"}


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """An input or an output of a function."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Axis, ...]
    """For each axis its length, or if it is free its name or `None`."""


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            # This teaches NumPy the name.
            import ml_dtypes  # noqa: F401
        except ImportError as cause:
            message = "NumPy lacks bfloat16, which this model takes or gives: install `ml_dtypes`"
            raise CompileError(message) from cause
    return np.dtype(name)


def conform(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """A row-major, aligned copy. Lists and numbers take the type, and arrays must have it."""
    try:
        array = np.asarray(value)
        is_typed = hasattr(value, "dtype") or hasattr(value, "__array__")
        if not is_typed and (
            array.size == 0 or array.dtype.kind in _ACCEPTED_KINDS.get(dtype.kind, "biuf")
        ):
            array = np.array(array.tolist(), dtype).reshape(array.shape)
    except (OverflowError, TypeError, ValueError) as cause:
        raise ArgumentError(f"input `{name}` is not an array of {dtype}: {cause}") from cause
    if not np.can_cast(array.dtype, dtype, "equiv"):
        found = array.dtype if array.dtype.kind != "O" else type(value).__name__
        raise ArgumentError(f"input `{name}` has the type {found}: expected {dtype}")
    # A view as booleans may have other bytes than 0 and 1.
    return np.array(array.view(np.uint8) if dtype.kind == "b" else array, dtype, order="C")

"""Types and shapes, and arrays that need a copy before a run can read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError, CompileError

Array = NDArray[Any]
Axis = int | str | None

# For each kind of type, the kinds of Python's numbers that can stand for it.
_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu"}
# NumPy refuses lists that are nested deeper.
_MAX_RANK = 64


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """An input or an output of a function."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Axis, ...]
    """For each axis its length, or if it is free its name or `None`."""
    has_shape: bool = True
    """Whether it is a tensor whose rank is known before a run. If not, `shape` is empty."""
    type: str = ""
    """As ONNX spells it, such as `seq(tensor(float))`. The `dtype` of such is `object`."""


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        try:
            # This teaches NumPy the name.
            import ml_dtypes  # noqa: F401
        except ImportError as cause:
            message = f"NumPy lacks {name}, which this model takes or gives: install `ml_dtypes`"
            raise CompileError(message) from cause
    return np.dtype(name)


def check_unmasked(role: str, name: str, value: object) -> None:
    """A model would compute with whatever is under a mask."""
    if _has_masked(value, _MAX_RANK):
        raise ArgumentError(
            f"{role} `{name}` has masked elements: give them values, with `filled` for example"
        )


def _has_masked(value: object, depth: int) -> bool:
    """NumPy also drops the masks of the arrays in a list."""
    if depth == 0 or not isinstance(value, Sequence) or isinstance(value, str | memoryview):
        mask = np.ma.getmask(cast(Any, value))
        return mask.dtype.kind == "b" and bool(mask.any())
    has_only_numbers = set(map(type, value)) <= {bool, int, float}
    return not has_only_numbers and any(_has_masked(it, depth - 1) for it in value)


def conform(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """A row-major, aligned copy. Lists and numbers take the type, and arrays must have it."""
    check_unmasked("input", name, value)
    try:
        array = np.asanyarray(value)
        is_typed = hasattr(value, "dtype") or hasattr(value, "__array__")
        if not is_typed and (
            array.size == 0 or array.dtype.kind in _ACCEPTED_KINDS.get(dtype.kind, "biuf")
        ):
            array = np.array(array.tolist(), dtype).reshape(array.shape)
    except (OverflowError, TypeError, ValueError) as cause:
        raise ArgumentError(f"input `{name}` is not an array of {dtype}: {cause}") from cause
    # What `__array__` returns may be masked too, as for a variable of a NetCDF file.
    check_unmasked("input", name, array)
    if not np.can_cast(array.dtype, dtype, "equiv"):
        found = array.dtype if array.dtype.kind != "O" else type(value).__name__
        raise ArgumentError(f"input `{name}` has the type {found}: expected {dtype}")
    # A view as booleans may have other bytes than 0 and 1.
    array = np.asarray(array)
    return np.array(array.view(np.uint8) if dtype.kind == "b" else array, dtype, order="C")

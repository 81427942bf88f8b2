"""Checks of what callers pass, so that a slip is named before it can fail somewhere deeper."""

import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ._errors import ArgumentError

PathLike = str | os.PathLike[str]
T = TypeVar("T")


def refusal(what: str, expected: str, value: object) -> ArgumentError:
    return ArgumentError(f"{what} must be {expected}, and has the type {type(value).__name__}")


def by_name(what: str, values: Mapping[str, T]) -> dict[str, T]:
    # The test for a dict is only quicker.
    if not isinstance(values, dict) and not isinstance(values, Mapping):
        raise refusal(what, "a dict by name", values)
    return dict(values)


def listed(what: str, values: Iterable[T]) -> list[T]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise refusal(what, "a list", values)
    return list(values)


def path(what: str, value: PathLike) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise refusal(what, "a path", value)
    return Path(value)


def count(what: str, value: Any) -> int:  # noqa: ANN401
    if not hasattr(value, "__index__") or not 0 <= value < 2**64:
        raise ArgumentError(f"{what} must be a whole number from 0 up, and is {value!r}")
    return operator.index(value)


def shapes(inputs: Mapping[str, Any]) -> dict[str, list[int]]:
    """Each of `inputs` is an array or a shape."""
    return {
        name: [
            count(f"a length of input `{name}`", length)
            for length in listed(f"the shape of input `{name}`", getattr(it, "shape", it))
        ]
        for name, it in by_name("the inputs", inputs).items()
    }

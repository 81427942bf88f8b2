"""Stands in for ONNX Runtime's tools, which libraries import in passing. Using one is an error."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from ._errors import Error


class _Lacking(type):
    """Such a class can be named in annotations and inherited from, but not called."""

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        name = next(it for it in cls.__mro__ if it.__module__ == __name__).__qualname__
        raise Error(f"bayplan lacks `{name}`: use ONNX Runtime itself for that")

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Lacking(f"{cls.__qualname__}.{name}", (), {"__module__": __name__})


def any_name_in(module: str) -> Callable[[str], type]:
    """A module's `__getattr__`."""

    def lacking(name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Lacking(f"{module}.{name}", (), {"__module__": __name__})

    return lacking


class _Finder:
    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return (
            ModuleSpec(name, _Loader(), is_package=True) if name.startswith(self._prefix) else None
        )


class _Loader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = any_name_in(module.__name__)


def stand_in_for(package: str) -> Callable[[str], type]:
    """Gives the package any module that it does not have, and returns its `__getattr__`."""
    sys.meta_path.append(_Finder(package))
    return any_name_in(package)

"""A model's files, which a function keeps so that it can be pickled."""

import contextlib
import os
import weakref
from pathlib import Path
from typing import Protocol, runtime_checkable

from . import _native
from ._arguments import PathLike, refusal
from ._errors import FileError

# A model may have a file for each weight, and a process only so many descriptors.
_MOST_HELD_FILES = 8


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802


ModelLike = PathLike | bytes | bytearray | memoryview | ModelProto


class Source:
    """Files stay mapped, which costs no memory. They may be read only after `check_unchanged`."""

    def __init__(self, model: ModelLike | _native.Model) -> None:
        self.title = "model"
        self._files: list[_Watched] = []
        if isinstance(model, _native.Model):
            self.model = model
        elif isinstance(model, str) and model.startswith("hf:"):
            self._load(_native.download(model.removeprefix("hf:")), model)
        elif isinstance(model, str | os.PathLike):
            self._load(Path(model), Path(model).name)
        elif isinstance(model, bytes | bytearray | memoryview):
            self.model = _native.Model.from_bytes(bytes(model), {})
        elif isinstance(model, ModelProto):
            self.model = _native.Model.from_bytes(model.SerializeToString(), {})
        else:
            raise refusal("a model", "a path, bytes or a ModelProto", model)

    def _load(self, path: Path, title: str) -> None:
        self.model, self.title, paths = _native.Model.load(path), title, [path]
        # Compiling reports a missing file, along with all other faults.
        with contextlib.suppress(FileError):
            paths += [path.parent / it for it in self.model.external_locations()]
        self._files = [
            _Watched(it.absolute(), at < _MOST_HELD_FILES) for at, it in enumerate(paths)
        ]

    def check_unchanged(self) -> None:
        for file in self._files:
            if file.stamp() != file.first_stamp:
                raise FileError(
                    f"`{file.path}` has changed since it was compiled: compile it again"
                )

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        self.check_unchanged()
        return self.model.to_bytes(), self.model.external_data()


class _Watched:
    """A file that is held open can be told to be unchanged even once it has lost its name."""

    def __init__(self, path: Path, is_held: bool) -> None:
        self.path = path
        self._file: int | Path = os.open(path, os.O_RDONLY) if is_held else path
        if isinstance(self._file, int):
            weakref.finalize(self, os.close, self._file)
        self.first_stamp = self.stamp()

    def stamp(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self._file)  # noqa: PTH116
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

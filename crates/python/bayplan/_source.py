"""A model's files, which a function keeps so that it can be pickled."""

import os
from pathlib import Path
from typing import Protocol, runtime_checkable

from . import _native
from ._errors import ArgumentError, FileError

PathLike = str | os.PathLike[str]


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802


ModelLike = PathLike | bytes | bytearray | memoryview | ModelProto


class Source:
    """Files stay mapped, which costs no memory, and holds even if they are deleted or replaced."""

    def __init__(self, model: ModelLike | _native.Model) -> None:
        self.title = "model"
        self._path: Path | None = None
        self._stamps: dict[Path, os.stat_result] = {}
        if isinstance(model, _native.Model):
            self.model = model
        elif isinstance(model, str | os.PathLike):
            is_on_hub = isinstance(model, str) and model.startswith("hf:")
            path = _native.download(str(model)[3:]) if is_on_hub else Path(model)
            self.model = _native.Model.load(path)
            self.title = str(model) if is_on_hub else path.name
            self._path = path.absolute()
        elif isinstance(model, bytes | bytearray | memoryview):
            self.model = _native.Model.from_bytes(bytes(model), {})
        elif isinstance(model, ModelProto):
            self.model = _native.Model.from_bytes(model.SerializeToString(), {})
        else:
            found = type(model).__name__
            raise ArgumentError(f"a model is a path, bytes or a ModelProto, and not a {found}")

    def note_files(self) -> None:
        """Called after compiling, which reports missing files along with all other faults."""
        if self._path is not None:
            beside = [self._path.parent / it for it in self.model.external_locations()]
            self._stamps = {it: it.stat() for it in [self._path, *beside] if it.exists()}

    def check_unchanged(self) -> None:
        for path, old in self._stamps.items():
            new = path.stat() if path.exists() else old
            is_changed = (new.st_size, new.st_mtime_ns) != (old.st_size, old.st_mtime_ns)
            if is_changed and os.path.samestat(new, old):
                raise FileError(f"`{path}` was rewritten after it was compiled: compile it again")

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        self.check_unchanged()
        return self.model.to_bytes(), self.model.external_data()

"""A model's files, which a function keeps so that it can be pickled."""

import os
from pathlib import Path
from typing import Protocol, runtime_checkable

from . import _native
from ._arguments import PathLike, refusal


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...  # noqa: N802


ModelLike = PathLike | bytes | bytearray | memoryview | ModelProto


class Source:
    """Files stay mapped, which costs neither memory nor a file descriptor."""

    def __init__(self, model: ModelLike | _native.Model, **cache: object) -> None:
        self.title = "model"
        # These settings belong to this machine, so they stay out of a pickle.
        self.cache = cache
        if isinstance(model, _native.Model):
            self.model = model
        elif isinstance(model, str) and model.startswith("hf:"):
            self.model = _native.Model.load(_native.download(model.removeprefix("hf:")), cache)
            self.title = model
        elif isinstance(model, str | os.PathLike):
            self.model, self.title = _native.Model.load(Path(model), cache), Path(model).name
        elif isinstance(model, bytes | bytearray | memoryview):
            self.model = _native.Model.from_bytes(bytes(model), {})
        elif isinstance(model, ModelProto):
            self.model = _native.Model.from_bytes(model.SerializeToString(), {})
        else:
            raise refusal("a model", "a path, bytes or a ModelProto", model)

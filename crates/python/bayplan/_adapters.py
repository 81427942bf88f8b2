"""The GPUs of this machine."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Adapter:
    """A GPU as one driver offers it."""

    name: str
    kind: str
    """`discrete`, `integrated`, `other`, or `software` for one that runs on the CPU."""
    api: str
    driver: str


def adapters() -> list[Adapter]:
    """The best comes first. `target="gpu:1"` takes the one at position 1."""
    return [Adapter(*fields) for fields in _native.adapters()]

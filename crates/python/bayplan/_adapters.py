"""The GPUs of this machine."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """A GPU as one driver offers it."""

    name: str
    kind: str
    """`discrete`, `integrated`, `other`, or `software` for one that runs on the CPU."""
    api: str
    driver: str


def adapters() -> list[Adapter]:
    """The best comes first. `target="gpu:1"` takes the one at position 1."""
    return [
        Adapter(name=name, kind=kind, api=api, driver=driver)
        for name, kind, api, driver in _native.adapters()
    ]

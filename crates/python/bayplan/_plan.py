"""Where the bytes of a run go. The fields are the keys of `bayplan plan --json`."""

import html
import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from . import _arguments, _native
from ._arguments import PathLike
from ._source import Source


@dataclass(frozen=True, kw_only=True)
class PlannedStep:
    """One kernel call. Its texts are for people, and their wording may change."""

    node: str
    kernel: str
    result: str
    site: str
    offset: int | None
    in_place: bool
    group: int | None
    held_bytes: int
    scratch_bytes: int
    live_bytes: int
    copied_bytes: int
    flops: float


@dataclass(frozen=True, kw_only=True)
class PlannedBuffer:
    """`bytes` from `offset` on, held from `first_step` until just before `end_step`."""

    node: str
    role: str
    step: int | None
    first_step: int
    end_step: int
    offset: int
    bytes: int
    is_local: bool


@dataclass(frozen=True, kw_only=True)
class StrategyPlan:
    """What one strategy gives on Tensil's accelerator. One that does not fit has no cycles."""

    strategy: str
    is_chosen: bool
    cycles: int | None
    """By Tensil's estimator."""
    hardware_cycles: int | None
    """By a model of the hardware."""
    least_local_depth: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The memory that a run needs, besides its inputs and outputs. A notebook shows its picture."""

    inputs: dict[str, tuple[int, ...]]
    """The shapes with which it was made."""
    constants_bytes: int
    """The packed weights, which all callers share."""
    arena_bytes: int
    """Each caller's one block for values and scratch."""
    live_peak_bytes: int
    """The most bytes live at one step: the floor for `arena_bytes`."""
    host_bytes: int
    """What each caller of a GPU keeps in the host's memory."""
    target_flops: float
    host_flops: float
    """The arithmetic on the target, and that which a GPU leaves to the CPU."""
    is_complete: bool
    """False if sizes depend on data, or the model has branches or loops, which need more."""
    steps: list[PlannedStep] = field(repr=False)
    buffers: list[PlannedBuffer] = field(repr=False)
    strategies: list[StrategyPlan] = field(repr=False)
    _page: str = field(repr=False, compare=False)
    _model_paths: list[Path] = field(repr=False, compare=False)

    @classmethod
    def _of(cls, native: _native.Plan, source: Source) -> "Plan":
        plan = json.loads(native.to_json())
        lists = {"steps": PlannedStep, "buffers": PlannedBuffer, "strategies": StrategyPlan}
        for key, kind in lists.items():
            plan[key] = [kind(**_own_fields(kind, item)) for item in plan[key]]
        plan["inputs"] = {it["name"]: tuple(it["shape"]) for it in plan["inputs"]}
        plan |= {"_page": native.to_html(source.title), "_model_paths": source.model.paths()}
        return cls(**_own_fields(cls, plan))

    def to_html(self) -> str:
        """A self-contained page that draws each buffer as a box over steps and addresses."""
        return self._page

    def save_html(self, path: PathLike) -> None:
        """Writes that page, whole or not at all, and never over a file of the model."""
        target = _arguments.path("`path`", path)
        _native.write_output(target, self._page.encode(), self._model_paths)

    def _repr_html_(self) -> str:
        page = html.escape(self._page)
        style = "width: 100%; height: 680px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _own_fields(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    return {it.name: values[it.name] for it in fields(kind)}

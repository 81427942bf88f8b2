"""Compiled functions, and the contexts in which they run."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from . import _native, _tiles
from ._arguments import PathLike, by_name, count, listed, shapes
from ._arrays import Array, Axis, TensorInfo, dtype_named
from ._errors import ArgumentError, FileError, FormatError, ResourceError
from ._plan import Plan
from ._source import ModelLike, Source
from ._tcu import TcuProgram

_PICKLE_VERSION = 1

Shapes = Mapping[str, Sequence[int] | Array]


def compile(
    model: ModelLike,
    *,
    target: PathLike = "cpu",
    threads: int | None = None,
    strategy: str = "auto",
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    outputs: Sequence[str] | None = None,
    carry: Mapping[str, str] | None = None,
    carry_cache: bool = False,
    half_weights: bool = False,
    precision: str = "exact",
    allow_clipping: bool = False,
    memory_limit: int | str | None = None,
    iteration_limit: int | None = None,
    cache: PathLike | None = None,
    cache_limit: int | str | None = None,
) -> "Function":
    """Compiles a model for every length of its free axes.

    Args:
        model: A path, `"hf:OWNER/REPO[/FILE]"`, the bytes of a file, or an `onnx.ModelProto`.
        target: `"cpu"`, `"reference"`, `"gpu"`, `"gpu:ADAPTER"` or the path of a `.tarch` file.
        threads: How many work on one run. The default is one for each core.
        strategy: Where values are kept between layers, as on the command line.
        input_shapes: Fixes free axes and undeclared ranks. A length that is `None` stays as it is.
        outputs: Any of the model's tensors, to be computed in place of its outputs.
        carry: For each output that a context is to keep, the input that gets it in the next run.
        carry_cache: Carries each `present.*` into `past_key_values.*`.
        half_weights: Rounds the weights of products and convolutions to 16 bits.
        precision: `"half"` does so too, and uses `bf16` dot products where there are any.
        allow_clipping: Lets a `.tarch` target clip what is beyond the range of its numbers.
        memory_limit: For the weights and one run, in bytes or as in `"256MiB"`.
        iteration_limit: For all loops in one run.
        cache: A folder for packed weights, which later compilations map and share. The default is
            the variable `BAYPLAN_CACHE`.
        cache_limit: For that folder, in bytes or as in `"4GiB"`.
    """
    fixed = {} if input_shapes is None else by_name("`input_shapes`", input_shapes)
    lengths = {name: listed(f"the shape of `{name}`", it) for name, it in fixed.items()}
    settings: dict[str, object] = {
        "threads": threads,
        "strategy": strategy,
        "input_shapes": lengths,
        "outputs": None if outputs is None else listed("`outputs`", outputs),
        "carry": None if carry is None else by_name("`carry`", carry),
        "carry_cache": carry_cache,
        "half_weights": half_weights,
        "precision": precision,
        "allow_clipping": allow_clipping,
        "memory_limit": memory_limit,
        "iteration_limit": iteration_limit,
    }
    source = Source(model, cache=cache, cache_limit=cache_limit)
    shapeless = {name for name, _, shape, _ in source.model.inputs() if shape is None}
    if ranks := {name: len(it) for name, it in lengths.items() if name in shapeless}:
        settings["input_ranks"] = ranks
    return Function(source, settings | _target_setting(target))


def _target_setting(target: PathLike) -> dict[str, object]:
    if not isinstance(target, os.PathLike) and not str(target).lower().endswith(".tarch"):
        return {"target": target}
    try:
        return {"architecture": Path(target).read_bytes()}
    except OSError as cause:
        raise FileError(f"`{target}`: {cause.strerror}") from cause


class _Callable:
    """The ways to call a function or a context."""

    _run: Callable[[dict[str, Any], dict[str, Array] | None], dict[str, Array]]
    _input_names: list[str]

    def __call__(self, /, *arrays: object, **named: object) -> dict[str, Any]:
        """Takes inputs in the model's order, by name, or both. Returns the outputs by name."""
        if len(arrays) > len(self._input_names):
            names = ", ".join(f"`{name}`" for name in self._input_names) or "none"
            raise ArgumentError(f"{len(arrays)} inputs are given, and the model has {names}")
        for name, array in zip(self._input_names, arrays, strict=False):
            if name in named:
                raise ArgumentError(f"input `{name}` is given twice")
            named[name] = array
        return self._run(named, None)

    def run(
        self, inputs: Mapping[str, object], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Any]:
        """Takes inputs by name, and returns all outputs by name.

        Those in `out` are written into your arrays, whose contents are unspecified after an error.
        The others are new, and no later run touches them.
        """
        return self._run(
            by_name("the inputs", inputs), None if out is None else by_name("`out`", out)
        )


class Function(_Callable):
    """A compiled model, from `compile`. Any number of threads can call it at once.

    A pickle holds the model's files and options, and loading it compiles them for that machine.
    """

    def __init__(self, source: Source, settings: dict[str, object]) -> None:
        self._source, self._settings = source, settings
        self._native = source.model.compile(settings | source.cache)
        self._input_names = [info.name for info in self.inputs]
        self._run = _refuse_stateless_run if self.carried_inputs else self._native.run

    @property
    def inputs(self) -> list[TensorInfo]:
        """What a run must be given."""
        return _infos(self._native.inputs())

    @property
    def overridable_inputs(self) -> list[TensorInfo]:
        """The initializers that a run may replace."""
        return _infos(self._native.overridable_inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """What a run gives. The types are worked out, and not taken from the file."""
        return _infos(self._native.outputs())

    @property
    def carried_inputs(self) -> list[TensorInfo]:
        """What each context keeps from one run for the next."""
        return _infos(self._native.carried_inputs())

    @property
    def tcu_program(self) -> TcuProgram | None:
        """The program for Tensil's accelerator, if the target is a `.tarch` file."""
        summary = self._native.tcu_summary()
        if summary is None:
            return None
        cycles, real, logits = summary
        return TcuProgram(
            cycles=cycles, hardware_cycles=real, logit_outputs=logits, _function=self._native
        )

    def context(self) -> "Context":
        """Working memory and state for one caller."""
        return Context(self._native.context(), self._input_names)

    def release_memory(self) -> None:
        """Gives back the arenas of the calls that have ended, as after one large input."""
        self._native.release_memory()

    def output_shape(self, name: str, inputs: Shapes) -> tuple[int, ...]:
        """The shape that an output has for these inputs, each an array or a shape."""
        return tuple(self._native.output_shape(name, shapes(inputs)))

    def plan(self, inputs: Shapes | None = None, *, dims: Mapping[str, int] | None = None) -> Plan:
        """Where every byte would live in a run. Nothing is allocated.

        Each of `inputs` is an array or a shape. In the others, a free axis has the length that its
        name has there or in `dims`, or else what the model requires, or else 1.
        """
        given = {} if inputs is None else shapes(inputs)
        known = _known_lengths(self.inputs, given, {} if dims is None else by_name("`dims`", dims))
        all_shapes = dict(zip(self._input_names, self._native.complete_shapes(known), strict=True))
        return Plan._of(self._native.plan(all_shapes), self._source)

    tile = _tiles.tile
    split = _tiles.split

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (_PICKLE_VERSION, *self._source.model.contents(), self._settings)

    def __repr__(self) -> str:
        def described(infos: list[TensorInfo]) -> str:
            return ", ".join(f"{it.name}: {it.dtype}{list(it.shape)}" for it in infos)

        return f"<bayplan.Function ({described(self.inputs)}) -> ({described(self.outputs)})>"


def restore(version: int, *stored: Any) -> Function:  # noqa: ANN401
    """Stored pickles call this by its module and name, so neither may change."""
    if version != _PICKLE_VERSION:
        raise FormatError("the function was pickled by a later release of bayplan")
    model, external_data, settings = stored
    # A function that was compiled without this setting could clip, and its pickle must still load.
    settings = {"allow_clipping": True} | settings
    source = Source(_native.Model.from_bytes(model, external_data))
    while True:
        try:
            return Function(source, settings)
        except ResourceError as error:
            # Another release or processor may need more memory to compile it than the one that did.
            if error.memory_needed is None or error.memory_needed == settings.get("memory_limit"):
                raise
            settings = settings | {"memory_limit": error.memory_needed}


class Context(_Callable):
    """One caller's arena and carried state, from `Function.context`. Call it like the function.

    One thread may use it at a time. A failed run leaves the state as it was.
    """

    def __init__(self, native: _native.Context, input_names: list[str]) -> None:
        self._native, self._run, self._input_names = native, native.run, input_names

    @property
    def memory_bytes(self) -> int:
        """The working memory and state that it keeps for its next run."""
        return self._native.memory_bytes()

    @property
    def state_len(self) -> int:
        """The rows of the state along its growing axis, such as the tokens in a cache."""
        return self._native.state_len()

    @property
    def state_bytes_copied(self) -> int:
        """The bytes of earlier state that runs have moved or written again."""
        return self._native.state_bytes_copied()

    def release_memory(self) -> None:
        """Gives back the working memory, as after one large input. The state stays."""
        self._native.release_memory()

    def state(self, name: str) -> Array | None:
        """A copy of what the next run will get as this carried input, once there is one."""
        return self._native.state(name)

    def set_state(self, name: str, value: ArrayLike) -> None:
        """Copies `value`, for the next run to get as this carried input."""
        self._native.set_state(name, value)

    def truncate_state(self, length: int) -> None:
        """Cuts the state back to its first rows."""
        self._native.truncate_state(count("the length", length))

    def reset_state(self) -> None:
        """Forgets the state, so that the next run is like the first."""
        self._native.reset_state()

    def seed(self, seed: int) -> None:
        """Makes the model's random operators repeat their numbers."""
        self._native.seed(count("the seed", seed))

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a context cannot be copied: make another, and use `set_state`")


def _refuse_stateless_run(*_: object) -> dict[str, Array]:
    raise ArgumentError("the function carries state, so call a context: `function.context()`")


def _infos(ports: list[tuple[str, str, list[Axis] | None, str]]) -> list[TensorInfo]:
    return [
        TensorInfo(
            name=name,
            dtype=dtype_named(dtype),
            shape=tuple(shape or ()),
            has_shape=shape is not None,
            type=spelled,
        )
        for name, dtype, shape, spelled in ports
    ]


def _known_lengths(
    infos: list[TensorInfo], given: dict[str, list[int]], dims: dict[str, int]
) -> dict[str, list[int | None]]:
    """A shape for every input, with `None` for the lengths that nothing gives."""
    lengths: dict[object, int] = {}
    for info in infos:
        lengths.update(zip(info.shape, given.get(info.name, ()), strict=False))
    known = sorted({axis for info in infos for axis in info.shape if isinstance(axis, str)})
    for name, length in dims.items():
        if name not in known:
            raise ArgumentError(f"the model has no free axis `{name}`: it has {known}")
        if lengths.setdefault(name, count(f"axis `{name}`", length)) != length:
            raise ArgumentError(f"axis `{name}` is given as {length} and as {lengths[name]}")
    lengths.pop(None, None)
    by_name_alone = {
        info.name: [it if isinstance(it, int) else lengths.get(it) for it in info.shape]
        for info in infos
    }
    return by_name_alone | {name: [*shape] for name, shape in given.items()}

"""Runs in tiles, over files and over anything that can be sliced."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from . import _native
from ._arguments import PathLike, count, listed, refusal, shapes
from ._arrays import Array, TensorInfo, check_unmasked
from ._errors import ArgumentError

if TYPE_CHECKING:
    from ._function import Function, Shapes


class Sliceable(Protocol):
    """An array of NumPy, Zarr, h5py, xarray or Dask, or anything like them."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...  # noqa: ANN401
    def __getitem__(self, key: Any, /) -> Any: ...  # noqa: ANN401


Data = PathLike | Sliceable
Numbers = float | Sequence[float]


@dataclass(frozen=True, kw_only=True)
class TileProgress:
    """How far `Function.tile` has come."""

    done: int
    tiles: int
    tile_shape: tuple[int, ...]
    """What the largest tile reads of the largest input, halo included."""
    resumed: int
    """Those of `done` that an earlier run had finished."""
    padded_shape: tuple[int, ...] | None
    """The shape that the largest input is padded to, if it is."""
    work_ratio: float
    """The work of all tiles, over that with no halo or window computed twice."""
    suggested_limit: int | None
    """If much work is repeated, a memory limit in bytes under which little would be."""


@dataclass(frozen=True, kw_only=True)
class Split:
    """How a run can be cut along one axis, from `Function.split`."""

    alignment: int
    """A part of the input begins at a multiple of this."""
    halo: tuple[int, int]
    """The elements that a part needs before its own, and after them."""

    @property
    def depth(self) -> int:
        """One halo for both ends that keeps the alignment, as Dask's `map_overlap` takes it."""
        return -(-max(self.halo) // self.alignment) * self.alignment


def split(self: "Function", inputs: "Shapes", axis: int) -> Split:
    """How a run can be cut along `axis` of its largest input, with the result of the whole run.

    Each of `inputs` is an array or a shape. If it cannot, the error names the node in the way.
    """
    alignment, before, after = _native.split(self._native, shapes(inputs), count("`axis`", axis))
    return Split(alignment=alignment, halo=(before, after))


def tile(
    self: "Function",
    inputs: Data | Mapping[str, Data],
    outputs: Data | Mapping[str, Data],
    *,
    bands: Sequence[int] | None = None,
    max_level: float | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    pad: str = "zeros",
    pad_to: int = 1,
    window: int | Sequence[int] | str | None = None,
    overlap: float | None = None,
    blend: str | None = None,
    type: str | None = None,
    compression: str | None = None,
    resume: bool = False,
    progress: Callable[[TileProgress], object] | None = None,
) -> TileProgress:
    """Streams files or arrays through the model, in tiles that fit its memory limit.

    A model's only input or output needs no name. An output that you leave out must still be such
    that it can be cut, unless `compile(outputs=...)` left it out too. No output may be an input or
    a file of the model. No file is left half written, though an array may be.

    Args:
        inputs: Paths of TIFF, Zarr, `.npy`, PNG or JPEG files, or arrays that can be sliced.
        outputs: The same. An array has the result's shape, with its channels first or last.
        bands: The channels to take, in this order. The first is 0.
        max_level: The level that becomes 1. It is 255 for `uint8`, 65535 for `uint16`, or else 1.
        mean: Is subtracted from the levels: one number, or one for each channel.
        std: Then divides them.
        pad: `"zeros"`, `"edge"` or `"reflect"`, for a size that the model does not take.
        pad_to: Pads each side to a multiple of this, even where the model takes it as it is.
        window: Blends overlapping windows of this side or shape, or with `"auto"` of the model's
            fixed size. The result is then not that of one whole run.
        overlap: The share of a window that the next covers too. The default is 0.25.
        blend: `"gaussian"`, the default, or `"constant"`.
        type: `"f32"`, `"u8"` or `"u16"` for levels from 0 to 1, or `"class"`.
        compression: `"none"`, `"deflate"`, `"lzw"` or `"zstd"`, for TIFF and Zarr files.
        resume: Goes on with a run into a Zarr file that was stopped.
        progress: Is called before the first tile and after each.
    """
    if window is None and (overlap is not None or blend is not None):
        raise ArgumentError("`overlap` and `blend` need a `window`")
    if window is not None and pad_to != 1:
        raise ArgumentError("windows need no `pad_to`")
    if bands is not None:
        bands = [count("a band", it) for it in listed("`bands`", bands)]
    is_normalised = mean is not None or std is not None
    settings = {
        "bands": bands,
        "max_level": None if max_level is None else _numbers("`max_level`", max_level, 1)[0],
        "statistics": (_numbers("`mean`", mean, 0), _numbers("`std`", std, 1))
        if is_normalised
        else None,
        "pad": str(pad),
        "pad_to": count("`pad_to`", pad_to),
        "window": _window_shape(window),
        "overlap": None if overlap is None else _numbers("`overlap`", overlap, 0)[0],
        "blend": None if blend is None else str(blend),
        "encoding": None if type is None else str(type),
        "compression": None if compression is None else str(compression),
        "resume": bool(resume),
    }
    sources, targets = _by_name(inputs, self.inputs), _by_name(outputs, self.outputs)
    _check_apart(sources, targets)

    def report(fields: dict[str, Any]) -> None:
        if progress is not None:
            progress(_progress(fields))

    try:
        return _progress(_native.tile(self._native, sources, targets, settings, report))
    except Exception:
        for array in [*sources.values(), *targets.values()]:
            if isinstance(array, _LentArray) and array.failure is not None:
                raise array.failure from None
        raise


def _progress(fields: dict[str, Any]) -> TileProgress:
    fields.update({key: tuple(it) for key, it in fields.items() if isinstance(it, list)})
    return TileProgress(**fields)


def _numbers(what: str, value: Numbers | None, default: float) -> list[float]:
    numbers = np.ravel(default if value is None else value)
    if numbers.dtype.kind not in "iuf" or numbers.size == 0:
        raise refusal(what, "one or more numbers", value)
    return [float(number) for number in numbers]


def _window_shape(window: int | Sequence[int] | str | None) -> list[int] | None:
    if window is None:
        return None
    if isinstance(window, str) and window == "auto":
        return []
    return [count("a length of `window`", it) for it in np.ravel(window).tolist()]


class _LentArray:
    """A caller's array, as the native run reads and writes it from its own threads."""

    def __init__(self, name: str, array: Any) -> None:  # noqa: ANN401
        self._name, self.array = name, array
        self._dtype = np.dtype(array.dtype).newbyteorder("=")
        self.dtype_name = self._dtype.name
        self.shape = [count(f"a length of `{name}`", length) for length in array.shape]
        # Dask and xarray list the length of every chunk instead, and are sliced as they are.
        chunks = getattr(array, "chunks", None)
        is_regular = isinstance(chunks, tuple) and all(isinstance(it, int) and it for it in chunks)
        self.chunk_shape = chunks if is_regular else None
        dims = getattr(array, "dims", None)
        if not isinstance(dims, tuple):
            dims = getattr(getattr(array, "metadata", None), "dimension_names", None) or ()
        self.axis_names = [it if isinstance(it, str) else "" for it in dims]
        self.failure: BaseException | None = None

    def read(self, bounds: list[tuple[int, int]]) -> bytes:
        try:
            values = self.array[tuple(slice(*it) for it in bounds)]
            check_unmasked("input", self._name, values)
            lengths = [end - start for start, end in bounds]
            return np.asarray(values, self._dtype).reshape(lengths).tobytes()
        except BaseException as cause:
            self.failure = cause
            raise

    def write(self, bounds: list[tuple[int, int]], data: bytes) -> None:
        values: Array = np.frombuffer(data, self._dtype)
        try:
            lengths = [end - start for start, end in bounds]
            self.array[tuple(slice(*it) for it in bounds)] = values.reshape(lengths)
        except BaseException as cause:
            self.failure = cause
            raise


_Ends = dict[str, Path | _LentArray]


def _by_name(given: Data | Mapping[str, Data], infos: list[TensorInfo]) -> _Ends:
    if isinstance(given, Mapping):
        return {name: _end(name, it) for name, it in given.items()}
    if len(infos) != 1:
        names = ", ".join(f"`{info.name}`" for info in infos)
        raise ArgumentError(f"say with a dict which of {names} the file or array is for")
    return {infos[0].name: _end(infos[0].name, given)}


def _end(name: str, data: Data) -> Path | _LentArray:
    if isinstance(data, str | os.PathLike):
        return Path(data)
    if not all(hasattr(data, member) for member in ("shape", "dtype", "__getitem__")):
        raise refusal(f"the data for `{name}`", "a path or an array", data)
    return _LentArray(name, data)


def _check_apart(sources: _Ends, targets: _Ends) -> None:
    """A tile would read, as its halo, what its neighbour has already overwritten."""
    others = list(sources.items())
    for name, target in targets.items():
        for other_name, other in others:
            if _share_storage(target, other):
                raise ArgumentError(f"output `{name}` shares its storage with `{other_name}`")
        others.append((name, target))


def _share_storage(first: Path | _LentArray, second: Path | _LentArray) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        return False  # The run itself compares files.
    a, b = _storage(first), _storage(second)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b):
        return True
    a, b = (Path(it.filename) if isinstance(it, np.memmap) and it.filename else it for it in (a, b))
    if isinstance(a, Path) and isinstance(b, Path):
        return a.resolve().is_relative_to(b.resolve()) or b.resolve().is_relative_to(a.resolve())
    return a is b or (isinstance(a, tuple) and isinstance(b, tuple) and a == b)


def _storage(end: Path | _LentArray) -> object:
    """What two handles of one array have in common."""
    if isinstance(end, Path):
        return end
    array = end.array
    if hasattr(array, "store_path"):  # Zarr
        root = getattr(array.store, "root", None)
        return root / array.path if isinstance(root, Path) else (str(array.store_path),)
    if hasattr(array, "file") and hasattr(array, "id"):  # h5py
        return (array.id,)
    # xarray's `data` would load a variable that is still on the disk.
    return getattr(getattr(array, "variable", None), "_data", array)

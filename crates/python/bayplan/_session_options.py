"""ONNX Runtime's options. Those that only steer its own workings are taken and have no effect."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import NoReturn

from . import _native
from ._errors import Error

# The release of ONNX Runtime whose interface this follows.
ONNXRUNTIME_VERSION = "1.32.0"
CPU_PROVIDER = "CPUExecutionProvider"
GPU_PROVIDER = "WebGpuExecutionProvider"


class GraphOptimizationLevel(IntEnum):
    """bayplan optimises in the same way at each."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """bayplan runs one step at a time in either."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """bayplan has its own order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        """It goes through the constructor, so that a field added since has its default."""
        return type(self), (), (None, {it.name: getattr(self, it.name) for it in fields(self)})


@dataclass(slots=True, kw_only=True)
class SessionOptions(_Options):
    """Threads, profiling, overrides of axes and `session.disable_cpu_ep_fallback` count."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _axes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        """Fixes the inputs' axes of that name."""
        self._axes[name] = length

    def add_free_dimension_override_by_denotation(self, denotation: str, length: int) -> None:
        """The axes stay free, which gives the same results."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise Error("bayplan lacks custom operators")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise Error("bayplan lacks `add_initializer`: list it as an input too, and feed it")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        raise Error("bayplan lacks `add_external_initializers`: put the data beside the model")


@dataclass(slots=True, kw_only=True)
class RunOptions(_Options):
    """`terminate` and `memory.enable_memory_arena_shrinkage` count."""

    only_execute_path_to_fetches: bool = False
    _stop: _native.StopFlag = field(
        default_factory=_native.StopFlag, init=False, repr=False, compare=False
    )

    @property
    def terminate(self) -> bool:
        """While it is set, each run that has these options fails before its next step."""
        return self._stop.is_set()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def get_available_providers() -> list[str]:
    """The CPU comes first, so a program that asks for them all stays there."""
    return [CPU_PROVIDER, GPU_PROVIDER]


def get_device() -> str:
    """The default device."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """bayplan logs nothing at any level."""


def disable_telemetry_events() -> None:
    """bayplan has none."""


def enable_telemetry_events() -> None:
    """bayplan has none."""


def set_default_logger_verbosity(level: int) -> None:
    """bayplan logs nothing at any level."""


def preload_dlls(*_: object, **__: object) -> None:
    """bayplan needs no library of CUDA's."""


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_version_string() -> str:
    """That of the ONNX Runtime whose interface bayplan follows."""
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"bayplan {_native.VERSION}"

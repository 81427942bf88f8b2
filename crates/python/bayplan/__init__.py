"""An ONNX compiler and runtime that decides where every byte lives before the work runs.

`compile` gives a function that is called with NumPy arrays. `InferenceSession` and the names around
it stand in for ONNX Runtime's, and `Generator` makes text. Only sessions, their options, generators
and exceptions are made by calling their classes. All else comes from calls, and may gain fields.
"""

import sys as _sys

from ._adapters import Adapter, adapters
from ._arrays import TensorInfo
from ._errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    ResourceError,
)
from ._function import Context, Function, compile
from ._generator import Chat, Completion, Generator
from ._io_binding import IOBinding
from ._native import VERSION as _VERSION
from ._ort_value import OrtValue
from ._plan import Plan, PlannedBuffer, PlannedStep, StrategyPlan
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ._tcu import LayerAccuracy, TcuProgram
from ._tiles import Split, TileProgress

__all__ = [
    "Adapter",
    "ArgumentError",
    "Chat",
    "CompileError",
    "Completion",
    "Context",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "FormatError",
    "Function",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LayerAccuracy",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Plan",
    "PlannedBuffer",
    "PlannedStep",
    "ResourceError",
    "RunOptions",
    "SessionOptions",
    "Split",
    "StrategyPlan",
    "TcuProgram",
    "TensorInfo",
    "TileProgress",
    "adapters",
    "compile",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def __getattr__(name: str) -> str:
    stands_in = _sys.modules.get("onnxruntime") is _sys.modules[__name__]
    if name == "__version__":
        # Libraries refuse an ONNX Runtime that is too old.
        return get_version_string() if stands_in else _VERSION
    raise AttributeError(f"bayplan lacks `{name}`")


# Tracebacks and pickles then name the public module, and not one that may move.
for _name in __all__:
    globals()[_name].__module__ = __name__

from . import capi as capi  # noqa: E402

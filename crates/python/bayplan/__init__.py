"""An ONNX compiler and runtime that decides where every byte lives before the work runs.

`compile` gives a function that is called with NumPy arrays. `InferenceSession` and the names around
it stand in for ONNX Runtime's, and `Generator` makes text. Only sessions, their options, generators
and exceptions are made by calling their classes. All else comes from calls, and may gain fields.
"""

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
from ._native import VERSION as _VERSION
from ._plan import Plan, PlannedBuffer, PlannedStep, StrategyPlan
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._tcu import LayerAccuracy, TcuProgram
from ._tiles import Split, TileProgress

__version__ = _VERSION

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
    "InferenceSession",
    "LayerAccuracy",
    "ModelMetadata",
    "NodeArg",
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
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

# Tracebacks and pickles then name the public module, and not one that may move.
for _name in __all__:
    globals()[_name].__module__ = __name__

from . import capi as capi  # noqa: E402

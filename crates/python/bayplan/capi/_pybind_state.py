"""Another path to ONNX Runtime's options and exceptions."""

from bayplan import *  # noqa: F403
from bayplan.capi.onnxruntime_pybind11_state import *  # noqa: F403

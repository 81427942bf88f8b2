"""A session's profile, in ONNX Runtime's form of Chrome's trace format."""

import json
import os
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from . import _native

T = TypeVar("T")
_PHASES = {"load": "model_loading_uri", "compile": "session_initialization", "run": "model_run"}


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._trace = _native.Trace()

    def record(self, work: Callable[[], T]) -> T:
        return self._trace.record(work)

    def write(self, provider: str) -> str:
        with TemporaryDirectory() as folder:
            self._trace.write_json(own := Path(folder, "trace.json"))
            events = json.loads(own.read_bytes())["traceEvents"]
        converted = [_converted(event, provider) for event in events if event["ph"] == "X"]
        _native.write_output(Path(self._path), json.dumps(converted).encode(), [])
        return self._path


def _converted(event: dict[str, Any], provider: str) -> dict[str, Any]:
    common = event | {"pid": os.getpid(), "ts": round(event["ts"]), "dur": round(event["dur"])}
    if event["cat"] != "step":
        return common | {"cat": "Session", "name": _PHASES.get(event["name"], event["name"])}
    operator, _, node = event["args"]["node"].removesuffix("`").partition(" `")
    details = {"op_name": operator, "provider": provider, "kernel": event["name"]}
    return common | {"cat": "Node", "name": f"{node}_kernel_time", "args": event["args"] | details}

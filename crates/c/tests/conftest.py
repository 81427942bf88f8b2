"""The two libraries, the real header, and the models. `.ci/c` prepares what these need."""

import importlib.util
import os
from pathlib import Path

import pytest
from client_models import write_all

TARGET = Path(__file__).resolve().parents[3] / "target"


@pytest.fixture(scope="session")
def library() -> Path:
    return Path(os.environ.get("BAYPLAN_C_LIBRARY", TARGET / "debug/libonnxruntime.so")).resolve()


@pytest.fixture(scope="session")
def real_library() -> Path:
    """ONNX Runtime's own, from its Python package."""
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    return next(package.glob("capi/libonnxruntime.so.*"))


@pytest.fixture(scope="session")
def headers() -> Path:
    return TARGET / "onnxruntime-cpp/include/onnxruntime/core/session"


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("models")
    write_all(folder)
    return folder

"""Runs that are bound, in the background, stopped, profiled, or made as `onnxruntime`."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import bayplan
from text_models import assert_close, parse, random

SQUARE = parse("(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }").SerializeToString()
COUNT = parse("""(int64 steps, float[1] x) => (float[1] y) {
    y = Loop(steps, , x) <body = step (int64 i, bool go, float[1] old) => (bool on, float[1] new) {
        on = Identity(go) new = Neg(old) }>
}""").SerializeToString()
X = random(4, 4)
ENDLESS, SHORT = ({"steps": np.array(it), "x": X[0, :1]} for it in (99_000_000, 3))


@pytest.mark.parametrize("engine", [bayplan, onnxruntime])
def test_bound_memory_is_read_and_written_in_place(engine):
    session, x, y = engine.InferenceSession(SQUARE), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", engine.OrtValue.ortvalue_from_numpy(x))
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_close(y, x @ x)
    (value,) = session.run_with_ort_values(["y"], {"x": binding.get_outputs()[0]})
    assert (value.shape(), value.data_type()) == ([4, 4], "tensor(float)")
    assert_close(value.numpy(), y @ y)


def test_a_bound_output_stays_on_the_gpu(monkeypatch):
    # Sessions pass over a software adapter, which may be the only one.
    for module in ("_session", "_ort_value"):
        monkeypatch.setattr(f"bayplan.{module}.gpu_target", lambda *_, **__: "gpu")
    session = bayplan.InferenceSession(SQUARE, providers=["CUDAExecutionProvider"])
    value, binding = bayplan.OrtValue.ortvalue_from_numpy(X, "cuda"), session.io_binding()
    binding.bind_output("y", "cuda")
    for _ in range(2):
        binding.bind_ortvalue_input("x", value)
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
        assert isinstance(value._value, bayplan._native.DeviceTensor)
    assert_close(binding.copy_outputs_to_cpu()[0], X @ X @ X @ X)


def test_run_async_calls_back_with_outputs_or_the_cause():
    session, calls = bayplan.InferenceSession(SQUARE), queue.Queue()
    session.run_async(None, {"x": X}, lambda *it: calls.put(it), "mine")
    (y,), *rest = calls.get(timeout=60)
    assert rest == ["mine", ""]
    assert_close(y, X @ X)
    session.run_async(None, {"x": X[0]}, lambda *it: calls.put(it), None)
    assert "`x`" in calls.get(timeout=60)[2]


def test_terminate_stops_a_run_and_the_session_goes_on():
    session, options = bayplan.InferenceSession(COUNT), bayplan.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(bayplan.Error, match="stopped"):
        session.run(None, ENDLESS, options)
    options.terminate = False
    assert session.run(None, SHORT, options) == [-SHORT["x"]]


def test_ctrl_c_stops_a_run_and_the_context_goes_on():
    context = bayplan.compile(COUNT, iteration_limit=2**62).context()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        context.run(ENDLESS | {"steps": np.array(2**61)})
    signal.signal(signal.SIGINT, previous)
    assert context.run(SHORT)["y"] == -SHORT["x"]


def test_a_profile_has_each_run(tmp_path):
    options = bayplan.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = bayplan.InferenceSession(SQUARE, options)
    for _ in range(3):
        session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert sum(it["cat"] == "Node" and "matmul" in json.dumps(it).lower() for it in events) == 3


def test_memory_is_given_back():
    model = parse("(float[n, n] x) => (float[n, n] y) { t = MatMul(x, x) y = MatMul(t, t) }")
    context = bayplan.compile(model).context()
    context(random(256, 256))
    assert context.memory_bytes >= 256 * 256 * 4
    context.release_memory()
    assert context.memory_bytes < 256 * 256
    assert_close(context(X)["y"], X @ X @ X @ X)


def with_the_wheel(code, **variables):
    wheel = Path(__file__).parents[1] / "onnxruntime-wheel"
    start = f"import site\nsite.addsitedir({str(wheel)!r})\n"
    command, env = [sys.executable, "-B", "-c", start + code], os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_the_wheel_gives_way_to_a_real_onnx_runtime():
    assert with_the_wheel("import onnxruntime as it; print(it.__name__)").stdout == "onnxruntime\n"


def test_the_wheel_provides_the_module_and_says_what_is_lacking():
    code = """
import importlib.metadata, bayplan, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert onnxruntime.InferenceSession is bayplan.InferenceSession
assert InvalidArgument is bayplan.ArgumentError
print(onnxruntime.__version__, importlib.metadata.version("onnxruntime"))
quantize_dynamic("a.onnx", "b.onnx")"""
    run = with_the_wheel(code, BAYPLAN_ONNXRUNTIME="1")
    assert run.stdout == "1.32.0 1.32.0\n", run.stderr
    assert "quantize_dynamic" in run.stderr.splitlines()[-1]

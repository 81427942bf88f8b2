"""Calling a function from Python, with arrays as users have them."""

import copy
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import bayplan
from text_models import DIGITS, assert_close, digit_images, parse, product, random

SUM = "(float[n, m] a, float[n, m] b) => (float[n, m] y, float[n, m] z) {y = Sub(a, b) z = Neg(a)}"


def test_a_model_is_a_path_bytes_or_a_proto():
    path, expected = DIGITS / "digits.onnx", np.load(DIGITS / "expected.npy")
    for model in [path, str(path), path.read_bytes(), memoryview(path.read_bytes())]:
        function = bayplan.compile(model)
        assert_close(function(digit_images())["probabilities"], expected)
    assert function.inputs == [
        bayplan.TensorInfo(name="image", dtype=np.dtype("f4"), shape=("batch", 1, 8, 8))
    ]


def test_inputs_go_by_position_or_by_name():
    function, a, b = bayplan.compile(parse(SUM)), random(2, 3), random(2, 3, seed=1)
    for outputs in [
        function(a, b),
        function(a, b=b),
        function(b=b, a=a),
        function.run({"b": b, "a": a}),
        function.context()(a.tolist(), b),
    ]:
        assert list(outputs) == ["y", "z"]
        np.testing.assert_array_equal(outputs["y"], a - b)


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same(layout):
    (model, weights), x = product(), layout(random(5, 64))
    assert_close(bayplan.compile(model)(x)["y"], x @ weights)


@pytest.mark.parametrize("dtype", [*"efdbhilBHIL?", ml_dtypes.bfloat16])
def test_each_type_passes_through(dtype):
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    graph = (
        f"({name}[n] x, {name} s) => ({name}[n] y, {name} t) {{y = Identity(x) t = Identity(s)}}"
    )
    x = np.array([0, 1, 100, 7]).astype(dtype)[::-1]
    y, t = bayplan.compile(parse(graph))(x, x[1]).values()
    assert (y.dtype, t.dtype, t.shape) == (x.dtype, x.dtype, ())
    assert (y.tolist(), t.item()) == (x.tolist(), x[1])


def test_any_byte_but_zero_is_true():
    model = parse("(bool[n] x, bool[n] y) => (bool[n] z) { z = Xor(x, y) }")
    x, y = (np.array(it, np.uint8).view(bool) for it in [[0, 2, 255], [0, 1, 0]])
    assert bayplan.compile(model)(x, y)["z"].tolist() == [False, False, True]


def test_a_contiguous_array_is_not_copied():
    function = bayplan.compile(parse("(float[n, m] x) => (float[1, 1] y) { y = ReduceMax(x) }"))
    x = np.ones((1000, 1000), np.float32)

    def peak(array):
        tracemalloc.start()
        function(array)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(x) < x.nbytes // 100 and peak(x.T) >= x.nbytes


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"ids": np.zeros((1, 2))}, "input `ids` has the type float64: expected int32"),
        ({"ids": np.zeros((1, 2), np.int64)}, "input `ids` has the type int64"),
        ({"ids": [[0.5, 1]]}, "input `ids` has the type float64"),
        ({"ids": [[2**40, 1]]}, "input `ids` is not an array of int32"),
        ({"ids": [[1, 2], [3]]}, "input `ids` is not an array of int32"),
        ({"ids": None}, "input `ids` has the type NoneType"),
        ({"ids": "text"}, "input `ids` has the type"),
        ({"ids": np.zeros((1, 3), np.int32)}, r"input `ids` has shape \[1, 3\]"),
        ({"ids": np.zeros([1] * 20, np.int32)}, "input `ids`"),
        ({}, "missing input: expected `ids`"),
        ({"idz": [[1, 2]]}, "no input `idz`: expected `ids`"),
        ({0: [[1, 2]]}, "0 is not a name"),
    ],
)
def test_a_bad_input_is_named(inputs, cause):
    function = bayplan.compile(parse("(int32[n, 2] ids) => (int32[n, 2] y) { y = Neg(ids) }"))
    with pytest.raises(bayplan.ArgumentError, match=cause):
        function.run(inputs)
    assert function([[1, 2]])["y"].tolist() == [[-1, -2]]


def test_too_many_inputs_are_refused():
    function, a = bayplan.compile(parse(SUM)), random(1, 1)
    with pytest.raises(TypeError, match="3 inputs are given, and the model has `a`, `b`"):
        function(a, a, a)
    with pytest.raises(TypeError, match="`a` is given twice"):
        function(a, a=a)


def test_outputs_are_the_callers_own():
    function, a = bayplan.compile(parse(SUM)), random(2, 3)
    first = function(a, a)["z"]
    function(a + 1, a)
    del function
    first += a
    assert not first.any()


def test_outputs_can_be_written_into_the_callers_arrays():
    function, a, b = bayplan.compile(parse(SUM)), random(2, 3), random(2, 3, seed=1)
    y = np.empty_like(a)
    outputs = function.run({"a": a, "b": b}, out={"y": y})
    assert outputs["y"] is y and (y == a - b).all() and (outputs["z"] == -a).all()

    both = np.empty(9, np.float32)
    for out, cause in [
        ({"y": b}, "output `y` shares memory with `b`"),
        ({"y": both[:6].reshape(2, 3), "z": both[3:].reshape(2, 3)}, "`z` shares memory with `y`"),
        ({"y": LAYOUTS["read-only"](y)}, "output `y` must be a writable"),
        ({"y": np.asfortranarray(y)}, "output `y` must be a writable"),
        ({"y": y.astype(np.float64)}, "array of float32"),
        ({"y": y[:1]}, r"output `y` has shape \[1, 3\]"),
        ({"w": y}, "no output `w`"),
    ]:
        with pytest.raises(bayplan.ArgumentError, match=cause):
            function.run({"a": a, "b": b}, out=out)


def test_threads_share_a_function():
    model, weights = product()
    function, inputs = bayplan.compile(model), [random(n, 64, seed=n) for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(function, inputs), strict=True):
            assert_close(outputs["y"], x @ weights)


def test_a_run_lets_go_of_the_gil_and_keeps_its_context():
    context, x = bayplan.compile(product(256)[0]).context(), random(256, 256)
    refusals, interval = [], sys.getswitchinterval()

    def call_until_refused():
        for _ in range(10_000):
            if not refusals:
                try:
                    context(x)
                except bayplan.ArgumentError as error:
                    refusals.append(str(error))

    # Only a call that lets go of the GIL can then be met by another.
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=call_until_refused)
        thread.start()
        call_until_refused()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert refusals == ["the context is in use: each thread needs its own"]


def test_each_kind_of_error_has_its_type(tmp_path):
    model = product()[0]
    for kind, cause, source, options in [
        (bayplan.FileError, "absent.onnx", tmp_path / "absent.onnx", {}),
        (bayplan.FormatError, "PNG", DIGITS / "7.png", {}),
        (bayplan.CompileError, "Odd", parse("(float[1] x) => (float[1] y) { y = Odd(x) }"), {}),
        (bayplan.ResourceError, "memory limit is 1.0 KiB", model, {"memory_limit": "1KiB"}),
        (bayplan.DeviceError, "GPU adapter", model, {"target": "gpu:no such card"}),
        (bayplan.FileError, "absent.tarch", model, {"target": "absent.tarch"}),
        (bayplan.ArgumentError, "has the type dict", {}, {}),
        (bayplan.ArgumentError, "`target` cannot be 'tpu'", model, {"target": "tpu"}),
        (bayplan.ArgumentError, "`threads` cannot be -1", model, {"threads": -1}),
        (bayplan.ArgumentError, "`outputs` must be a list", model, {"outputs": "y"}),
        (bayplan.ArgumentError, "`memory_limit` cannot be", model, {"memory_limit": "much"}),
        (bayplan.ArgumentError, "no strategy `fast`", model, {"strategy": "fast"}),
    ]:
        with pytest.raises(kind, match=cause):
            bayplan.compile(source, **options)


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (lambda f, x: f.run(x), "the inputs must be a dict by name, and has the type ndarray"),
        (lambda f, x: f.run({"x": x}, out=x), "`out` must be a dict"),
        (lambda f, x: f.plan(x), "the inputs must be a dict"),
        (lambda f, x: f.output_shape("y", {"x": 3}), "the shape of input `x` must be a list"),
        (lambda f, x: f.tile(3, "y.npy"), "the data for `x` must be a path or an array"),
        (lambda f, x: f.tile("x.npy", {}), "no output is given a file"),
        (lambda f, x: f.context().seed(-1), "the seed must be a whole number"),
        (lambda f, x: copy.copy(f.context()), "a context cannot be copied"),
        (lambda f, x: bayplan.compile(product()[0], input_shapes=[1]), "must be a dict"),
        (lambda f, x: bayplan.InferenceSession(product()[0], ["CPU"]), "`sess_options` must be"),
        (lambda f, x: bayplan.InferenceSession(product()[0]).run("y", {"x": x}), "must be a list"),
        (lambda f, x: bayplan.InferenceSession(product()[0]).run(None, [x]), "must be a dict"),
    ],
)
def test_a_slip_is_named(slip, cause):
    with pytest.raises(bayplan.ArgumentError, match=cause):
        slip(bayplan.compile(product()[0]), random(2, 64))

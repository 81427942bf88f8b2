"""Numbers beyond the range of Tensil's fixed point, which here is from -128 to 128."""

import pickle
import subprocess

import numpy as np
import onnx
import pytest

import bayplan
from cases import PROGRAM
from nets import peer_session
from text_models import DIGITS, parse

ARCHITECTURE = DIGITS / "small.tarch"
STEP = 1 / 256


def model_of(nodes, shape=(1, 2), **constants):
    weights = {name: np.array(it, np.float32) for name, it in constants.items()}
    return parse(f"(float{list(shape)} x) => (float[] y) {{ {nodes} }}", **weights)


def on_tcu(model, **options):
    return bayplan.compile(model, target=ARCHITECTURE, **options)


@pytest.mark.parametrize(
    ("nodes", "x", "constants"),
    [
        ("y = MatMul(x, a)", [[0.25, 0.25]], {"a": [[300, 0], [0, 1]]}),
        ("y = MatMul(x, a)", [[1 / 16, 0.5]], {"a": [[-1999.5, 128], [0.5, -129]]}),
        ("y = Conv<pads = [1, 1]>(x, a)", [[[0.25, -0.125, 0]]], {"a": [[[300, 200.5, -1]]]}),
        ("y = Mul(x, a)", [[1 / 64, 100]], {"a": [-5000, 0.5]}),
        ("y = Mul(x, a)", [[1 / 4, 1], [1, 1 / 8]], {"a": [[300, 1], [1, -999]]}),
        ("y = Div(x, a)", [[100, -50]], {"a": 1000}),
        ("y = Add(x, a)", [[-100, 90.5]], {"a": [200, -210]}),
        ("y = Max(x, a)", [[-128, 3]], {"a": [-np.inf, -1e9]}),
        ("y = Min(x, a)", [[127, 3]], {"a": [np.inf, 2]}),
        ("y = Clip(x, a, b)", [[-100, 100]], {"a": -1e9, "b": 300}),
        # Folding the norm into the product would take its bias out of range.
        (
            "m = Mul(x, a) s = Add(m, b) r = Relu(s) y = MatMul(r, c)",
            [[1, 1]],
            {"a": [0.125, 1], "b": [-30, 0], "c": [[8, 16], [1, 1]]},
        ),
    ],
)
def test_a_constant_is_applied_in_parts_where_that_is_exact(nodes, x, constants):
    model, x = model_of(nodes, np.shape(x), **constants), np.array(x, np.float32)
    [expected] = peer_session(model).run(None, {"x": x})
    np.testing.assert_allclose(on_tcu(model)(x)["y"], expected, atol=STEP, rtol=0)


@pytest.mark.parametrize("shape", [(112, 112), (400, 3), (3, 400)])
def test_the_mean_of_a_large_window_is_not_off_by_its_factors_rounding(shape):
    x = np.full((1, 1, *shape), 0.25, np.float32)
    found = on_tcu(model_of("y = GlobalAveragePool(x)", x.shape))(x)["y"]
    np.testing.assert_allclose(found, x.mean(), rtol=0.02)


@pytest.mark.parametrize(
    ("nodes", "constants", "layer"),
    [
        ("y = MatMul(x, a)", {"a": [[1e5, 0], [0, 1]]}, "MatMul"),
        ("y = MatMul(x, a)", {"a": [[np.inf, 0], [0, 1]]}, "MatMul"),
        ("y = Gemm(x, a, b)", {"a": [[1, 2], [3, 4]], "b": [0, -200]}, "Gemm"),
        ("y = Mul(x, a)", {"a": 1e5}, "Mul"),
        ("y = Add(x, a)", {"a": [0, -1e4]}, "Add"),
        ("y = Max(x, a)", {"a": 200}, "Max"),
        ("y = LeakyRelu<alpha = 200.0>(x)", {}, "LeakyRelu"),
    ],
)
def test_any_other_is_refused_by_name_unless_clipping_is_allowed(nodes, constants, layer):
    model = model_of(nodes, **constants)
    with pytest.raises(bayplan.CompileError, match=f"{layer}.*beyond the range of FP16BP8"):
        on_tcu(model)
    function = pickle.loads(pickle.dumps(on_tcu(model, allow_clipping=True)))
    assert np.abs(function([[1, -1]])["y"]).max() >= 127


@pytest.mark.parametrize("nodes", ["y = MatMul(x, a)", "y = Add(x, a)", "y = Max(x, a)"])
def test_a_nan_cannot_even_be_clipped(nodes):
    with pytest.raises(bayplan.CompileError, match="NaN"):
        on_tcu(model_of(nodes, a=[[np.nan, 0], [0, 1]]), allow_clipping=True)


def test_a_run_fails_if_an_input_or_a_result_is_out_of_range():
    model = model_of("r = Relu(x) y = MatMul(r, a)", a=[[100, 0], [0, 0.5]])
    function = on_tcu(model)
    for x, cause in [
        ([0, 200], "input `x` has 200.0 at index 1"),
        ([np.nan, 0], "input `x` has NaN at index 0"),
        ([2, 0], "in MatMul.*beyond the range"),
    ]:
        with pytest.raises(bayplan.ArgumentError, match=cause):
            function([x])
    assert function([[1, 2]])["y"].tolist() == [[100, 1]]
    assert on_tcu(model, allow_clipping=True)([[2, 200]])["y"].tolist() == [[128 - STEP, 64]]


def test_the_program_has_a_flag_for_it(tmp_path):
    onnx.save(model_of("y = Max(x, a)", a=200), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.ones((1, 2), np.float32))
    (tmp_path / "x.csv").write_text("0,255,0,0,0,0,0,0\n")
    for command in [
        ["run", "m.onnx", "-i", "x.npy", "--target", ARCHITECTURE],
        ["tcu", "compile", "-m", "m.onnx", "-a", ARCHITECTURE],
        ["tcu", "emulate", "-m", "m_onnx_small.tmodel", "-i", "x.csv"],
    ]:
        refused = subprocess.run([PROGRAM, *command], cwd=tmp_path, capture_output=True, text=True)
        assert refused.returncode == 1 and "--allow-clipping" in refused.stderr
        subprocess.run([PROGRAM, *command, "--allow-clipping"], cwd=tmp_path, check=True)


def test_a_long_dense_layer_fails_only_if_its_own_sums_saturate():
    # Only the even inputs have weights, so the odd ones may be as large as they like.
    weights = np.random.default_rng(0).integers(1, 3, (512, 2)) * (np.arange(512)[:, None] % 2 == 0)
    function = on_tcu(model_of("y = MatMul(x, a)", (1, 512), a=weights))
    x = np.tile(np.float32([1 / 8, 100]), (1, 256))
    np.testing.assert_array_equal(function(x)["y"], x @ weights)
    with pytest.raises(bayplan.ArgumentError, match=r"MatMul.* is beyond"):
        function(x[:, ::-1].copy())


def test_an_overflow_that_is_taken_back_is_no_relu():
    shape = (1, 8, 4, 4)
    text = "{ t = Add(x, a) y = Add(t, b) }"
    inputs = ", ".join(f"float{list(shape)} {name}" for name in "xab")
    function = on_tcu(parse(f"({inputs}) => (float[] y) {text}"))
    x, a, b = (np.full(shape, it, np.float32) for it in (100, 100, -100))
    with pytest.raises(bayplan.ArgumentError, match=r"Add.* is beyond"):
        function(x=x, a=a, b=b)

"""Strings, sequences, maps and optionals at a session's boundary, and variants of a model."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import bayplan

ONE, WORDS = np.ones((2, 3), np.float32), np.array([["naïve", ""], ["a\0b", "猫"]], object)


def parse(graph):
    header = '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]> model '
    return onnx.parser.parse_model(header + graph).SerializeToString()


CASES = {
    "strings": (
        "(string[n, 2] x) => (string[n, 2] y) { y = StringConcat(x, x) }",
        [{"x": WORDS}, {"x": WORDS[:0]}, {"x": [["a", "b"]]}],
    ),
    "sequences": (
        "(seq(float) x, float[2, 3] last) => (seq(float) y) { y = SequenceInsert(x, last) }",
        [{"x": x, "last": ONE} for x in ([ONE], [ONE[0], ONE.T.copy()], [ONE[:1]] * 300)],
    ),
    "optionals": (
        "(optional(float[2, 3]) x) => (bool y) { y = OptionalHasElement(x) }",
        [{"x": ONE}, {"x": None}, {}],
    ),
    "maps out": (
        """(float[n, 3] x) => (seq(map(string, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_strings = ["c", "a", "b"]>(x) }""",
        [{"x": ONE.cumsum(1)}],
    ),
    "maps in": (
        """(map(string, float) x) => (float[1, 2] y) {
            y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) }""",
        [{"x": {"b": 2.0, "other": 1.0}}],
    ),
    "no shape": (
        "(float[] x) => (float[] y) { y = Neg(x) }",
        [{"x": np.ones((2,) * rank, np.float32)} for rank in (2, 0, 5, 2)],
    ),
    "initializer": (
        "(float[2, 3] x, float[3] w) => (float[2, 3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }",
        [{"x": ONE}, {"x": ONE, "w": -ONE[0]}, {"x": ONE}],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_agree_with_onnx_runtime(name):
    graph, feeds = CASES[name]
    own, peer = (it.InferenceSession(parse(graph)) for it in (bayplan, onnxruntime))
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = ([(it.name, it.type) for it in getattr(s, ports)()] for s in (own, peer))
        assert found == expected
    for session in (own, pickle.loads(pickle.dumps(own))):
        for feed in feeds:
            np.testing.assert_equal(session.run(None, feed), peer.run(None, feed))
            assert repr(session.run(None, feed)) == repr(peer.run(None, feed))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("strings", np.ones((1, 2)), "expected strings"),
        ("strings", [["\ud800", "a"]], "not an array of strings"),
        ("maps in", [1, 2], "a dict"),
    ],
)
def test_a_wrong_kind_of_value_is_named(name, value, cause):
    with pytest.raises(bayplan.ArgumentError, match=cause):
        bayplan.InferenceSession(parse(CASES[name][0])).run(None, {"x": value})


def test_threads_meet_more_ranks_than_there_are_variants():
    graph = "(float[] a, float[] b) => (float[] y) { y = Sub(a, b) }"
    session = bayplan.InferenceSession(parse(graph))

    def check(ranks):
        a, b = (np.arange(2.0**it, dtype=np.float32).reshape((2,) * it) for it in ranks)
        np.testing.assert_equal(session.run(None, {"a": a, "b": b}), [a - b])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [*np.ndindex(7, 7)] * 2))


def test_only_the_outputs_asked_for_are_computed():
    graph = """(float[2, 3] x, int64 at) => (float[2, 3] y, float[3] row) {
        y = Neg(x) row = Gather(x, at) }"""
    session, feed = bayplan.InferenceSession(parse(graph)), {"x": ONE, "at": np.array([9])}
    np.testing.assert_equal(session.run(["y"], feed), [-ONE])
    with pytest.raises(bayplan.ArgumentError, match="9"):
        session.run(None, feed)


def test_the_ort_format_is_refused_by_name(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(parse(CASES["no shape"][0]), options)
    with pytest.raises(bayplan.FormatError, match=r"`\.ort` format"):
        bayplan.InferenceSession((tmp_path / "model.ort").read_bytes())

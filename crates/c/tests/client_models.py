"""The small models that the clients load."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

TEXTS = {
    "affine": """
        affine (float[batch, 3] x, float[2] bias) => (float[batch, 2] y, int64[batch] best)
        <float[3, 2] weights = {1, -2, 0.5, 3, -1, 0.25}, float[2] bias = {0.5, -0.5}> {
            product = MatMul(x, weights)
            y = Add(product, bias)
            best = ArgMax<axis = 1, keepdims = 0>(y)
        }""",
    "reverse": """
        reverse (float[n] x) => (float[n] y)
        <int64[1] last = {-1}, int64[1] end = {-1000000}, int64[1] axis = {0}> {
            y = Slice(x, last, end, axis, last)
        }""",
    "nonzero": "nonzero (bool[n] x) => (int64[1, found] y) { y = NonZero(x) }",
    "any_rank": "any_rank (float[] x) => (float[] y) { y = Neg(x) }",
    "words": """
        words (string[n] x, string[] suffix) => (string[n] y) { y = StringConcat(x, suffix) }""",
    "sequence": """
        sequence (seq(float[]) items, float[] item) => (seq(float[]) longer, seq(int64[]) empty) {
            longer = SequenceInsert(items, item)
            empty = SequenceEmpty<dtype = 7>()
        }""",
    "optional": """
        optional_input (optional(float[2]) x) => (bool has) { has = OptionalHasElement(x) }""",
    "maps": """
        maps (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [30, 10, 20]>(row)
        }""",
    "nibbles": """
        nibbles (int4[5] x) => (float[5] y, uint4[5] z)
        <float one = {1}, float half = {0.5}> {
            y = DequantizeLinear(x, one)
            z = QuantizeLinear<output_dtype = 21>(y, half)
        }""",
    "endless": """
        endless (float[n] x) => (float[n] y) <int64 count = {90000000}, bool yes = {1}> {
            y = Loop(count, yes, x) <
                body = step (int64 i, bool go, float[n] a) => (bool more, float[n] b) {
                    more = Identity(go)
                    b = Sin(a)
                }>
        }""",
    "branch": """
        branch (bool[] is_scaled, float[n] x) => (float[n] y) {
            y = If(is_scaled) <
                then_branch = scaled () => (float[n] a) { a = LeakyRelu<alpha = 0.25>(x) },
                else_branch = filled () => (float[n] b) {
                    shape = Shape(x)
                    b = ConstantOfShape<value = float[1] {7}>(shape)
                }>
        }""",
    "unknown_operator": "unknown (float[1] x) => (float[1] y) { y = NoSuchOperator(x) }",
}
IN_ORT_FORMAT = ["described", "maps", "branch"]
ELEMENTS = [*range(1, 8), *range(9, 14), *range(16, 21)]


def parse(text: str) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(header + text)


def write_all(folder: Path) -> None:
    for name, text in TEXTS.items():
        onnx.save(parse(text), folder / f"{name}.onnx")

    described = parse(TEXTS["affine"])
    described.producer_name, described.domain, described.model_version = "maker", "org.example", 7
    described.doc_string, described.graph.doc_string = "A model.", "A graph."
    helper.set_model_props(described, {"labels": "ünï,côde", "empty": ""})
    onnx.save(described, folder / "described.onnx")

    external = parse("external (float[1, 300] x) => (float[1, 2] y) { y = MatMul(x, weights) }")
    weights = np.arange(600, dtype=np.float32).reshape(300, 2) % 7
    external.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    (folder / "apart").mkdir()
    onnx.save(external, folder / "apart/model.onnx", save_as_external_data=True, location="weights")

    for element in ELEMENTS:
        name = TensorProto.DataType.Name(element).lower()
        text = f"identity ({name}[2, 2] x) => ({name}[2, 2] y) {{ y = Identity(x) }}"
        onnx.save(parse(text), folder / f"identity_{element}.onnx")

    digits = Path(__file__).parents[3] / "examples/digits/digits.onnx"
    for source in [digits, *(folder / f"{name}.onnx" for name in IN_ORT_FORMAT)]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folder / f"{source.stem}.ort")
        onnxruntime.InferenceSession(source, options)

    (folder / "damaged.onnx").write_bytes(b"\xff" * 40)

"""Strings and the operators on text, against ONNX Runtime."""

import numpy as np
from onnx import TensorProto

from nets import recipe

WORDS = ["the", "The", "cat", "naïve", "sat,", "a", "猫", "on-top", "42"]


def sentences(net, *shape, lengths=(0, 1, 3, 8)):
    def make(shape, _):
        count = int(np.prod(shape))
        texts = [" ".join(net.picks(net.pick(*lengths), *WORDS)) for _ in range(count)]
        return np.array(texts, object).reshape(shape)

    return net.input(*shape, dtype=object, make=make)


@recipe(6)
def test_moving_strings(net):
    net.opset = 20
    x, y = sentences(net, "n", 3), sentences(net, "n", 1)
    joined = net.Concat(x, y, axis=1)
    return [
        net.Transpose(joined),
        net.Gather(joined, net.given([3, 0], [1, 1]), axis=1),
        net.Where(net.Equal(x, y), net.StringConcat(x, y), y),
        net.Tile(net.Slice(joined, [1], [4], [1], [2]), [2, 1]),
        net.RegexFullMatch(joined, pattern=net.pick(r".*cat.*", r"\w+", r"([Tt]he ?)*")),
    ]


@recipe(8)
def test_scanning_strings(net):
    net.opset = 20
    types = [(TensorProto.FLOAT, [1]), (TensorProto.STRING, None)]
    body = net.body(types, lambda total, row: [net.Neg(total), row, net.StringConcat(row, row)])
    how = {"scan_input_axes": [net.pick(0, 1)], "scan_output_directions": net.picks(2, 0, 1)}
    return net.Scan(
        net.input(1), sentences(net, "n", 2), body=body, num_scan_inputs=1, **how, outputs=3
    )


@recipe(12)
def test_splitting(net):
    net.opset = 20
    how = {"delimiter": net.pick(None, " ", "at"), "maxsplit": net.pick(None, 1, 3)}
    return net.StringSplit(sentences(net, "n", 2), **how, outputs=2)


@recipe(4)
def test_numbers_as_text(net):
    whole = net.input("n", dtype=np.int64, make=lambda shape, _: net.rng.integers(-99, 99, shape))
    texts = [net.Cast(it, to=8) for it in (whole, net.input("n"))]
    return [*texts, net.Cast(texts[0], to=6), net.Cast(texts[1], to=1)]


@recipe(24)
def test_text_as_scikit_learn_counts_it(net):
    pattern = net.pick({"tokenexp": "[a-zA-Z0-9_]+"}, {"separators": [" ", ",", "-"]})
    tokens = net.Tokenizer(
        sentences(net, "n", lengths=(3, 8)),
        mark=net.pick(0, 1),
        mincharnum=net.pick(1, 2),
        pad_value="#",
        domain="com.microsoft",
        **pattern,
    )
    counts = net.TfIdfVectorizer(
        tokens,
        mode=net.pick("TF", "IDF", "TFIDF"),
        min_gram_length=net.pick(1, 2),
        max_gram_length=2,
        max_skip_count=net.pick(0, 2),
        ngram_counts=[0, 3],
        ngram_indexes=[0, 1, 2, 3, 4],
        pool_strings=["the", "cat", "42", "the", "cat", "cat", "sat"],
        weights=[0.5, 1.0, 2.0, 3.0, 4.0],
    )
    return [tokens, counts]

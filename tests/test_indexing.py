"""Gathers, scatters, sorts and filters on seeded models, compared with ONNX Runtime."""

import numpy as np
import pytest

from cases import TARGETS, run_cases, write_case
from nets import Net, recipe


def indices(net, *shape, along):
    """An input of indices, of either sign, into the free axis `along`."""

    def make(shape, lengths):
        return net.rng.integers(-lengths[along], lengths[along], shape)

    return net.input(*shape, dtype=np.int64, make=make)


def few_values(net, *shape, dtype=np.float32):
    """An input with many ties and zeros."""
    return net.input(*shape, dtype=dtype, make=lambda shape, _: net.rng.integers(-1, 3, shape))


@recipe(30)
def test_elements(net):
    x = net.input("n", "h", 5)
    picks = indices(net, "n", "k", net.pick(2, 5), along="h")
    picked = net.GatherElements(x, picks, axis=net.pick(1, -2))
    reduction = net.pick("none", "add", "mul", "max", "min")
    return [picked, net.ScatterElements(x, picks, net.Cos(picked), axis=1, reduction=reduction)]


@recipe(30)
def test_tuples(net):
    x = net.input("h", "h", "h", 3)
    batch_axes = net.pick(0, 1)
    tuples = indices(net, "h", "k", net.pick(1, 2), along="h")
    updates = net.Cos(net.GatherND(x, tuples))
    reduction = net.pick("none", "add", "mul", "max", "min")
    return [
        net.GatherND(x, tuples, batch_dims=batch_axes),
        net.ScatterND(x, tuples, updates, reduction=reduction),
    ]


@recipe(20)
def test_marks_and_rearrangements(net):
    net.opset = net.pick(11, 13, 18)
    x, time_axis = net.input("n", "h", "w"), net.pick(0, 1)
    batch, time = ("h", "n") if time_axis == 0 else ("n", "h")
    lengths = net.input(
        batch, dtype=np.int64, make=lambda shape, free: net.rng.integers(1, free[time] + 1, shape)
    )
    wide = net.DepthToSpace(net.input("n", 8, "h", "w"), blocksize=2, mode=net.pick("DCR", "CRD"))
    labels = few_values(net, "n", "w", dtype=np.int64)
    return [
        net.Hardmax(x, axis=net.pick(0, 1, -1)),
        net.ReverseSequence(x, lengths, time_axis=time_axis, batch_axis=1 - time_axis),
        wide,
        net.SpaceToDepth(wide, blocksize=2),
        net.OneHot(labels, [net.pick(2, 4)], [0.5, 2.0], axis=net.pick(0, 1, -1)),
        net.EyeLike(labels, k=net.pick(-1, 0, 2)),
    ]


@recipe(30, (3, 4, 9, 40))
def test_top_k(net):
    net.opset = net.pick(9, 10, 11, 18)
    x, axis = few_values(net, "h", 3, "w"), net.pick(0, 1, -1)
    if net.opset < 10:
        return net.TopK(x, k=net.pick(1, 3), axis=axis, outputs=2)
    drawn = net.input(1, dtype=np.int64, make=lambda shape, _: net.rng.integers(1, 4, shape))
    k = net.pick([1], [3], net.length(x, axis % 3), drawn)
    order = {"largest": net.pick(0, 1)} if net.opset > 10 else {}
    return net.TopK(x, k, axis=axis, outputs=2, **order)


@recipe(24, (1, 2, 7))
def test_lengths_that_depend_on_data(net):
    x = few_values(net, "h", 2, "w", dtype=net.pick(np.float32, np.int64))
    axis = net.pick({}, {"axis": 0}, {"axis": -1})
    condition = net.Greater(net.input("w" if axis.get("axis") else "h"), 0.0)
    return [
        net.NonZero(x),
        net.Compress(x, condition, **axis),
        *net.Unique(x, sorted=net.pick(0, 1), outputs=4, **axis),
    ]


@recipe(30, (1, 6, 50))
def test_non_max_suppression(net):
    boxes = net.input("n", "boxes", 4, make=lambda shape, _: net.rng.random(shape))
    scores = net.Div(few_values(net, "n", 3, "boxes"), 3.0)
    limits = [[net.pick(1, 4, 2**62)], [net.pick(0.0, 0.2, 0.6)], [net.pick(0.0, 0.5, 9.0)]]
    limits = limits[: net.pick(1, 2, 3, 3)]
    return [net.NonMaxSuppression(boxes, scores, *limits, center_point_box=net.pick(0, 1))]


@recipe(12, (1, 3, 12))
def test_ngrams(net):
    counter = net.TfIdfVectorizer(
        few_values(net, *net.pick(["w"], ["n", "w"]), dtype=np.int64),
        mode=net.pick("TF", "IDF", "TFIDF"),
        min_gram_length=net.pick(1, 2),
        max_gram_length=net.pick(2, 3),
        max_skip_count=net.pick(0, 1, 5),
        pool_int64s=[2, 0, 1, 1, 0, 2, -1, 0, 2, 1, 0],
        ngram_counts=[0, 2, 8],
        ngram_indexes=net.rng.permutation(6).tolist(),
        weights=net.random(6).tolist(),
    )
    return [counter]


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
def test_an_index_out_of_range_fails_the_run(tmp_path, index):
    readers = {
        "gather_elements": lambda net, x, at: net.GatherElements(x, at),
        "gather_nd": lambda net, x, at: net.GatherND(x, at),
        "scatter_elements": lambda net, x, at: net.ScatterElements(x, at, [[1.0]]),
        "scatter_nd": lambda net, x, at: net.ScatterND(x, at, [[1.0]]),
    }
    x = np.zeros((3, 1), np.float32)
    for name, read in readers.items():
        net = Net(0)
        y = read(net, net.input("h", 1), net.input(1, 1, dtype=np.int64))
        write_case(tmp_path / name, net.model([y]), [([x, np.array([[index]])], [x])])
    for target in TARGETS:
        reports = run_cases(tmp_path, "--target", target)
        faults = reports["refused"] + reports["FAILED"]
        assert len(faults) == len(readers)
        assert all(f"index {index} is out of range" in fault for fault in faults)

"""Sequences inside a model, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from cases import run_cases, write_case
from nets import Net, recipe

COUNTER = [(TensorProto.INT64, []), (TensorProto.BOOL, [])]


def loop(net, count, sequence, step):
    """Carries `sequence` through `step(index, sequence)`."""
    body = net.body(
        [*COUNTER, (TensorProto.FLOAT, None)], lambda index, on, old: [on, step(index, old)]
    )
    tensors = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    body.input[2].type.CopyFrom(helper.make_sequence_type_proto(tensors))
    return net.Loop(count, np.array(True), sequence, body=body)


def position(net, *options):
    return net.pick(lambda: net.pick(*options), lambda: net.given(*options))()


def readings(net, sequence, axis, new_axis=0):
    """The outputs that show a sequence of at least one tensor."""
    return [
        net.SequenceLength(sequence),
        net.SequenceAt(sequence, position(net, 0, -1)),
        net.ConcatFromSequence(net.Identity(sequence), axis=axis, new_axis=new_axis),
    ]


@recipe(40, range(4))
def test_building_and_editing(net):
    axis = net.pick(0, 1)
    x, y, z = (net.input(*(["n", own] if axis else [own, "n"])) for own in ("h", "w", 2))
    sequence = net.SequenceConstruct(x, y)
    sequence = net.SequenceInsert(sequence, z, net.pick("", position(net, -2, -1, 0, 1, 2)))
    if net.pick(False, True):
        sequence = net.SequenceErase(sequence, net.pick("", position(net, -3, -1, 0, 1, 2)))
    return readings(net, sequence, axis)


@recipe(2)
def test_a_list_may_mix_ranks(net):
    x = net.input("h", 3)
    sequence = net.SequenceInsert(net.SequenceConstruct(x), net.ReduceSum(x, keepdims=0))
    return [net.SequenceAt(sequence, 0), net.SequenceAt(sequence, 1)]


@recipe(80, range(2, 7))
def test_splitting(net):
    axis = net.pick(0, 1, -1)
    x = net.input(*net.pick(["h", "w", "n"], [4, 3, 5]))
    total = net.length(x, axis)
    one = helper.make_tensor("one", TensorProto.INT64, [1], [1])

    def ones(count):
        return net.ConstantOfShape(count, value=one)

    split, keepdims = net.pick(
        lambda: ("", net.pick(0, 1)),
        lambda: (1, net.pick(0, 1)),
        lambda: (position(net, 2, 3), 1),
        lambda: (ones(total), 1),
        lambda: (net.Concat([1], net.Sub(total, 1), axis=0), 1),
        lambda: (net.Concat(ones(net.Sub(total, 1)), [0, 1], axis=0), 1),
    )()
    sequence = net.SplitToSequence(x, split, axis=axis, keepdims=keepdims)
    if keepdims and net.pick(False, True):
        sequence = net.SequenceInsert(sequence, net.Neg(x), position(net, 0, 1))
    return readings(net, sequence, axis, 1 - keepdims)


@recipe(60, range(1, 4))
def test_appending_in_a_loop(net):
    x, axis = net.input("h", net.pick("w", 3)), net.pick(0, 1, -1)
    is_ragged, is_nested = net.picks(2, False, True)
    place = net.pick("", 0)

    def append(index, sequence):
        y = net.Add(x, net.Cast(index, to=TensorProto.FLOAT))
        if is_ragged:
            y = net.Slice(y, [0], net.Unsqueeze(index, [0]), [axis])
        return net.SequenceInsert(sequence, y, place)

    def step(index, sequence):
        return append(index, loop(net, index, sequence, append) if is_nested else sequence)

    first = net.pick(net.SequenceEmpty, lambda: net.SequenceConstruct(x))()
    sequence = loop(net, net.given(1, 2, 4), first, step)
    return readings(net, sequence, axis, 0 if is_ragged else net.pick(0, 1))


@recipe(12, range(1, 4))
def test_reading_in_a_loop(net):
    x = net.input(net.pick("h", 3), 2)
    rows = net.SplitToSequence(x, net.pick("", 2))

    def step(index, sums):
        total = net.ReduceSum(net.SequenceAt(rows, index), [0])
        return net.SequenceInsert(sums, net.Add(net.SequenceAt(sums, -1), total))

    first = net.SequenceConstruct(net.random(1, 2))
    return readings(net, loop(net, net.SequenceLength(rows), first, step), 0)


@recipe(30, range(1, 4))
def test_branches_that_give_sequences(net):
    x = net.input("h", 3)
    outer = net.SequenceConstruct(x, net.Neg(x))
    options = [
        net.SequenceEmpty,
        lambda: outer,
        lambda: net.SequenceErase(outer),
        lambda: net.SplitToSequence(x, 2),
        lambda: net.SequenceConstruct(net.random(2, 3)),
    ]
    yes, no = (net.body([], lambda make=make: [make(), x]) for make in net.picks(2, *options))
    condition = net.pick(np.array(False), net.given(False, True, dtype=bool))
    sequence, y = net.If(condition, then_branch=yes, else_branch=no, outputs=2)
    return readings(net, net.SequenceInsert(sequence, y), 0)


@recipe(2, range(3, 6))
def test_pytorchs_embedding_bag(net):
    x = net.input("h", 2)
    offsets = net.Concat(net.given([0, 1], [1, 3]), net.length(x, 0), axis=0)

    def step(index, bags):
        first = net.Unsqueeze(index, [0])
        start, end = (net.Slice(offsets, net.Add(first, n), net.Add(first, n + 1)) for n in (0, 1))
        return net.SequenceInsert(bags, net.ReduceSum(net.Slice(x, start, end), [0]))

    return readings(net, loop(net, 2, net.SequenceEmpty(), step), 0)


@recipe(1)
def test_a_long_list(net):
    x = net.input("h", 2)
    return readings(net, net.SequenceConstruct(*[x, net.Neg(x)] * 150), 1, 1)


def appended(net, x, tensor):
    return loop(net, 2, net.SequenceConstruct(x), lambda _, old: net.SequenceInsert(old, tensor))


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda net, x: net.Relu(net.SequenceConstruct(x)), "it is a sequence"),
        (lambda net, x: net.SequenceLength(x), "must be a sequence"),
        (lambda net, x: net.SequenceAt(net.SequenceConstruct(x), 1), "position"),
        (lambda net, x: net.SequenceAt(appended(net, x, x), -4), "position"),
        (lambda net, x: net.SequenceAt(net.SplitToSequence(x), 2), "out of range"),
        (lambda net, x: net.SequenceAt(net.SplitToSequence(x, 0), 0), "`split`"),
        (lambda net, x: net.SequenceAt(net.SplitToSequence(x, [1, 2]), 0), "do not fit"),
        (lambda net, x: net.SequenceAt(appended(net, x, [[1.0]]), 0), "one rank"),
        (lambda net, x: net.SequenceAt(appended(net, x, [1]), 0), "cannot hold"),
        (lambda net, x: net.ConcatFromSequence(net.SequenceEmpty(), axis=0), "at least 1"),
        (
            lambda net, x: net.ConcatFromSequence(
                appended(net, x, [1.0, 2.0, 3.0]), axis=0, new_axis=1
            ),
            "must be equal",
        ),
    ],
)
def test_misuse_is_explained(tmp_path, use, cause):
    net = Net(0)
    model = net.model([use(net, net.input("h"))])
    write_case(tmp_path / "case", model, [(net.feed([2]).values(), [np.zeros(1)])])
    reports = run_cases(tmp_path)
    [report] = reports["refused"] + reports["FAILED"]
    assert cause in report

"""What is known, and what is guessed, of the shapes that bodies give. Against ONNX Runtime."""

import numpy as np
from onnx import TensorProto

from cases import write_case
from nets import Net, assert_all_pass, recipe

FLOATS = (TensorProto.FLOAT, None)
COUNTER = [(TensorProto.INT64, []), (TensorProto.BOOL, [])]


def test_a_stack_of_no_rows_has_the_lengths_that_a_row_would(tmp_path):
    net = Net(0)
    count, x = net.input(dtype=np.int64), net.input("h", "w")
    body = net.body(COUNTER, lambda _, on: [on, net.Concat(x, x, axis=1)])
    model = net.model([net.Loop(count, np.array(True), body=body)])
    ones = np.ones((3, 4), np.float32)
    sets = [([np.array(rows), ones], [np.ones((rows, 3, 8), np.float32)]) for rows in (0, 2)]
    write_case(tmp_path / "case", model, sets)
    assert_all_pass(tmp_path, 0)


@recipe(2)
def test_an_accumulator_that_begins_empty_is_read_once_it_is_not(net):
    x = net.input(1, 4)

    def step(index, go_on, rows):
        last = net.body([], lambda: [net.Gather(rows, net.ArgMax(rows, axis=0, keepdims=0))])
        first = net.body([], lambda: [x])
        row = net.If(net.Greater(index, 0), then_branch=last, else_branch=first)
        return [go_on, net.Concat(rows, net.Sin(row), axis=0)]

    body = net.body([*COUNTER, FLOATS], step)
    return [net.Loop(net.given(1, 3), np.array(True), np.zeros((0, 4)), body=body)]


@recipe(1)
def test_growth_that_spreads_through_many_carried_values(net):
    x, count = net.input(1), 300
    body = net.body(
        [*COUNTER, *[FLOATS] * count],
        lambda _, on, first, *rest: [on, net.Concat(first, x, axis=0), first, *rest[:-1]],
    )
    return net.Loop(3, np.array(True), *[x] * count, body=body, outputs=count)[:4]


@recipe(6, [2, 5])
def test_a_branch_of_another_rank_for_a_special_length(net):
    x = net.input("h", 3)
    is_empty = net.Equal(net.length(x, 0), [0])
    special = net.body([], lambda: [net.constant(np.zeros(0))])
    usual = net.body([], lambda: [net.Exp(x)])
    if net.pick(False, True):
        return [net.If(is_empty, then_branch=special, else_branch=usual)]
    return [net.If(net.Not(is_empty), then_branch=usual, else_branch=special)]


@recipe(2, [0, 2, 3])
def test_a_squeeze_without_axes_keeps_an_empty_axis(net):
    return [net.Squeeze(net.input(1, "h", 2))]

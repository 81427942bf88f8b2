"""Branches, loops, functions and recurrent layers, against ONNX Runtime."""

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from cases import write_case
from nets import Net, assert_all_pass, peer_session, recipe

FLOATS = (TensorProto.FLOAT, None)
COUNTER = [(TensorProto.INT64, []), (TensorProto.BOOL, [])]


def is_positive(net, x):
    return net.Greater(net.ReduceSum(x, keepdims=0), 0.0)


def branch(net, condition, yes, no, outputs=1):
    then_branch, else_branch = net.body([], yes), net.body([], no)
    return net.If(condition, then_branch=then_branch, else_branch=else_branch, outputs=outputs)


@recipe(30, range(5))
def test_branches_that_give_other_shapes(net):
    x, weights = net.input("h", 4), net.constant(net.random(4, 4))
    rows = net.length(x, 0)
    options = [
        lambda: net.MatMul(x, weights),
        lambda: net.Concat(x, x, axis=0),
        lambda: net.Slice(x, [1], rows, [0]),
        lambda: x,
        lambda: weights,
        lambda: net.Compress(x, net.Greater(net.Gather(x, 0, axis=1), 0.0), axis=0),
        lambda: branch(net, net.Less(rows, [3]), lambda: [net.Neg(x)], lambda: [weights]),
    ]
    yes, no = net.picks(2, *options)
    y, z = branch(net, is_positive(net, x), lambda: [yes(), rows], lambda: [no(), rows], 2)
    return [net.MatMul(y, weights), y, z]


@recipe(4, [2, 3])
def test_a_branch_that_is_not_taken_demands_nothing(net):
    x = net.input("h", "w")
    is_square = net.Equal(net.length(x, 0), net.length(x, 1))
    return [branch(net, is_square, lambda: [net.MatMul(x, x)], lambda: [x])]


@recipe(2)
def test_pytorchs_squeeze_of_a_free_axis(net):
    x = net.ReduceMax(net.input("n", "w"), [1])
    x = net.Slice(net.Concat(x, net.input("n", "h"), axis=1), [0], [1], [1])
    is_one = net.Equal(net.length(x, 1), [1])
    return [branch(net, is_one, lambda: [net.Squeeze(x, [1])], lambda: [x])]


@recipe(40, range(1, 4))
def test_loops(net):
    x, weights = net.input("h", 3), net.constant(net.random(3, 3))
    count = net.pick(net.given(1, 2, 5), net.constant(3), net.length(x, 0))
    ends_early, grows, nests = net.picks(3, False, True)

    def step(index, go_on, state, other):
        mixed = net.Tanh(net.MatMul(state, weights))
        if nests:
            inner = net.body([*COUNTER, FLOATS], lambda _, on, y: [on, net.Add(y, mixed)])
            mixed = net.Loop(index, np.array(True), state, body=inner)
        following = net.Concat(mixed, x, axis=0) if grows else mixed
        row = net.Mul(net.ReduceSum(state, [0]), net.Cast(index, to=TensorProto.FLOAT))
        return [is_positive(net, other) if ends_early else go_on, following, state, row]

    body = net.body([*COUNTER, FLOATS, FLOATS], step)
    return net.Loop(count, np.array(True), x, net.Neg(x), body=body, outputs=3)


@recipe(16, range(1, 5))
def test_a_loop_that_repeats_work_and_takes_rows_in_turn(net):
    """As Keras exports a recurrent layer: the weights and the sequence are carried, unchanged."""
    x, weights = net.input("t", "n", 5), net.pick(net.input(5, 3), net.constant(net.random(5, 3)))
    count = net.pick(net.length(x, 0), net.given(0, 1))
    # A row that does not exist must only be asked for by a step that runs.
    shift = net.pick(0, 0, -1)

    def step(index, go_on, state, x, weights):
        row = net.MatMul(net.Gather(x, net.Add(index, shift)), net.Tanh(weights))
        return [go_on, net.Tanh(net.Add(net.Mul(state, 0.5), row)), x, weights]

    first = net.MatMul(net.ReduceMax(x, [0], keepdims=0), weights)
    body = net.body([*COUNTER, FLOATS, FLOATS, FLOATS], step)
    return net.Loop(count, np.array(True), first, x, weights, body=body, outputs=3)


@recipe(4)
def test_a_loop_that_may_never_begin(net):
    x = net.input("h", 3)
    body = net.body([*COUNTER, FLOATS], lambda _, on, y: [on, net.Concat(y, y, axis=0)])
    return [net.Loop(net.given(-1, 0, 2), net.given(False, True, dtype=bool), x, body=body)]


@recipe(30, range(1, 4))
def test_scans(net):
    axis = net.pick(0, 1, -1)
    x = net.input("h", "w", 2)
    state = net.ReduceMax(x, [axis], keepdims=0)
    body = net.body([FLOATS] * 3, lambda s, a, b: [net.Add(net.Tanh(s), a), net.Mul(s, b)])
    return net.Scan(
        *(state, x, x),
        body=body,
        num_scan_inputs=2,
        scan_input_axes=[axis, axis],
        scan_input_directions=net.picks(2, 0, 1),
        scan_output_axes=[net.pick(0, 1, -1)],
        scan_output_directions=[net.pick(0, 1)],
        outputs=2,
    )


@recipe(120, range(1, 5))
def test_recurrent_layers(net):
    kind, gates, functions = net.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, count = net.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    hidden, options = net.pick(1, 5), {"direction": direction}

    def maybe(make):
        return make() if net.pick(False, True) else ""

    def lengths(shape, free):
        return net.rng.integers(0, free["t"] + 1, shape)

    inputs = [
        net.input("t", "n", 3),
        net.random(count, gates * hidden, 3),
        net.random(count, gates * hidden, hidden),
        maybe(lambda: net.random(count, 2 * gates * hidden)),
        maybe(lambda: net.input("n", dtype=np.int32, make=lengths)),
        maybe(lambda: net.input(count, "n", hidden)),
    ]
    if kind == "LSTM":
        inputs += [maybe(lambda: net.input(count, "n", hidden))]
        inputs += [maybe(lambda: net.random(count, 3 * hidden))]
        options["input_forget"] = net.pick(0, 1)
    if kind == "GRU":
        options["linear_before_reset"] = net.pick(0, 1)
    if net.pick(False, True):
        options["clip"] = 0.3
    if net.pick(False, True):
        names = ["Relu", "Sigmoid", "Softsign", "HardSigmoid", "LeakyRelu", "ScaledTanh", "Affine"]
        options["activations"] = net.picks(count * functions, *names)
        options["activation_alpha"] = list(net.rng.uniform(0.2, 1, 6))
        options["activation_beta"] = list(net.rng.uniform(0.2, 1, 6))
    return getattr(net, kind)(*inputs, hidden_size=hidden, outputs=2 + (kind == "LSTM"), **options)


def test_functions_take_attributes_defaults_and_optional_inputs(tmp_path):
    def node(operator, inputs, output, domain="", **references):
        made = helper.make_node(operator, inputs, [output], domain=domain)
        for name, source in references.items():
            reference = AttributeProto(name=name, ref_attr_name=source, type=AttributeProto.FLOAT)
            made.attribute.append(reference)
        return made

    net = Net(0)
    x = net.input("n", 3)
    outputs = [
        net.Outer(x, domain="local"),
        net.Outer(x, domain="local", slope=0.5),
        net.Inner(x, -0.1, domain="local"),
    ]
    model = net.model(outputs)
    model.opset_import.append(helper.make_opsetid("local", 1))
    # The names inside clash with those outside on purpose.
    inner = [node("Clip", ["v1", "low"], "v0"), node("LeakyRelu", ["v0"], "y", alpha="leak")]
    outer = [node("Inner", ["x"], "v0", "local", leak="slope"), node("Exp", ["v0"], "y")]
    imports, default = model.opset_import, helper.make_attribute("slope", 0.25)
    model.functions.extend([
        helper.make_function("local", "Inner", ["v1", "low"], ["y"], inner, imports, ["leak"]),
        helper.make_function("local", "Outer", ["x"], ["y"], outer, imports, [], [default]),
    ])  # fmt: skip
    feed = net.feed([2])
    write_case(tmp_path / "case", model, [(feed.values(), peer_session(model).run(None, feed))])
    assert_all_pass(tmp_path, 1e-6)

"""Builds seeded models, and compares the program with ONNX Runtime on them."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from cases import TARGETS, run_cases, write_case

# Each function that `recipe` has seen, with its lengths.
RECIPES = []


class Net:
    """A graph under construction. `net.Add(a, b)` adds a node and returns its output's name."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = 18
        self.nodes, self.weights, self.inputs = [], [], []
        self.makers = {}
        self.names = (f"v{index}" for index in itertools.count())

    def __getattr__(self, operator):
        def add_node(*operands, outputs=1, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            names = [next(self.names) for _ in range(outputs)]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add_node

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, next(self.names)))
        return self.weights[-1].name

    def input(self, *shape, dtype=np.float32, make=None):
        """An input whose free axes are strings. `make(shape, lengths)` draws its values."""
        name = next(self.names)
        self.inputs.append((name, shape, np.dtype(dtype)))
        self.makers[name] = make or (lambda shape, _: self.random(*shape))
        return name

    def body(self, types, build):
        """A subgraph. `build` gets a name for each of `types`, and returns the outputs' names."""
        outer, self.nodes = self.nodes, []
        names = [next(self.names) for _ in types]
        inputs = [helper.make_tensor_value_info(n, *ty) for n, ty in zip(names, types, strict=True)]
        # ONNX Runtime wants each output to come from a node of the subgraph's own.
        outputs = [helper.make_empty_tensor_value_info(self.Identity(y)) for y in build(*names)]
        graph = helper.make_graph(self.nodes, "body", inputs, outputs)
        self.nodes = outer
        return graph

    def given(self, *options, dtype=np.int64):
        """An input that has one of these values, so that only a run can know which."""
        shape = np.shape(options[0])
        return self.input(*shape, dtype=dtype, make=lambda *_: self.pick(*options))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def picks(self, count, *options):
        return [self.pick(*options) for _ in range(count)]

    def random(self, *shape):
        return self.rng.uniform(-0.5, 0.5, shape)

    def length(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, shape, dtype in self.inputs
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.weights)
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 3}
        opsets = [helper.make_opsetid(*it) for it in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def feed(self, lengths):
        free = {axis for _, shape, _ in self.inputs for axis in shape if isinstance(axis, str)}
        chosen = {
            axis: self.pick(1, 2, 3) if axis == "n" else self.pick(*lengths)
            for axis in sorted(free)
        }
        return {
            name: np.asarray(self.makers[name]([chosen.get(a, a) for a in shape], chosen), dtype)
            for name, shape, dtype in self.inputs
        }


def recipe(count, lengths=(1, 2, 5), peak_tol=1e-4):
    """Makes a test of a function that builds a `Net` and returns its outputs.

    Each of `count` seeds gives a model, which runs with its free axes drawn from `lengths`.
    """

    def make_test(build):
        RECIPES.append((build, lengths))

        def test(tmp_path):
            for seed in range(count):
                net = Net(seed)
                model = net.model(build(net))
                session = peer_session(model)
                feeds = [net.feed(lengths) for _ in range(5)]
                data_sets = [(feed.values(), session.run(None, feed)) for feed in feeds]
                write_case(tmp_path / f"seed_{seed}", model, data_sets)
            assert_all_pass(tmp_path, peak_tol)

        return test

    return make_test


def peer_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_all_pass(root, peak_tol):
    for target in TARGETS:
        tolerance = ["--rtol", "0", "--atol", "0", "--peak-tol", str(peak_tol)]
        reports = run_cases(root, "--target", target, *tolerance)
        if faults := reports["refused"] + reports["FAILED"]:
            pytest.fail("\n".join([f"on {target}:", *faults]))

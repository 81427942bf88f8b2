"""Opsets 1 to 6, which ONNX Runtime mostly lacks, against NumPy."""

import numpy as np
import pytest

from cases import write_case
from nets import Net, assert_all_pass

X = np.random.default_rng(0).uniform(-2, 2, (2, 3, 4)).astype(np.float32)
ROW = np.array([1, -2, 4], np.float32)
WIDTHS = [(0, 0), (1, 0), (0, 2)]
BROADCAST = {"broadcast": 1, "axis": 1}

CASES = {
    "add": (6, lambda net, x: net.Add(x, ROW, **BROADCAST), X + ROW[:, None]),
    "greater": (1, lambda net, x: net.Greater(x, ROW, **BROADCAST), ROW[:, None] < X),
    "relu": (1, lambda net, x: net.Relu(x, consumed_inputs=[0]), X.clip(0)),
    "prelu": (6, lambda net, x: net.PRelu(x, ROW), np.where(X < 0, X * ROW[:, None], X)),
    "reshape": (4, lambda net, x: net.Reshape(x, shape=[0, -1]), X.reshape(2, 12)),
    "cast": (5, lambda net, x: net.Cast(x, to="INT32"), X.astype(np.int32)),
    "concat": (3, lambda net, x: net.Concat(x, x), np.concatenate([X, X], 1)),
    "pad": (1, lambda net, x: net.Pad(x, paddings=[0, 1, 0, 0, 0, 2]), np.pad(X, WIDTHS)),
    "dropout": (6, lambda net, x: net.Dropout(x, is_test=1), X),
}


@pytest.mark.parametrize("name", CASES)
def test_old_forms(name, tmp_path):
    net = Net(0)
    net.opset, build, expected = CASES[name]
    write_case(tmp_path / name, net.model([build(net, net.input(*X.shape))]), [([X], [expected])])
    assert_all_pass(tmp_path, 1e-6)

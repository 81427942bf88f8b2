"""Weights of 16 bits on the CPU, where they are asked for."""

import numpy as np
import pytest

import bayplan
from nets import Net, peer_session


def layers(rounded):
    net = Net(0)
    filters, weights = (rounded(net.random(*it)) for it in [(96, 192, 1, 1), (384, 64)])
    x = net.Flatten(net.Conv(net.input(3, 192, 2, 2), filters))
    return net.model([net.MatMul(x, weights)]), net.feed([1])


def run(**options):
    model, feed = layers(lambda weights: weights)
    (result,) = bayplan.compile(model.SerializeToString(), **options).run(feed).values()
    return result


def expected(rounded):
    model, feed = layers(rounded)
    return peer_session(model).run(None, feed)[0]


def test_half_weights_are_the_nearest_halves():
    exact = expected(lambda weights: weights)
    halves = expected(lambda weights: weights.astype(np.float32).astype(np.float16).astype(float))
    assert np.abs(halves - exact).max() > 1e-3
    np.testing.assert_allclose(run(half_weights=True), halves, atol=1e-4)
    np.testing.assert_allclose(run(precision="exact"), exact, atol=1e-4)


def test_half_precision_keeps_two_digits():
    exact = expected(lambda weights: weights)
    assert 1e-5 < np.abs(run(precision="half") - exact).max() / np.abs(exact).max() < 1e-2


def test_an_unknown_precision_is_named():
    with pytest.raises(Exception, match="`quarter` is no precision"):
        run(precision="quarter")

"""Einsum, transforms, statistics and activations on seeded models, compared with ONNX Runtime."""

import numpy as np

from nets import recipe


@recipe(120, (1, 2, 4))
def test_einsum(net):
    lengths = {"a": "h", "b": 3, "c": "w", "D": 2, "e": 1}
    ellipsis = net.pick("", "", "...")
    terms = ["".join(net.picks(net.pick(1, 2, 3), *lengths)) for _ in range(net.pick(1, 2, 2, 3))]
    operands = [
        net.input(*([net.pick("n", 1), 2] if ellipsis else []), *map(lengths.get, term))
        for term in terms
    ]
    kept = "".join(net.rng.permutation(sorted(set("".join(terms))))[: net.pick(0, 1, 2, 3)])
    result = net.pick("", f"->{ellipsis}{kept}", f" -> {kept}{ellipsis}")
    # The offset keeps a sum from cancelling to nearly nothing.
    operands = [net.Add(operand, 0.6) for operand in operands]
    return [net.Einsum(*operands, equation=",".join(ellipsis + term for term in terms) + result)]


@recipe(4, (1, 2, 3, 6))
def test_determinants(net):
    return [net.Det(net.input(*net.pick([], ["n"], ["n", 2]), "h", "h"))]


@recipe(60, (2, 5, 8, 37))
def test_dft(net):
    net.opset = net.pick(17, 20)
    inverse, onesided = net.picks(2, 0, 1)
    parts = 1 + inverse if onesided else net.pick(1, 2)
    x = net.input("n", net.pick("h", 20, 74, 400), "w", parts)
    axis, length = net.pick(1, 2, -2), net.pick("", "", 6, 41, 64)
    options = {"inverse": inverse, "onesided": onesided}
    if net.opset < 20:
        return [net.DFT(x, length, axis=axis, **options)]
    drawn = net.input(dtype=np.int64, make=lambda *_: net.pick(1, 2))
    return [net.DFT(x, length, net.pick(axis, drawn), **options)]


@recipe(16, (400, 401, 731))
def test_stft(net):
    length = net.pick(16, 20, 37, 400)
    taper = net.pick(net.HannWindow, net.HammingWindow, net.BlackmanWindow)
    frame = net.pick([taper(length, periodic=net.pick(0, 1))], ["", length])
    x = net.input("n", "samples", 1)
    return [
        net.STFT(x, net.pick(5, 160), *frame, onesided=net.pick(0, 1)),
        net.MelWeightMatrix(net.pick(8, 40), length, 16000, net.pick(0.0, 90.0), 7600.0),
    ]


@recipe(20, (2, 3, 6))
def test_statistics(net):
    x = net.input("n", 5, "h", "w")
    gain, bias, mean, variance = (net.random(5) + 1 for _ in range(4))
    spread = {"alpha": 2.0, "beta": net.pick(0.5, 0.75, 1.3), "size": net.pick(1, 3, 7)}
    return [
        net.LRN(x, **spread),
        net.LpNormalization(x, p=net.pick(1, 2), axis=net.pick(0, 1, -1)),
        net.MeanVarianceNormalization(x, axes=net.pick([0, 2, 3], [1, 2])),
        *net.LayerNormalization(net.input("n", "h", 5), gain, bias, outputs=3),
        *net.BatchNormalization(x, gain, bias, mean, variance, training_mode=1, outputs=3),
        net.BatchNormalization(net.input("w"), [2.0], [0.5], [0.1], [3.0]),
    ]


@recipe(16, (2, 3, 6))
def test_losses(net):
    spatial = net.pick([], ["h"], ["h", "w"])
    scores = net.input("k", 4, *spatial)

    def make_labels(shape, _):
        labels = net.rng.integers(4, size=shape)
        labels.flat[0] = 0
        return labels

    labels = net.input("k", *spatial, dtype=np.int64, make=make_labels)
    operands = [scores, labels, *net.pick([], [net.random(4) + 1])]
    options = {"reduction": net.pick("none", "sum", "mean"), **net.pick({}, {"ignore_index": 2})}
    return net.SoftmaxCrossEntropyLoss(*operands, outputs=2, **options)


@recipe(6)
def test_activations(net):
    x = net.Mul(net.input("n", "w", 9), net.pick(4.0, 200.0))
    alpha = net.pick(0.5, 2.0)
    return [
        net.Celu(x, alpha=alpha),
        net.Selu(x, alpha=alpha),
        net.Mish(x),
        net.Softsign(x),
        net.Shrink(x, bias=0.3, lambd=alpha),
        net.ThresholdedRelu(x, alpha=alpha),
    ]

"""Seeded convolutional networks, and the program's `tile` on them."""

import re
import subprocess

import numpy as np

from cases import PROGRAM
from nets import peer_session

LAST = np.iinfo(np.int64).max


class Images:
    """Adds layers with `axes` spatial axes. Every value has `CHANNELS` channels."""

    CHANNELS = 4

    def __init__(self, net, axes=2):
        self.net, self.axes = net, axes
        self.spatial = list(range(2, 2 + axes))

    def input(self):
        return self.net.input("n", self.CHANNELS, *"dhw"[-self.axes :])

    def each(self, *options):
        return [int(it) for it in self.net.picks(self.axes, *options)]

    def weights(self, inputs, kernel):
        return (
            self.net.random(self.CHANNELS, inputs, *kernel) * 3 / np.sqrt(inputs * np.prod(kernel))
        )

    def plain(self, x, inputs=CHANNELS):
        net, kernel = self.net, [3] * self.axes
        bias, pads = net.random(self.CHANNELS), [1] * 2 * self.axes
        return net.Relu(net.Conv(x, self.weights(inputs, kernel), bias, pads=pads))

    def conv(self, x):
        net, groups = self.net, self.net.pick(1, 1, self.CHANNELS)
        settings = {"strides": self.each(1, 1, 2, 3), "group": groups}
        if net.pick(True, False, False):
            settings["auto_pad"] = net.pick("SAME_UPPER", "SAME_LOWER")
        else:
            settings |= {
                "dilations": self.each(1, 1, 2),
                "pads": self.each(0, 1, 3) + self.each(0, 2),
            }
        weights = self.weights(self.CHANNELS // groups, self.each(1, 2, 3, 5))
        return net.LeakyRelu(net.Conv(x, weights, net.random(self.CHANNELS), **settings))

    def pool(self, x):
        settings = {"kernel_shape": self.each(2, 3), "strides": self.each(1, 2)}
        settings["pads"] = self.each(0, 1) + self.each(0, 1)
        if self.net.pick(True, False):
            return self.net.MaxPool(x, ceil_mode=self.net.pick(0, 1), **settings)
        return self.net.AveragePool(x, count_include_pad=self.net.pick(0, 1), **settings)

    def pad(self, x):
        pads = [0, 0, *self.each(0, 1, 4), 0, 0, *self.each(0, 2, 3)]
        return self.net.Pad(x, pads, mode=self.net.pick("constant", "edge", "reflect"))

    def crop(self, x):
        return self.net.Slice(
            x, self.each(0, 1, 3), self.each(-2, LAST), self.spatial, self.each(1, 1, 2)
        )

    def resize(self, x, scales=None):
        net = self.net
        modes = ["nearest", "linear", "cubic"] if self.axes == 2 else ["nearest", "linear"]
        settings = {"mode": net.pick(*modes)}
        mappings = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
        settings["coordinate_transformation_mode"] = net.pick(*mappings)
        if settings["mode"] == "nearest":
            settings["nearest_mode"] = net.pick("floor", "ceil", "round_prefer_floor")
        scales = scales or net.picks(self.axes, 0.5, 1.5, 2.0, 3.0)
        return net.Resize(x, "", [1.0, 1.0, *scales], **settings)

    def transposed(self, x):
        strides, kernel = self.each(1, 2, 3), self.each(2, 3, 4)
        extra = [int(self.net.rng.integers(stride)) for stride in strides]
        settings = {"strides": strides, "pads": self.each(0, 1) + self.each(0, 1)}
        weights = self.weights(self.CHANNELS, kernel)
        return self.net.ConvTranspose(x, weights, output_padding=extra, **settings)

    def residual(self, x):
        return self.net.Add(x, self.plain(self.plain(x)))

    def per_pixel(self, x):
        """A linear layer and a softmax, on pixels that are merged into one axis."""
        net, order = self.net, [0, *self.spatial, 1]
        pixels = net.Transpose(x, perm=order)
        rows = net.Gemm(
            net.Reshape(pixels, [-1, self.CHANNELS]), net.random(self.CHANNELS, self.CHANNELS)
        )
        back = net.Reshape(net.Softmax(rows), net.Shape(pixels))
        return net.Add(x, net.Transpose(back, perm=np.argsort(order).tolist()))

    def shuffle(self, x):
        if self.axes != 2:
            return x
        wide = self.net.Conv(x, self.net.random(4 * self.CHANNELS, self.CHANNELS, 1, 1))
        return self.net.DepthToSpace(wide, blocksize=2, mode=self.net.pick("DCR", "CRD"))

    def chain(self, x, count):
        layers = [self.conv, self.conv, self.pool, self.pad, self.crop, self.resize]
        layers += [self.transposed, self.residual, self.per_pixel, self.shuffle]
        for layer in self.net.picks(count, *layers):
            x = layer(x)
        return x

    def u_net(self, x, levels, rounds_up=None):
        """Takes any size, by one of the ways in which such networks make their two paths fit."""
        net, two, skipped = self.net, [2] * self.axes, self.plain(x)
        if levels == 0:
            return skipped
        rounds_up = net.pick(0, 1) if rounds_up is None else rounds_up
        coarse = net.MaxPool(skipped, kernel_shape=two, strides=two, ceil_mode=rounds_up)
        coarse = self.u_net(coarse, levels - 1, rounds_up)
        if net.pick(True, False):
            up = net.ConvTranspose(coarse, self.weights(self.CHANNELS, two), strides=two)
        else:
            up = self.resize(coarse, [2.0] * self.axes)
        wanted, own = net.Shape(skipped), net.Shape(up)
        if rounds_up:
            up = net.Slice(up, [0] * (2 + self.axes), wanted)
        elif net.pick(True, False):
            missing = net.Sub(wanted, own)
            before = net.Div(missing, 2)
            up = net.Pad(up, net.Concat(before, net.Sub(missing, before), axis=0))
        else:
            skipped = net.Slice(skipped, [0] * (2 + self.axes), own)
        return self.plain(net.Concat(skipped, up, axis=1), 2 * self.CHANNELS)


def save(folder, net, outputs, *arrays):
    """Writes the model and its inputs. Returns the command's start, and ONNX Runtime's outputs."""
    model, command = net.model(outputs), [PROGRAM, "tile", folder / "model.onnx"]
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    feed = {
        name: np.asarray(it, dtype) for (name, _, dtype), it in zip(net.inputs, arrays, strict=True)
    }
    for name, array in feed.items():
        np.save(folder / f"{name}.npy", array)
        command += ["-i", folder / f"{name}.npy"]
    return command, peer_session(model).run(None, feed)


def call(command, *flags):
    return subprocess.run(
        [*map(str, [*command, *flags])], capture_output=True, text=True, check=False
    )


def least_limit(command):
    """What the program says that its smallest tile needs."""
    limit = 1
    while "for one tile" not in (refusal := call(command, "--memory-limit", limit).stderr):
        assert "for its weights" in refusal, refusal
        limit = int(re.search(r"\((\d+) bytes", refusal)[1])
    return int(re.search(r"\((\d+) bytes", refusal)[1])


def tile_count(ran):
    assert ran.returncode == 0, ran.stderr
    return int(re.search(r"ran (\d+) tile", ran.stderr)[1])


def assert_close(path, expected):
    tolerance = 1e-4 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(np.load(path), expected, rtol=0, atol=tolerance, strict=True)

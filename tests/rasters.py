"""A U-Net that takes only multiples of 8, and what ONNX Runtime gives on a padded image."""

import numpy as np

from cases import PROGRAM
from image_nets import call
from nets import Net, peer_session

MULTIPLE = 8


def conv(net, x, inputs, outputs, axes=2):
    weights = net.random(outputs, inputs, *[3] * axes) * 3 / np.sqrt(inputs * 3**axes)
    return net.Conv(x, weights, net.random(outputs), pads=[1] * 2 * axes)


def u_net(channels=3, classes=2, channels_last=False):
    net, width, two = Net(0), 4, [2, 2]

    def level(x, inputs, below):
        skipped = net.Relu(conv(net, x, inputs, width))
        if below == 0:
            return skipped
        coarse = level(net.MaxPool(skipped, kernel_shape=two, strides=two), width, below - 1)
        up = net.ConvTranspose(coarse, net.random(width, width, *two), strides=two)
        return net.Relu(conv(net, net.Concat(skipped, up, axis=1), 2 * width, width))

    if channels_last:
        x = net.Transpose(net.input("n", "h", "w", channels), perm=[0, 3, 1, 2])
    else:
        x = net.input("n", channels, "h", "w")
    y = conv(net, level(x, channels, 3), width, classes)
    return net.model([net.Transpose(y, perm=[0, 2, 3, 1]) if channels_last else y])


def one_layer(build, *shape):
    net = Net(0)
    return net.model([build(net, net.input(*shape))])


def identity(channels, axes=2):
    """Its output has the same bits as its input."""
    return one_layer(lambda net, x: net.Identity(x), "n", channels, *"dhw"[-axes:])


def run_peer(model, batch):
    session = peer_session(model)
    return session.run(None, {session.get_inputs()[0].name: batch.astype(np.float32)})[0]


def run_padded(model, image, mode="constant", multiple=MULTIPLE):
    """`image` has its channels first, as the result has."""
    _, height, width = image.shape
    padded = np.pad(image, [(0, 0), (0, -height % multiple), (0, -width % multiple)], mode)
    return run_peer(model, padded[None])[0, :, :height, :width]


def levels(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(np.iinfo(dtype).max + 1, size=shape, dtype=dtype)


def tile_command(model, source, target):
    path = target.parent / "model.onnx"
    if not path.exists() or path.read_bytes() != model.SerializeToString():
        path.write_bytes(model.SerializeToString())
    return [PROGRAM, "tile", path, "-i", source, "-o", target, "--threads", 1]


def tile(model, source, target, *flags):
    """Returns what the program says."""
    ran = call(tile_command(model, source, target), *flags)
    assert ran.returncode == 0, ran.stderr
    return ran.stderr


def refusal(model, source, target, *flags):
    """Checks that the folder stays as it was, and returns the error."""
    command = tile_command(model, source, target)
    before = sorted(target.parent.rglob("*"))
    ran = call(command, *flags)
    assert ran.returncode == 1 and "panicked" not in ran.stderr, ran.stderr
    assert sorted(target.parent.rglob("*")) == before
    return ran.stderr


def assert_near(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)

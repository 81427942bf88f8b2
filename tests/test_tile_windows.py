"""Blended windows, against a plain loop over ONNX Runtime. `bench/windows.py` has MONAI."""

import functools
import itertools

import numpy as np
import pytest
import tifffile
import zarr

from image_nets import least_limit
from nets import peer_session
from rasters import assert_near, conv, levels, one_layer, refusal, tile, tile_command


def normed(axes, scale=1, sides=None):
    def build(net, x):
        y = net.InstanceNormalization(conv(net, x, 2, 4, axes), np.ones(4), np.zeros(4))
        y = conv(net, net.LeakyRelu(y), 4, 3, axes)
        return y if scale == 1 else net.Resize(y, "", [1.0, 1.0, *[scale] * axes])

    return one_layer(build, "n", 2, *(sides or "dhw"[-axes:]))


def blend(model, batch, window, overlap=0.25, mode="gaussian", scale=1):
    """What MONAI's `sliding_window_inference` is documented to do."""
    session, sides = peer_session(model), batch.shape[2:]
    lacks = [max(side - own, 0) for side, own in zip(window, sides, strict=True)]
    padded = np.pad(batch, [(0, 0), (0, 0), *[(it // 2, it - it // 2) for it in lacks]])
    starts, weights = [], []
    for side, length in zip(window, padded.shape[2:], strict=True):
        starts.append([*range(0, length - side, max(int(side * (1 - overlap)), 1)), length - side])
        nearest = np.floor((np.arange(int(side * scale)) + 0.5) / scale)
        weights.append(np.exp(-(((nearest - (side - 1) / 2) / (side / 8)) ** 2) / 2))
    weight = functools.reduce(np.multiply.outer, weights).clip(1e-3) ** (mode == "gaussian")
    totals = np.zeros([int(length * scale) for length in padded.shape[2:]])
    sums = np.zeros((len(batch), 3, *totals.shape))
    for corner in itertools.product(*starts):
        read = [slice(at, at + side) for at, side in zip(corner, window, strict=True)]
        written = [slice(int(it.start * scale), int(it.stop * scale)) for it in read]
        feed = {session.get_inputs()[0].name: padded[:, :, *read].astype(np.float32)}
        sums[:, :, *written] += session.run(None, feed)[0] * weight
        totals[*written] += weight
    ends = [(lack // 2, lack // 2 + side) for lack, side in zip(lacks, sides, strict=True)]
    crop = [
        slice(round(a * scale), round(b * scale) if lack else None)
        for (a, b), lack in zip(ends, lacks, strict=True)
    ]
    return (sums / totals)[:, :, *crop]


@pytest.mark.parametrize("seed", range(24))
def test_windows_are_blended_with_the_same_bits_under_any_limit(tmp_path, seed):
    rng, axes = np.random.default_rng(seed), [1, 2, 2, 3][seed % 4]
    scale, overlap = rng.choice([1, 1, 2, 0.5]), rng.choice([0, 0.25, 0.5])
    window, mode = 2 * rng.integers(4, 9, axes), rng.choice(["gaussian", "constant"])
    batch = rng.normal(size=(rng.integers(1, 3), 2, *rng.integers(5, [0, 200, 70, 30][axes], axes)))
    np.save(tmp_path / "in.npy", batch)
    flags = ["--window", ",".join(map(str, window)), "--overlap", overlap, "--blend", mode]
    model, source = normed(axes, scale), tmp_path / "in.npy"
    tile(model, source, tmp_path / "out.npy", *flags)
    found = np.load(tmp_path / "out.npy")
    assert_near(found, blend(model, batch, window, overlap, mode, scale))

    least = least_limit([*tile_command(model, source, tmp_path / "out.zarr"), *flags])
    tile(model, source, tmp_path / "out.zarr", *flags, "--memory-limit", int(least * 1.6))
    np.testing.assert_array_equal(zarr.open(tmp_path / "out.zarr")[:], found)


def test_a_fixed_size_is_refused_with_the_help_that_makes_it_run(tmp_path):
    image, model = levels(2, 150, 211), normed(2, sides=[32, 48])
    tifffile.imwrite(tmp_path / "in.tif", image, planarconfig="separate")
    arguments = model, tmp_path / "in.tif", tmp_path / "out.tif"
    assert "`--window`" in refusal(*arguments)
    assert "does not take a window" in refusal(*arguments, "--window", 32)
    assert "overlap is 1" in refusal(*arguments, "--window", "auto", "--overlap", 1)
    tile(*arguments, "--window", "auto", "--memory-limit", "600KB")
    found = np.moveaxis(tifffile.imread(tmp_path / "out.tif"), -1, 0)
    assert_near(found, blend(model, image[None] / 255, [32, 48])[0])


def test_a_result_for_a_whole_window_cannot_be_blended(tmp_path):
    np.save(tmp_path / "in.npy", levels(40, 40))
    model = one_layer(lambda net, x: net.GlobalAveragePool(x), "n", 1, "h", "w")
    assert "cannot be blended" in refusal(
        model, tmp_path / "in.npy", tmp_path / "out.npy", "--window", 8
    )

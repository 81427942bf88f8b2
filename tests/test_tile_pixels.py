"""How `bayplan tile` treats pixels, pads them and stores results."""

import re

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from cases import PROGRAM
from image_nets import call, least_limit, tile_count
from rasters import (
    assert_near,
    conv,
    identity,
    levels,
    one_layer,
    refusal,
    run_padded,
    run_peer,
    tile,
    tile_command,
    u_net,
)

LIMIT = ["--memory-limit", "2MiB"]


def save(folder, array):
    np.save(folder / "in.npy", array)
    return folder / "in.npy"


@pytest.mark.parametrize("model_last", [False, True])
@pytest.mark.parametrize("file_last", [False, True])
def test_bands_are_chosen_normalised_and_moved(tmp_path, model_last, file_last):
    image, mean, deviation = levels(5, 203, 177, dtype=np.uint16), [0.1, 0.2, 0.3], 2
    source = save(tmp_path, np.moveaxis(image, 0, -1) if file_last else image)
    flags = ["--bands", "4,1,2", "--mean", "0.1,0.2,0.3", "--std", deviation, "--max-level", 40_000]
    tile(u_net(channels_last=model_last), source, tmp_path / "out.npy", *flags, *LIMIT)
    seen = (image[[4, 1, 2]] / 40_000 - np.reshape(mean, (3, 1, 1))) / deviation
    found = np.load(tmp_path / "out.npy")[0]
    assert_near(np.moveaxis(found, -1, 0) if model_last else found, run_padded(u_net(), seen))


@pytest.mark.parametrize("mode", ["zeros", "edge", "reflect"])
@pytest.mark.parametrize("size", [(1, 3), (257, 249)])
def test_any_size_is_padded_and_cropped_back(tmp_path, mode, size):
    image, model = levels(3, *size), u_net()
    tile(model, save(tmp_path, image), tmp_path / "out.npy", "--pad", mode, *LIMIT)
    expected = run_padded(model, image / 255, mode.replace("zeros", "constant"))
    assert_near(np.load(tmp_path / "out.npy")[0], expected)


def test_padding_to_a_multiple_lets_a_resize_to_a_size_be_cut(tmp_path):
    def build(net, x):
        small = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
        return net.Resize(small, "", "", net.Shape(x), mode="linear")

    image, model = levels(1, 301, 203), one_layer(build, "n", 1, "h", "w")
    arguments = model, save(tmp_path, image), tmp_path / "out.npy", "--memory-limit", "200KB"
    assert "--window" in refusal(*arguments)
    tile(*arguments, "--pad-to", 2)
    assert_near(np.load(tmp_path / "out.npy")[0], run_padded(model, image / 255, multiple=2))


def test_padding_does_not_hide_an_input_of_the_wrong_size(tmp_path):
    model = one_layer(
        lambda net, x: net.MatMul(net.Flatten(x), net.random(64, 2)), "n", 1, "h", "w"
    )
    assert "64" in refusal(model, save(tmp_path, levels(7, 8)), tmp_path / "out.npy")


@pytest.mark.parametrize("kind", ["u8", "u16", "class"])
def test_results_are_stored_as_levels_or_classes(tmp_path, kind):
    image = np.random.default_rng(0).uniform(-0.2, 1.2, (4, 90, 130)).astype(np.float32)
    tile(
        identity(4),
        save(tmp_path, image),
        tmp_path / "out.tif",
        "--type",
        kind,
        "--memory-limit",
        "200KB",
    )
    dtype = np.uint16 if kind == "u16" else np.uint8
    rounded = np.floor(image.astype(float).clip(0, 1) * np.iinfo(dtype).max + 0.5)
    expected = image.argmax(0) if kind == "class" else np.moveaxis(rounded, 0, -1)
    found = tifffile.imread(tmp_path / "out.tif")
    np.testing.assert_array_equal(found, expected.astype(dtype), strict=True)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "I;16"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_png_is_treated_as_run_treats_it(tmp_path, mode, channels):
    picture = Image.fromarray(
        levels(70, 90, dtype=np.uint16) if mode == "I;16" else levels(70, 90, 4)
    )
    picture.convert(mode).save(tmp_path / "in.png")
    flags = ["--mean", 0.4, "--std", 0.3]
    tile(
        identity(channels),
        tmp_path / "in.png",
        tmp_path / "out.npy",
        *flags,
        "--memory-limit",
        "120KB",
    )
    whole = [PROGRAM, "run", tmp_path / "model.onnx", "-i", tmp_path / "in.png", *flags]
    assert call(whole, "-o", tmp_path / "whole.npy").returncode == 0
    assert_near(np.load(tmp_path / "out.npy"), np.load(tmp_path / "whole.npy"))


@pytest.mark.parametrize(("name", "tolerance"), [("out.png", 0), ("OUT.JPG", 4)])
def test_pictures_are_turned_upright_and_written(tmp_path, name, tolerance):
    y, x = np.mgrid[:150, :210]
    image, exif = np.stack([y, x, 255 - y], -1).astype(np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(image).save(tmp_path / "in.png", exif=exif)
    tile(identity(3), tmp_path / "in.png", tmp_path / name, "--memory-limit", "500KB")
    found = np.asarray(Image.open(tmp_path / name)).astype(int)
    np.testing.assert_allclose(found, np.rot90(image, -1), atol=tolerance)


@pytest.mark.parametrize(
    ("flags", "target", "cause"),
    [
        ([], "out.npy", "--bands"),
        (["--bands", "0,4"], "out.npy", "not among its 4"),
        (["--bands", "0,1", "--mean", "1,2,3"], "out.npy", "3 means or deviations"),
        (["--bands", "0,1", "--std", "0"], "out.npy", "no deviation can be 0"),
        (["--bands", "0,1"], "out.png", "1, 3 or 4 channels"),
        (["--bands", "0,1", "--compression", "lzw"], "out.zarr", "no LZW"),
        (["--bands", "0,1"], "out.bmp", "ends in .npy, .tif"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, flags, target, cause):
    tifffile.imwrite(tmp_path / "in.tif", levels(20, 30, 4))
    assert cause in refusal(identity(2), tmp_path / "in.tif", tmp_path / target, *flags)


def test_repeated_work_is_reported_with_a_limit_that_ends_it(tmp_path):
    def build(net, x):
        return conv(net, conv(net, conv(net, conv(net, x, 1, 4, 3), 4, 4, 3), 4, 4, 3), 4, 1, 3)

    volume, model = levels(48, 48, 48), one_layer(build, "n", 1, *"dhw")
    arguments = model, save(tmp_path, volume), tmp_path / "out.npy"
    said = tile(*arguments, "--memory-limit", "800KB")
    ratio, limit = re.search(r"take ([\d.]+)x the work: `--memory-limit (\w+)`", said).groups()
    assert float(ratio) > 1.5 and "the work" not in tile(*arguments, "--memory-limit", limit)
    assert_near(np.load(tmp_path / "out.npy"), run_peer(model, volume[None, None] / 255))


@pytest.mark.parametrize("flags", [[], ["--type", "class"]])
def test_free_channels_are_cut_unless_a_result_needs_them_all(tmp_path, flags):
    image, bands = levels(200, 3, 4), np.random.default_rng(0).permutation(200)
    flags = [*flags, "--bands", ",".join(map(str, bands))]
    model = one_layer(lambda net, x: net.Neg(x), "n", "c", "h", "w")
    zarr.create_array(tmp_path / "in.zarr", data=image, dimension_names=list("cyx"))
    command = tile_command(model, tmp_path / "in.zarr", tmp_path / "out.npy")
    assert tile_count(call(command, *flags, "--memory-limit", least_limit([*command, *flags]))) > 9
    expected = image[bands].argmin(0) if "class" in flags else image[bands] / -255
    assert_near(np.load(tmp_path / "out.npy")[0], expected)

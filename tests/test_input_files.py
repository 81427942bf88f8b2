"""Inputs as NumPy and Pillow save them."""

import io
import re
import subprocess

import numpy as np
import pytest
from PIL import Image

from cases import PROGRAM
from nets import Net


@pytest.fixture
def read(tmp_path):
    """Runs a model that returns its input. Gives that, or `None`, and standard error."""

    def run(shape, dtype, *flags):
        net = Net(0)
        model = net.model([net.Identity(net.input(*shape, dtype=dtype))])
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        command = [PROGRAM, "run", "model.onnx", "-o", "out.npy", *flags]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert ran.returncode in (0, 1), ran.stderr
        return (None if ran.returncode else np.load(tmp_path / "out.npy")), ran.stderr

    return run


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("stored", "wanted"), [(">f8", "f4"), (">i4", "i8"), ("<i8", "i4")])
def test_any_layout_and_width_gives_the_same_values(tmp_path, read, version, stored, wanted):
    array = np.asfortranarray(np.arange(-12, 12).reshape(2, 3, 4) * 1.1, dtype=stored)
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version=(version, 0))
    np.savez_compressed(tmp_path / "x.npz", v0=array)
    for flags in (["-i", "x.npy"], ["--inputs", "x.npz"]):
        found, notes = read([2, 3, 4], wanted, *flags)
        np.testing.assert_array_equal(found, array.astype(wanted), strict=True)
        assert "note: converted input `v0`" in notes


@pytest.mark.parametrize(
    ("values", "wanted", "cause"),
    [
        ([np.inf, 1e39], "f4", "the value 1e39 at index 1 does not fit f32"),
        ([0, 2**31], "i4", "the value 2147483648 at index 1 does not fit i32"),
        ([-1, 0], "u8", "the value -1 at index 0 does not fit u64"),
        ([1.0, 2.0], "i8", "has element type f64"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(tmp_path, read, values, wanted, cause):
    np.save(tmp_path / "x.npy", values)
    found, error = read([2], wanted, "-i", "x.npy")
    assert found is None
    assert cause in error


def picture(height, width):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_an_image_of_any_mode_is_what_pillow_shows_over_white(tmp_path, read, mode):
    picture(5, 7).convert(mode).save(tmp_path / "x.PNG")
    stored = Image.open(tmp_path / "x.PNG").convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", stored.size, "white"), stored)
    found, _ = read(["h", "w", 3], "u1", "-i", "x.PNG")
    np.testing.assert_allclose(found.astype(int), shown.convert("RGB"), atol=1)


@pytest.mark.parametrize(
    ("shape", "flags", "box"),
    [
        ([1, 3, 6, 8], "--resize auto", None),
        ([1, "num_channels", "h", "w"], "--resize 8X6", None),
        ([1, 3, 6, 8], "--resize auto --crop", (8, 0, 32, 18)),
    ],
)
def test_resizing_and_normalising_agree_with_pillow(tmp_path, read, shape, flags, box):
    image = picture(18, 40).convert("RGB")
    image.save(tmp_path / "x.png")
    levels = np.asarray(image.crop(box).resize((8, 6), Image.Resampling.BILINEAR)) / 255
    expected = ((levels - [0.1, 0.2, 0.3]) / 0.5).transpose(2, 0, 1)[None]
    statistics = ["--mean", "0.1, 0.2, 0.3", "--std", "0.5"]
    found, _ = read(shape, "f4", "-i", "x.png", *flags.split(), *statistics)
    # Pillow rounds to 8 bits after each axis.
    np.testing.assert_allclose(found, expected, atol=1 / 255 / 0.5)


def encoded(**options):
    file = io.BytesIO()
    picture(48, 64).convert("RGB").save(file, **options)
    return file.getvalue()


def with_stray_bytes(jpeg):
    """Before the first table, as some cameras write them."""
    return jpeg.replace(b"\xff\xdb", b"\0\0\0\0\0\0\xff\xdb", 1)


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("x.png", encoded(format="PNG")),
        ("x.jpg", encoded(format="JPEG")),
        ("x.jpg", encoded(format="JPEG", progressive=True)),
        ("x.jpg", encoded(format="JPEG", restart_marker_rows=1)),
        ("x.jpg", with_stray_bytes(encoded(format="JPEG"))),
        ("x.jpg", with_stray_bytes(encoded(format="JPEG", progressive=True))),
    ],
    ids=["png", "baseline", "progressive", "restarts", "quirk", "progressive quirk"],
)
def test_an_image_that_is_cut_short_is_refused_as_by_pillow(tmp_path, read, name, whole):
    def is_accepted(data):
        (tmp_path / name).write_bytes(data)
        return read(["h", "w", 3], "u1", "-i", name)[0] is not None

    assert is_accepted(whole) and is_accepted(whole + b"what a phone appends")
    scans = [it.start() for it in re.finditer(b"\xff[\xc4\xda\xd0]", whole)]
    for cut in [*range(100, len(whole) - 30, len(whole) // 12), len(whole) - 30, *scans]:
        with pytest.raises(OSError):
            Image.open(io.BytesIO(whole[:cut])).load()
        assert not is_accepted(whole[:cut]), cut


def test_an_end_marker_does_not_hide_missing_rows(tmp_path, read):
    whole = encoded(format="JPEG")
    (tmp_path / "x.jpg").write_bytes(whole[: len(whole) // 2] + b"\xff\xd9")
    assert "cut short" in read(["h", "w", 3], "u1", "-i", "x.jpg")[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", 'a,"b,c"\né,d\n'),
        ("x.CSV", "\ufeffa;b,c\r\n\r\né;d"),
        ("x.csv", "a\tb,c\né\td\n\n"),
        ("x.txt", "\ufeffa\r\nb,c\r\n\r\né\r\nd"),
    ],
)
def test_strings_as_programs_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    net = Net(0)
    net.opset = 19
    x = net.input("n", *[2] * (name != "x.txt"), dtype=object)
    is_same = net.Equal(net.Reshape(x, [-1]), np.array(["a", "b,c", "é", "d"], object))
    (tmp_path / "model.onnx").write_bytes(net.model([is_same]).SerializeToString())
    command = [PROGRAM, "run", "model.onnx", "-i", name, "-o", "out.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.load(tmp_path / "out.npy").tolist() == [True] * 4

"""`bayplan tile` on TIFF files that rasterio and tifffile write and read."""

import struct

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint

from image_nets import call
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

PLACE = rasterio.Affine(10, 0, 500_000, 0, -20, 4_600_000)
LIMIT = ["--memory-limit", "12MiB"]

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def write_geotiff(path, image, tags=None, **settings):
    count, height, width = image.shape
    settings = {"crs": "EPSG:32633", "transform": PLACE} | settings
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=image.dtype, **settings
    ) as file:
        file.update_tags(**tags or {})
        file.write(image)
    return path


def test_a_geotiff_of_any_size_keeps_its_place(tmp_path):
    image, model = levels(3, 1001, 1333), u_net()
    source = write_geotiff(tmp_path / "in.tif", image, tiled=True, compress="deflate")
    said = tile(model, source, tmp_path / "out.tif", *LIMIT)
    assert "padded to [1, 3, 1008, 1336]" in said and " tiles of" in said
    with rasterio.open(tmp_path / "out.tif") as result:
        assert (result.crs, result.transform, result.dtypes[0]) == ("EPSG:32633", PLACE, "float32")
        assert_near(result.read(), run_padded(model, image / 255))


def test_an_ome_tiff_keeps_its_pixel_size(tmp_path):
    image, model = levels(3, 1001, 1333, dtype=np.uint16), u_net()
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 400, "PhysicalSizeYUnit": "nm"}
    settings = {"tile": (256, 256), "compression": "zlib", "photometric": "minisblack"}
    with tifffile.TiffWriter(tmp_path / "in.ome.tif") as file:
        file.write(image, subifds=1, metadata={"axes": "CYX"} | sizes, **settings)
        file.write(image[:, ::2, ::2], subfiletype=1, **settings)
    tile(model, tmp_path / "in.ome.tif", tmp_path / "out.tif", *LIMIT)
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        pixels = tifffile.xml2dict(result.ome_metadata)["OME"]["Image"]["Pixels"]
        assert sizes.items() <= pixels.items() and pixels["PhysicalSizeXUnit"] == "µm"
        assert result.series[0].axes == "CYX"
        assert_near(result.asarray(), run_padded(model, image / 65535))


@pytest.mark.parametrize("seed", range(48))
def test_every_way_to_store_samples_is_read(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["u1", "u2", "i1", "i2", "i4", "f2", "f4", "f8"]))
    compression = [None, "lzw", "zlib", "deflate", "zstd", "packbits"][seed % 6]
    count, planar = int(rng.choice([1, 2, 5])), rng.choice(["contig", "separate"])
    image = rng.uniform(-100 * (dtype.kind != "u"), 100, (count, *rng.integers(20, 300, 2)))
    image = image.astype(dtype)
    chunks = [{"tile": (32, 48)}, {"rowsperstrip": 7}, {"rowsperstrip": 299}][rng.integers(3)]
    tifffile.imwrite(
        tmp_path / "IN.TIFF",
        np.squeeze(np.moveaxis(image, 0, -1) if planar == "contig" else image),
        byteorder=str(rng.choice(["<", ">"])),
        bigtiff=rng.random() < 0.3,
        photometric="minisblack",
        planarconfig=str(planar) if count > 1 else None,
        compression=compression,
        predictor=compression not in (None, "packbits") and rng.random() < 0.6,
        **chunks,
    )
    written = ["none", "lzw", "deflate", "zstd"][rng.integers(4)]
    flags = ["--max-level", 1, "--compression", written, "--memory-limit", "16MiB"]
    tile(identity(count), tmp_path / "IN.TIFF", tmp_path / "out.tif", *flags)
    with rasterio.open(tmp_path / "out.tif") as result:
        np.testing.assert_array_equal(result.read(), image.astype(np.float32))


@pytest.mark.parametrize("photometric", ["ycbcr", "rgb"])
def test_jpeg_chunks_are_read(tmp_path, photometric):
    y, x = np.mgrid[:150, :210]
    image = np.stack([y, x, 255 - y]).astype(np.uint8)
    settings = {"tiled": True, "blockxsize": 64, "blockysize": 64, "photometric": photometric}
    source = write_geotiff(tmp_path / "in.tif", image, compress="jpeg", **settings)
    tile(identity(3), source, tmp_path / "out.tif", "--type", "u8")
    with rasterio.open(source) as given, rasterio.open(tmp_path / "out.tif") as result:
        # Decoders round, and enlarge the colours, each in its own way.
        np.testing.assert_allclose(result.read().astype(int), given.read(), atol=3)
        assert result.colorinterp == given.colorinterp


LAYERS = {
    "halved": (lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 2, 0),
    "doubled": (lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2]), 0.5, 0),
    "cropped": (lambda net, x: net.Conv(x, net.random(1, 1, 5, 5)), 1, 2),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("kind", ["Area", "Point"])
@pytest.mark.parametrize("place", [PLACE, PLACE @ rasterio.Affine.rotation(30)])
def test_the_place_follows_an_output_of_another_size(tmp_path, layer, kind, place):
    (build, scale, border), image = LAYERS[layer], levels(1, 101, 133)
    source = write_geotiff(tmp_path / "in.tif", image, {"AREA_OR_POINT": kind}, transform=place)
    model = one_layer(build, "n", 1, "h", "w")
    tile(model, source, tmp_path / "out.tif", "--memory-limit", "200KB")
    expected = place @ rasterio.Affine.translation(border, border) @ rasterio.Affine.scale(scale)
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.transform.almost_equals(expected)
        assert_near(result.read(), run_peer(model, image[None] / 255)[0])


def test_control_points_and_resolution_are_scaled(tmp_path):
    model = one_layer(LAYERS["halved"][0], "n", 1, "h", "w")
    points = [GroundControlPoint(row, 2 * row, 10 + row, 50) for row in (0, 8, 20)]
    source = write_geotiff(tmp_path / "in.tif", levels(1, 40, 60), transform=None, gcps=points)
    tile(model, source, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert [(it.row, it.col, it.x) for it in result.gcps[0]] == [
            (0, 0, 10),
            (4, 8, 18),
            (10, 20, 30),
        ]
    tifffile.imwrite(source, levels(40, 60), resolution=(301, 600), resolutionunit="CENTIMETER")
    tile(model, source, tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert (result.pages[0].resolution, result.pages[0].resolutionunit) == ((150.5, 300), 3)


@pytest.mark.parametrize(("dtype", "no_data"), [("u1", 0), ("i2", -9999), ("f4", np.nan)])
@pytest.mark.parametrize("kind", ["f32", "u8", "class"])
def test_pixels_without_data_stay_so_and_no_others_join_them(tmp_path, dtype, no_data, kind):
    image = (levels(2, 150, 170) // 32 + 1).astype(dtype)
    image[:, :70, :100] = image[0, 100, 100] = no_data
    settings = {"tiled": True, "blockxsize": 32, "blockysize": 32, "sparse_ok": True}
    source = write_geotiff(tmp_path / "in.tif", image, nodata=no_data, **settings)
    model = one_layer(lambda net, x: net.Relu(conv(net, x, 2, 3)), "n", 2, "h", "w")
    tile(model, source, tmp_path / "out.tif", "--type", kind, "--memory-limit", "400KB")
    with rasterio.open(source) as given, rasterio.open(tmp_path / "out.tif") as result:
        has_data, found = given.dataset_mask() > 0, result.read(masked=True)
        seen = given.read(masked=True).filled(0) / (255 if dtype == "u1" else 1)
    assert (np.ma.getmaskarray(found) != has_data).all()
    if kind == "f32":
        assert_near(found.data[:, has_data], run_peer(model, seen[None])[0][:, has_data])


@pytest.mark.parametrize("flavour", ["ome", "imagej", "shaped"])
def test_a_stack_is_a_volume(tmp_path, flavour):
    volume, model = (
        levels(9, 2, 40, 50),
        one_layer(lambda net, x: conv(net, x, 2, 3, 3), "n", 2, *"dhw"),
    )
    settings = {"photometric": "minisblack", "metadata": {"axes": "ZCYX"}}
    tifffile.imwrite(tmp_path / "in.tif", volume, **{flavour: True}, **settings)
    tile(model, tmp_path / "in.tif", tmp_path / "out.tif", "--memory-limit", "600KB")
    with tifffile.TiffFile(tmp_path / "out.tif") as result:
        assert result.series[0].axes == "CZYX"
        assert_near(result.asarray(), run_peer(model, volume.swapaxes(0, 1)[None] / 255)[0])


def test_a_damaged_chunk_is_named(tmp_path):
    source = tmp_path / "in.tif"
    tifffile.imwrite(source, levels(100, 100), tile=(32, 32), compression="zlib")
    with tifffile.TiffFile(source) as file:
        offset = file.pages[0].dataoffsets[6]
    data = bytearray(source.read_bytes())
    data[offset + 99] ^= 1
    source.write_bytes(data)
    error = refusal(identity(1), source, tmp_path / "out.tif")
    assert "in.tif`: chunk 6, with rows 32..64 and columns 64..96, is damaged" in error
    source.write_bytes(data[:offset])
    assert "cut short" in refusal(identity(1), source, tmp_path / "out.tif")


@pytest.mark.parametrize(
    ("side", "cause"), [(1 << 20, "claims chunks"), (1 << 14, "decoded whole")]
)
def test_a_huge_chunk_is_refused(tmp_path, side, cause):
    source = tmp_path / "in.tif"
    tifffile.imwrite(source, levels(16, 16), tile=(16, 16), compression="zlib")
    data = bytearray(source.read_bytes())
    with tifffile.TiffFile(source) as file:
        for name in ("ImageWidth", "ImageLength", "TileWidth", "TileLength"):
            struct.pack_into("<I", data, file.pages[0].tags[name].valueoffset, side)
    source.write_bytes(data)
    assert cause in refusal(identity(1), source, tmp_path / "out.tif", "--memory-limit", "64MiB")


def test_no_damage_to_a_header_makes_the_program_panic(tmp_path):
    source, rng = tmp_path / "in.tif", np.random.default_rng(0)
    tifffile.imwrite(source, levels(2, 40, 40), tile=(16, 16), compression="lzw", predictor=True)
    whole = source.read_bytes()
    command = tile_command(identity("c"), source, tmp_path / "out.npy")
    for _ in range(100):
        data = bytearray(whole)
        for at in rng.integers(8, 260, 2):
            data[at] = rng.choice([0, 1, 3, 255])
        source.write_bytes(data)
        ran = call(command, "--memory-limit", "4MiB")
        assert ran.returncode in (0, 1), ran.stderr

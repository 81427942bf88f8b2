"""`bayplan tile` on arrays that zarr-python writes and reads."""

import json
import signal
import subprocess
import time

import numcodecs
import numpy as np
import pytest
import rasterio
import zarr
from zarr import codecs

from image_nets import call
from rasters import (
    assert_near,
    identity,
    levels,
    one_layer,
    refusal,
    run_padded,
    tile,
    tile_command,
    u_net,
)

PLACE = {"proj:code": "EPSG:32633", "spatial:transform": [10, 0, 500_000, 0, -20, 4_600_000]}


def write(path, values, **settings):
    zarr.create_array(path, data=values, **settings)
    return path


@pytest.mark.parametrize(("version", "channels_last"), [(2, True), (3, False)])
def test_a_zarr_of_any_size_keeps_its_layout_and_place(tmp_path, version, channels_last):
    image, model = levels(3, 1001, 1333), u_net()
    stored = np.moveaxis(image, 0, -1) if channels_last else image
    source = write(tmp_path / "in.zarr", stored, zarr_format=version, attributes=PLACE)
    tile(model, source, tmp_path / "out.zarr", "--memory-limit", "16MiB")
    result = zarr.open(tmp_path / "out.zarr")
    assert (result.metadata.zarr_format, dict(result.attrs)) == (version, PLACE)
    found = np.moveaxis(result[:], -1, 0) if channels_last else result[:]
    assert_near(found, run_padded(model, image / 255))


FORMS = {
    "sharded": {"shards": (2, 64, 96)},
    "blosc": {"compressors": codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
    "gzip with a checksum": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "transposed": {"filters": codecs.TransposeCodec(order=(2, 0, 1))},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big"), "compressors": None},
    "2, blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc("lz4")},
    "2, zlib, Fortran": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "order": "F"},
    "2, nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_store_chunks_is_read(tmp_path, form):
    image = levels(2, 131, 205, dtype=np.uint16)
    image[:, :64, :96] = 7  # These chunks are not stored.
    source = write(tmp_path / "IN.ZARR", image, chunks=(1, 32, 48), fill_value=7, **FORMS[form])
    compression = ["none", "deflate", "zstd"][len(form) % 3]
    flags = ["--type", "u16", "--compression", compression, "--memory-limit", "400KB"]
    tile(identity(2), source, tmp_path / "out.zarr", *flags)
    np.testing.assert_array_equal(zarr.open(tmp_path / "out.zarr")[:], image, strict=True)


@pytest.mark.parametrize("version", [2, 3])
def test_an_ome_zarr_keeps_its_scale(tmp_path, version):
    group = zarr.open_group(tmp_path / "in.zarr", mode="w", zarr_format=version)
    image = levels(1, 2, 1, 40, 60)
    group.create_array("s0", data=image)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [{"type": "scale", "scale": [1, 1, 3, 0.5, 0.25]}]
    images = {
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": steps}]}
        ]
    }
    group.attrs.update({"ome": images} if version == 3 else images)
    model = one_layer(
        lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), "n", 2, "h", "w"
    )
    for _ in range(2):
        tile(model, tmp_path / "in.zarr", tmp_path / "out.zarr", "--type", "u8")
    result = zarr.open_group(tmp_path / "out.zarr")
    [found] = result.attrs.get("ome", result.attrs)["multiscales"]
    [level] = found["datasets"]
    scale, translation = level["coordinateTransformations"]
    assert found["axes"] == axes[1:]
    assert (scale["scale"], translation["translation"]) == ([1, 3, 1, 0.5], [0, 0, 0.25, 0.125])
    expected = image.reshape(2, 1, 20, 2, 30, 2).max((3, 5))
    np.testing.assert_array_equal(result[level["path"]][:], expected)


def test_the_place_goes_from_zarr_to_geotiff_and_back(tmp_path):
    source = write(tmp_path / "in.zarr", levels(3, 40, 50), attributes=PLACE)
    tile(identity(3), source, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert [result.crs.to_string(), list(result.transform)[:6]] == list(PLACE.values())
    tile(identity(3), tmp_path / "out.tif", tmp_path / "out.zarr")
    result = zarr.open(tmp_path / "out.zarr")
    assert (dict(result.attrs), result.metadata.dimension_names) == (PLACE, ("c", "y", "x"))


@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize("key", ["c/1/1", "c/1/2"])
def test_a_damaged_chunk_is_named(tmp_path, key, compressors):
    source = write(tmp_path / "in.zarr", levels(90, 90), chunks=(32, 32), compressors=compressors)
    (source / key).write_bytes((source / key).read_bytes()[:40])
    assert f"chunk `{key}` is damaged" in refusal(identity(1), source, tmp_path / "out.zarr")


def test_a_huge_chunk_is_refused(tmp_path):
    source = write(tmp_path / "in.zarr", levels(90, 90))
    metadata = json.loads((source / "zarr.json").read_text())
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = [1 << 30, 1 << 30]
    (source / "zarr.json").write_text(json.dumps(metadata))
    assert "claims chunks" in refusal(identity(1), source, tmp_path / "out.zarr")


def test_no_input_and_no_other_data_is_replaced(tmp_path):
    group = zarr.open_group(tmp_path / "all.zarr", mode="w")
    for name in "ab":
        group.create_array(name, data=levels(9, 9))
    source, model = tmp_path / "all.zarr/a", identity(1)
    assert "arrays `a`, `b`" in refusal(model, source.parent, tmp_path / "out.zarr")
    assert "cannot replace an input" in refusal(model, source, source.parent)
    other = write(tmp_path / "in.zarr", levels(9, 9))
    assert "cannot replace an input" in refusal(model, other, other)
    assert "is not replaced" in refusal(model, other, source.parent)
    assert "only a run into Zarr" in refusal(model, other, tmp_path / "out.tif", "--resume")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_was_stopped_is_resumed(tmp_path, ending):
    image, model, target = levels(3, 700, 900), u_net(), tmp_path / "out.zarr"
    source, partial = (
        write(tmp_path / "in.zarr", image, chunks=(3, 64, 64)),
        tmp_path / "out.zarr.partial",
    )
    write(target, np.ones(3))
    command = [*tile_command(model, source, target), "--memory-limit", "4MiB"]
    with subprocess.Popen(list(map(str, command))) as process:
        while not (partial / "c/0/3").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(ending)
    assert process.returncode != 0 and zarr.open(target).shape == (3,)
    first = (partial / "c/0/0/0").stat()

    assert "other options" in call(command, "--resume", "--mean", 0.5).stderr
    ran = call(command, "--resume")
    assert ran.returncode == 0 and "done already" in ran.stderr, ran.stderr
    assert (target / "c/0/0/0").stat().st_mtime_ns == first.st_mtime_ns
    assert {it.name for it in target.iterdir()} == {"c", "zarr.json"} and not partial.exists()
    assert_near(zarr.open(target)[:], run_padded(model, image / 255))

"""`Function.tile` on arrays, and `Function.split` on a Dask cluster."""

import collections

import dask.array
import h5py
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster

import bayplan
from rasters import assert_near, identity, levels, run_padded, run_peer, u_net

IMAGE = levels(3, 301, 333)


@pytest.fixture(scope="module")
def function():
    return bayplan.compile(u_net(), memory_limit="4MiB", threads=1)


@pytest.mark.parametrize("library", ["numpy", "zarr", "h5py", "xarray"])
def test_anything_that_can_be_sliced_is_read_and_filled(tmp_path, function, library):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        make = {
            "numpy": lambda _, it: it,
            "zarr": lambda name, it: zarr.create_array(
                tmp_path / name, data=it, chunks=(3, 99, 99)
            ),
            "h5py": lambda name, it: file.create_dataset(name, data=it, chunks=True),
            "xarray": lambda _, it: xarray.DataArray(it, dims=["band", "y", "x"]),
        }[library]
        source, target = make("in", IMAGE), make("out", np.zeros((2, 301, 333), ">f4"))
        last = function.tile(source, target, mean=0.5, pad="reflect")
        assert last.tiles > 1 and last.padded_shape == (1, 3, 304, 336)
        assert_near(np.asarray(target), run_padded(u_net(), IMAGE / 255 - 0.5, "reflect"))
        again = {"zarr": lambda: zarr.open(tmp_path / "in"), "h5py": lambda: file["in"]}
        with pytest.raises(bayplan.ArgumentError, match="shares its storage"):
            function.tile(source, again.get(library, lambda: source[::-1])())


def test_an_array_decides_the_layout_and_type_of_a_result():
    function, last, classes = (
        bayplan.compile(identity(3)),
        np.zeros((301, 333, 3), "u1"),
        np.zeros((301, 333), int),
    )
    function.tile(IMAGE, last)
    np.testing.assert_array_equal(last, np.moveaxis(IMAGE, 0, -1))
    function.tile(last, classes, type="class")
    np.testing.assert_array_equal(classes, IMAGE.argmax(0))
    with pytest.raises(bayplan.ArgumentError, match=r"has shape \[301, 333\], and the result has"):
        function.tile(IMAGE, np.zeros((301, 333), "f4"))
    with pytest.raises(ValueError, match="read-only"):
        function.tile(IMAGE, np.broadcast_to(np.float32(0), IMAGE.shape))


@pytest.mark.parametrize("chunks", [(3, 64, 64), (3, 1, 1000)])
def test_each_chunk_is_read_about_once(chunks):
    image, reads = levels(3, 1000, 1000), collections.Counter()

    class Counted:
        shape, dtype = image.shape, image.dtype

        def __getitem__(self, key):
            reads[str(key)] += 1
            return image[key]

    Counted.chunks = chunks
    function = bayplan.compile(u_net(), memory_limit="16MiB", threads=1)
    assert function.tile(Counted(), np.zeros((2, 1000, 1000), "f4")).tiles > 4
    assert reads.total() <= 1.3 * len(reads)


def test_a_run_on_a_dask_cluster_equals_the_whole_run():
    image = (levels(1, 3, 320, 384) / 255).astype(np.float32)
    function = bayplan.compile(u_net(), threads=1)
    [source], [result] = function.inputs, function.outputs
    depth = {axis: function.split({source.name: image}, axis).depth for axis in (2, 3)}
    assert function.split({source.name: image}, 2).alignment == 8
    parts = dask.array.from_array(image, chunks=(1, 3, 160, 128))
    extended = dask.array.overlap.overlap(parts, depth, boundary="none")
    scores = extended.map_blocks(
        lambda part: function(part)[result.name],
        chunks=(1, 2, *extended.chunks[2:]),
        meta=np.empty((0,) * 4, np.float32),
    )
    scores = dask.array.overlap.trim_internal(scores, depth, boundary="none")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster):
        assert_near(scores.compute(), run_peer(u_net(), image))
    with pytest.raises(bayplan.ArgumentError, match="cannot be split on axis 1"):
        function.split({source.name: image}, 1)

"""The cache of packed weights, as processes share it, race for it and damage it."""

import contextlib
import os
import pickle
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import bayplan
from cases import PROGRAM
from text_models import assert_close, parse, product, random

SIDE = 1024


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


class Job:
    """A product of 4 MiB, which the program runs from file to file."""

    def __init__(self, folder, side=SIDE):
        self.folder, (model, weights), x = folder, product(side), random(2, side)
        self.expected = x @ weights
        onnx.save(model, folder / "model.onnx")
        np.save(folder / "x.npy", x)

    def start(self, *flags, name="y", **options):
        command = [PROGRAM, "run", "model.onnx", "-i", "x.npy", "-o", f"{name}.npz", *flags]
        command += ["--trace", f"{name}.json"]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, **options)

    def finish(self, process, name="y"):
        """Whether the process packed weights for a cache."""
        assert process.wait() == 0
        assert_close(np.load(self.folder / f"{name}.npz")["y"], self.expected)
        return "fill the cache" in (self.folder / f"{name}.json").read_text()

    def fills(self, *flags, **options):
        return self.finish(self.start(*flags, **options))


def mapped_from(folder):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if str(folder) in line}


def test_the_flag_and_the_variable_name_one_cache_and_there_is_none_by_default(tmp_path, cache):
    job, variable = Job(tmp_path), os.environ | {"BAYPLAN_CACHE": str(cache)}
    assert not job.fills(env=os.environ | {"BAYPLAN_CACHE": ""})
    assert job.fills(env=variable)
    assert not job.fills("--cache", "cache")
    assert job.fills("--cache", "other", env=variable)
    assert not job.fills("--cache=~/cache", env=os.environ | {"HOME": str(tmp_path)})


def test_each_instruction_set_has_its_own_entry(tmp_path):
    job = Job(tmp_path)
    assert job.fills("--cache", "cache")
    assert job.fills("--cache", "cache", env=os.environ | {"BAYPLAN_ISA": "portable"})
    assert not job.fills("--cache", "cache", "--threads", "1")


def layers(seed):
    """Weights that need facts: folded, in Winograd form, narrowed, tied and repeated."""
    graph = """(float[1, 32, 12, 12] image, int64[3] ids) => (float[] pixels, float[] scores) {
        filtered = Conv<pads = [1, 1, 1, 1]>(image, filters)
        pixels = Mul(filtered, factors)
        words = Gather(table, ids)
        hidden = MatMul(words, first)
        again = MatMul(hidden, second)
        scores = MatMul(again, transposed)
    }"""
    table, square = random(300, 128, seed=seed), random(128, 128, seed=seed + 1)
    is_odd = seed % 2 == 1
    square = square.astype(np.float16).astype(np.float32) if is_odd else square
    return parse(
        graph,
        filters=random(32, 32, 3, 3, seed=seed),
        factors=random(32, 1, 1, seed=seed),
        table=table,
        first=square,
        second=square if is_odd else -square,
        transposed=table.T if is_odd else -table.T,
    )


@pytest.mark.parametrize("kept_as", ["one file", "external data", "bytes"])
def test_a_model_that_is_rewritten_at_once_gives_its_own_bits(tmp_path, cache, kept_as):
    feed = {"image": random(1, 32, 12, 12), "ids": np.array([0, 7, 299])}
    path = tmp_path / "model.onnx"
    for seed, settles in [(1, True), (2, False), (3, False), (1, False), (4, True), (5, True)]:
        model = layers(seed)
        contents = model.SerializeToString()
        if kept_as == "external data":
            (tmp_path / "weights").write_bytes(b"")
        onnx.save(model, path, save_as_external_data=kept_as == "external data", location="weights")
        for file in tmp_path.glob("[mw]*"):
            os.utime(file, (0, 0))
        time.sleep(0.05 * settles)
        for half_weights in [False, True]:
            expected = bayplan.compile(contents, half_weights=half_weights)(**feed)
            for _ in range(2):
                source = contents if kept_as == "bytes" else path
                function = bayplan.compile(source, half_weights=half_weights, cache=cache)
                assert mapped_from(cache)
                np.testing.assert_equal(function(**feed), expected)
                del function


def test_weights_that_are_written_through_a_mapping_are_seen(tmp_path, cache):
    (model, _), x, path = product(), random(2, 64), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    weights = np.memmap(tmp_path / "weights", np.float32, "r+", shape=(64, 64))
    for seed in range(3):
        weights[:] = random(64, 64, seed=seed)
        time.sleep(0.05)
        assert_close(bayplan.compile(path, cache=cache)(x)["y"], x @ weights)


def test_variants_are_cached_and_a_pickle_names_no_cache(cache):
    weights = random(64, 64)
    model = parse("(float[] x) => (float[] y) { y = MatMul(x, w) }", w=weights)
    for _ in range(2):
        function = bayplan.compile(model, cache=cache)
        for x in [random(64), random(2, 3, 64)]:
            assert_close(function(x)["y"], x @ weights)
        assert mapped_from(cache)
    assert str(cache).encode() not in pickle.dumps(function)


def test_cut_and_corrupt_files_are_made_again(tmp_path, cache):
    job, rng = Job(tmp_path), np.random.default_rng(0)

    def cut(file):
        os.truncate(file, rng.integers(file.stat().st_size))

    def flip(file):
        bytes_ = np.fromfile(file, np.uint8)
        bytes_[rng.integers(bytes_.size)] ^= 0x40
        bytes_.tofile(file)

    assert job.fills("--cache", "cache")
    for damage in [cut, flip, Path.unlink]:
        weights, *others = sorted(cache.iterdir(), key=lambda file: -file.stat().st_size)
        for file in others:
            damage(file)
        assert not job.fills("--cache", "cache")
        damage(weights)
        assert job.fills("--cache", "cache")
        assert not job.fills("--cache", "cache")


def test_a_writer_that_is_killed_midway_leaves_nothing_that_is_read(tmp_path):
    job = Job(tmp_path, side=4096)

    def parts(folder):
        sizes = []
        for file in folder.glob("*-part"):
            with contextlib.suppress(FileNotFoundError):
                sizes.append(file.stat().st_size)
        return [size for size in sizes if size > 1 << 16]

    for attempt in range(20):
        cache = tmp_path / f"cache{attempt}"
        writer = job.start("--cache", cache)
        while writer.poll() is None and not parts(cache):
            pass
        writer.kill()
        writer.wait()
        if parts(cache):
            break
    assert parts(cache)
    assert job.fills("--cache", cache)
    assert not parts(cache)
    assert not job.fills("--cache", cache)


def test_eight_writers_race(tmp_path, cache):
    job, names = Job(tmp_path), [f"y{number}" for number in range(8)]
    writers = [job.start("--cache", "cache", name=name) for name in names]
    assert any([job.finish(writer, name) for writer, name in zip(writers, names, strict=True)])
    assert sum(file.stat().st_size for file in cache.iterdir()) < 1.1 * 4 * SIDE**2
    assert not job.fills("--cache", "cache")


def test_a_folder_without_room_or_that_is_none_only_costs_time(tmp_path, cache):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    job = Job(tmp_path)
    for _ in range(2):
        assert job.fills("--cache", "cache", preexec_fn=limit_files)
        assert job.fills("--cache", "cache", "--cache-limit", "1MiB")
        assert job.fills("--cache", "model.onnx/cache")
    assert sum(file.stat().st_size for file in cache.iterdir()) < 1 << 20


def test_a_limit_that_is_no_size_is_refused(monkeypatch, cache):
    monkeypatch.setenv("BAYPLAN_CACHE_LIMIT", "much")
    with pytest.raises(bayplan.ArgumentError, match='BAYPLAN_CACHE_LIMIT is "much"'):
        bayplan.compile(product()[0], cache=cache)

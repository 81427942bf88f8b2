"""The queue's examples as programs, against NumPy, and the variables that steer the queue."""

import json
import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from cases import EXAMPLES


def run(example, *flags, **variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("BAYPLAN_")}
    environment = clean | {f"BAYPLAN_{name}": value for name, value in variables.items()}
    command = [EXAMPLES / example, *map(str, flags)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def counts(example, *flags, **variables):
    ran = run(example, *flags, "--json", **variables)
    assert ran.returncode == 0, ran.stderr
    report = json.loads(ran.stdout)
    return report["allocations"], report["resizes"], report["resize_bytes"]


def wave(size, steps):
    def curvature(u):
        edged = np.pad(u, 1, mode="edge")
        around = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
        return 0.25**2 * (around - 4 * u)

    y, x = np.indices((size, size)) - size / 4
    u = np.exp(-(x**2 + y**2) / (2 * (size / 8) ** 2))
    up = u + curvature(u) / 2
    for _ in range(steps):
        u, up = 2 * u - up + curvature(u), u
    return u


@pytest.mark.parametrize(("size", "steps", "devices"), [(50, 41, 3), (1, 2, 4), (2, 0, 1)])
def test_wave_sim_solves_the_wave_equation(tmp_path, size, steps, devices):
    out, png = tmp_path / "u.npy", tmp_path / "u.png"
    flags = ["--size", size, "--steps", steps, "--devices", devices, "--out", out, "--png", png]
    assert counts("wave_sim", *flags)[1:] == (0, 0)
    np.testing.assert_allclose(np.load(out), wave(size, steps), atol=1e-4)
    assert Image.open(png).size == (size, size)


def test_rsim_keeps_its_light_and_writes_its_graphs(tmp_path):
    files = ["--out", tmp_path / "rad.npy", "--dot", tmp_path, "--trace", tmp_path / "trace.json"]
    assert counts("rsim", "--size", 30, "--steps", 9, "--devices", 4, *files) == (8, 0, 0)
    expected = np.ones((9, 30), np.float32)
    np.testing.assert_array_equal(np.load(tmp_path / "rad.npy"), expected, strict=True)
    assert (tmp_path / "instructions.dot").read_text().count("Kernel step") == 8 * 4
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "Kernel step" for event in events) == 8 * 4


def test_a_gpu_that_cannot_be_had_is_an_error():
    ran = run("wave_sim", "--size", 2, "--gpu", "no such card")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "GPU" in ran.stderr


def test_variables_choose_the_lookahead_and_the_growth():
    def stencil(**variables):
        return counts("wave_sim", "--size", 16, "--steps", 10, "--devices", 4, **variables)

    resized = (16, 8, 2 * 16 * 16 * 4)
    assert stencil(GROWTH="exact", LOOKAHEAD="none") == resized
    assert stencil(GROWTH=" Exact", LOOKAHEAD="INFINITE", LOOKAHEAD_MAX="0") == resized
    assert stencil(GROWTH="exact", LOOKAHEAD="") == (8, 0, 0)
    assert stencil(GROWTH="in-place", LOOKAHEAD="none") == (8, 0, 0)


@pytest.mark.parametrize("name", ["GROWTH", "LOOKAHEAD", "LOOKAHEAD_MAX"])
def test_a_variable_that_makes_no_sense_is_named(name):
    ran = run("rsim", "--size", 2, "--steps", 2, **{name: "lots"})
    assert (ran.returncode, ran.stdout) == (1, "")
    assert f"BAYPLAN_{name} is `lots`" in ran.stderr

"""Programs under `mpirun`. `.ci/mpi` builds them, and runs this in a network of its own."""

import json
import os
import subprocess

import numpy as np
import pytest
import tifffile
import zarr

from cases import EXAMPLES
from image_nets import Images, assert_close, least_limit, save, tile_count
from nets import Net
from rasters import assert_near, levels, run_padded, tile_command
from rasters import u_net as strict_u_net

RANKS = os.environ.get("BAYPLAN_RANKS_PROGRAM")
TRANSPORTS = {
    "memory": ["btl", "self,vader"],
    "tcp": ["btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"],
}

pytestmark = pytest.mark.skipif(RANKS is None, reason="only `.ci/mpi` runs these")


def mpirun(ranks, command, transport="memory"):
    line = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    line += ["--allow-run-as-root"] * (os.getuid() == 0) + ["--mca", *TRANSPORTS[transport]]
    line += ["-n", ranks, *command]
    return subprocess.run(
        list(map(str, line)), capture_output=True, text=True, check=False, timeout=120
    )


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("example", ["wave_sim", "rsim"])
def test_simulations_give_the_same_bits_on_any_ranks(tmp_path, example, transport):
    command = [EXAMPLES / example, "--size", 256, "--steps", 30, "--json", "--out"]
    subprocess.run(list(map(str, [*command, tmp_path / "alone.npy"])), check=True)
    for ranks in (1, 2, 4):
        ran = mpirun(ranks, [*command, tmp_path / f"{ranks}.npy"], transport)
        assert ran.returncode == 0, ran.stderr
        assert (tmp_path / f"{ranks}.npy").read_bytes() == (tmp_path / "alone.npy").read_bytes()
        rows, page = 256 // ranks, 4096
        # Two grids with a halo, or a share of the couplings and all of the light.
        values = 2 * (rows + 1) * 256 if example == "wave_sim" else (rows + 30) * 256
        assert json.loads(ran.stdout)["peak_bytes"] <= 4 * values + 4 * page


def test_gpus_on_several_ranks_give_the_result_of_the_cpu(tmp_path):
    """The grid is so large that each share's borders run by themselves."""
    command = [EXAMPLES / "wave_sim", "--size", 1024, "--steps", 10, "--out"]
    subprocess.run(list(map(str, [*command, tmp_path / "cpu.npy"])), check=True)
    ran = mpirun(2, [*command, tmp_path / "gpu.npy", "--devices", 2, "--gpu"])
    assert ran.returncode == 0, ran.stderr
    assert_near(np.load(tmp_path / "gpu.npy"), np.load(tmp_path / "cpu.npy"))


@pytest.mark.parametrize(("name", "flags"), [("tif", []), ("zarr", []), ("zarr", ["--window", 64])])
def test_two_ranks_write_the_same_as_one(tmp_path, name, flags):
    image, model, results = levels(3, 301, 333), strict_u_net(), []
    tifffile.imwrite(tmp_path / "in.tif", image, photometric="rgb", compression="zlib")
    for ranks in (1, 2):
        target = tmp_path / f"{ranks}.{name}"
        command = [*tile_command(model, tmp_path / "in.tif", target), "--memory-limit", "4MiB"]
        assert tile_count(mpirun(ranks, [*command, *flags])) > 2
        is_tiff = name == "tif"
        results.append(
            np.moveaxis(tifffile.imread(target), -1, 0) if is_tiff else zarr.open(target)[:]
        )
    np.testing.assert_array_equal(*results)
    if not flags:
        assert_near(results[1], run_padded(model, image / 255))
    assert not list(tmp_path.glob("*.partial"))


@pytest.fixture
def u_net(tmp_path):
    net = Net(1)
    images = Images(net)
    output = images.u_net(images.input(), 2)
    command, [expected] = save(tmp_path, net, [output], net.random(1, 4, 211, 157))
    command += ["-o", tmp_path / "out.npy", "--threads", 1]
    return [*command, "--memory-limit", least_limit(command) + 400_000], expected


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_ranks_share_the_tiles(tmp_path, u_net, ranks, transport):
    ran = mpirun(ranks, u_net[0], transport)
    assert tile_count(ran) > 4 and ran.stderr.count("ran ") == 1
    assert_close(tmp_path / "out.npy", u_net[1])


def test_a_tile_that_fails_on_one_rank_ends_all_and_leaves_no_file(tmp_path, u_net):
    source = u_net[0][4]
    wide = np.load(source).astype(np.float64)
    wide.flat[-1] = 1e300
    np.save(source, wide)
    before, ran = sorted(tmp_path.iterdir()), mpirun(4, u_net[0])
    errors = [line for line in ran.stderr.splitlines() if line.startswith("error")]
    assert ran.returncode == 1 and errors and all("does not fit f32" in line for line in errors)
    assert sorted(tmp_path.iterdir()) == before


def test_ranks_with_different_limits_are_refused(u_net):
    command = u_net[0]
    ran = mpirun(1, [*command, ":", "-n", 1, *command[:-1], "1GB"])
    assert ran.returncode == 1 and "differ in their files or tiles" in ran.stderr


def test_ranks_with_files_of_their_own_must_run_alone(tmp_path, u_net):
    command, expected = u_net
    other = [tmp_path / "other.npy" if it == tmp_path / "out.npy" else it for it in command]
    assert "differ in their files" in mpirun(1, [*command, ":", "-n", 1, *other]).stderr
    assert mpirun(1, [*command, "--alone", ":", "-n", 1, *other, "--alone"]).returncode == 0
    for name in ("out.npy", "other.npy"):
        assert_close(tmp_path / name, expected)


@pytest.mark.parametrize(("ranks", "transport"), [(2, "tcp"), (3, "memory")])
def test_halos_reductions_and_fences_cross_ranks(ranks, transport):
    ran = mpirun(ranks, [RANKS, "exchange"], transport)
    assert (ran.returncode, ran.stdout.count(f"of {ranks} agrees")) == (0, 2 * ranks), ran.stderr


@pytest.mark.parametrize("program", ["own-mpi", "beside"])
def test_a_program_uses_mpi_beside_the_queue(program):
    ran = mpirun(3, [RANKS, program])
    assert (ran.returncode, ran.stdout.count("of 3 agrees")) == (0, 3), ran.stderr


def test_mpi_that_was_started_for_one_thread_is_refused():
    ran = mpirun(2, [RANKS, "single-mpi"])
    assert ran.returncode == 1 and "`Threading::Multiple`" in ran.stderr


FAULTS = {
    "kernel": "on node 2: task `fill` failed: the kernel is broken",
    "rename": "the nodes submit different tasks",
    "wait": "the nodes submit different tasks",
    "return": "node 2 has ended",
    "panic": "the program is broken",
    "exit": "node 2 has exited",
    "one-queue": "node 2 has exited",
    "abort": "signal 6",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_one_rank_ends_the_job(fault):
    ran = mpirun(3, [RANKS, fault])
    assert ran.returncode != 0 and FAULTS[fault] in ran.stderr + ran.stdout

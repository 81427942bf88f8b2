"""Programs under `mpirun`. `.ci/mpi` builds them, and runs this in a network of its own."""

import json
import os
import subprocess

import numpy as np
import pytest

from cases import EXAMPLES
from image_nets import Images, assert_close, least_limit, save, tile_count
from nets import Net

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

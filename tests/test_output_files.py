"""No output destroys a file, or shows it to others."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess

import numpy as np
import onnx
import pytest

import bayplan
from cases import PROGRAM
from text_models import DIGITS, parse, product, random

COMPILE = "tcu compile -m m.onnx -a a.tarch"
EMULATE = "tcu emulate -m m_onnx_a.tmodel -i x.csv"


def call(command, **options):
    arguments = [PROGRAM, *command.split()]
    return subprocess.run(arguments, capture_output=True, text=True, check=False, **options)


def contents(folder):
    return {it: it.is_file() and it.read_bytes() for it in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a model whose weights are in `w.npy`, and all that goes with it."""
    monkeypatch.chdir(tmp_path)
    onnx.save(product(32)[0], "m.onnx", save_as_external_data=True, location="w.npy")
    np.save("x.npy", random(40, 32) / 8)
    np.savez("x.npz", x=random(1, 32))
    np.savetxt("x.csv", random(4, 8), delimiter=",")
    shutil.copy(DIGITS / "small.tarch", "a.tarch")
    assert call(COMPILE).returncode == 0
    (tmp_path / "link.npy").symlink_to("x.npy")
    (tmp_path / "y.npy").hardlink_to("x.npy")
    (tmp_path / "m_onnx_a.dot").symlink_to("m.onnx")
    (tmp_path / "kept.npy").write_text("kept")
    (tmp_path / "kept.npy").chmod(0o444)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run m.onnx -i x.npy -o x.npy", "replace an input"),
        ("run m.onnx -i x=link.npy -o ./x.npy", "replace an input"),
        ("run m.onnx -i x.npy -o link.npy", "replace an input"),
        ("run m.onnx --inputs x.npz -o x.npz", "replace an input"),
        ("run m.onnx --inputs . -o .", "replace an input"),
        ("run m.onnx -i x.npy -o new/..", "replace an input"),
        ("run m.onnx -i x.npy -o w.npy", "replace a file of the model"),
        ("run m.onnx -i x.npy -o m.onnx", "is a file"),
        ("run m.onnx -i x.npy --trace m.onnx", "replace a file of the model"),
        ("run m.onnx -i x.npy --target a.tarch --trace a.tarch", "replace the architecture"),
        ("run m.onnx -i x.npy -o new --trace new/../new/y.npy", "two outputs"),
        ("run m.onnx -i x.npy --trace t.json -o kept.npy", "write-protected"),
        ("bench m.onnx -i x.npy --trace x.npy", "replace an input"),
        ("plan m.onnx --html m.onnx", "replace a file of the model"),
        ("plan m.onnx --html page --trace ./page", "two outputs"),
        ("inspect m.onnx --dot w.npy", "replace a file of the model"),
        ("inspect m.onnx --dot kept.npy", "write-protected"),
        ("tile m.onnx -i x.npy -o y.npy", "replace an input"),
        ("tile m.onnx -i x.npy -o w.npy", "replace a file of the model"),
        ("tile m.onnx -i x.npy -o z.npy --trace z.npy", "two outputs"),
        (f"{COMPILE} --strategy local-consts --write-graph", "replace a file of the model"),
        (f"{EMULATE} -o x.csv", "replace an input"),
        (f"{EMULATE} -o m_onnx_a.tdata", "replace a file of the model"),
    ],
)
def test_an_output_that_would_destroy_a_file_is_refused_before_any_work(folder, command, cause):
    before, ran = contents(folder), call(command)
    assert (ran.returncode, ran.stdout) == (1, "") and cause in ran.stderr, ran.stderr
    assert contents(folder) == before


def test_python_refuses_the_same(folder):
    function, on_tcu = bayplan.compile("m.onnx"), bayplan.compile("m.onnx", target="a.tarch")
    (folder / "stem.tprog").symlink_to("w.npy")
    (folder / "model.npy").symlink_to("m.onnx")
    before = contents(folder)
    os.chdir(folder.parent)
    for kind, write in [
        (bayplan.ArgumentError, lambda: function.tile(folder / "x.npy", folder / "link.npy")),
        (bayplan.ArgumentError, lambda: function.tile(folder / "x.npy", folder / "model.npy")),
        (bayplan.FileError, lambda: function.tile(folder / "x.npy", folder / "kept.npy")),
        (bayplan.ArgumentError, lambda: function.plan().save_html(folder / "w.npy")),
        (bayplan.FileError, lambda: function.plan().save_html(folder / "kept.npy")),
        (bayplan.ArgumentError, lambda: on_tcu.tcu_program.save(folder, "stem")),
    ]:
        with pytest.raises(kind, match=r"cannot replace|write-protected"):
            write()
    assert contents(folder) == before


@pytest.mark.parametrize("command", ["run", "tile"])
def test_a_replaced_output_keeps_its_owner_and_its_access_list(folder, command):
    output, name = folder / "private.npy", "system.posix_acl_access"
    output.touch(0o600)
    if os.getuid() == 0:
        os.chown(output, 1234, 5678)
    # Linux's tags for the owner, one more user, the group, the mask and all others.
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *it) for it in entries)
    with contextlib.suppress(OSError):  # Not every file system has such lists.
        os.setxattr(output, name, access)

    def permissions():
        status, lists = output.stat(), [os.getxattr(output, it) for it in os.listxattr(output)]
        return status.st_mode, status.st_uid, status.st_gid, lists

    before = permissions()
    assert call(f"{command} m.onnx -i x.npy -o private.npy").returncode == 0
    assert permissions() == before and np.load(output).shape == (40, 32)


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx -i x.npy -o z.npz",
        "run m.onnx -i x.npy -o z.npy",
        "tile m.onnx -i x.npy -o z.npy",
        "plan m.onnx --dim n=1 --html z.html",
        f"{COMPILE} -i [50000,32]",
    ],
)
def test_a_full_disk_gives_one_line_and_changes_no_file(folder, command):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2100, 2100))

    (folder / "m_onnx_a.tdata").write_text("another model's constants")
    before, ran = contents(folder), call(command, preexec_fn=limit_files)
    assert ran.returncode == 1
    assert re.fullmatch(r"error: `.*`: File too large \(os error \d+\)\n", ran.stderr)
    assert contents(folder) == before


def test_a_manifest_names_only_files_beside_it(folder):
    manifest = json.loads((folder / "m_onnx_a.tmodel").read_text())
    manifest["consts"][0]["file_name"] = "../m_onnx_a.tdata"
    (folder / "other").mkdir()
    shutil.copy("m_onnx_a.tprog", "other")
    (folder / "other/m.tmodel").write_text(json.dumps(manifest))
    assert "outside the model's folder" in call("tcu emulate -m other/m.tmodel -i x.csv").stderr


def test_a_summary_prints_large_integers_exactly(folder):
    onnx.save(parse("(int64[2] x) => (int64[2] y) { y = Identity(x) }"), "ids.onnx")
    np.save("ids.npy", [2**62, 2**62 + 1])
    summary = call("run ids.onnx -i ids.npy").stdout
    assert f"largest {2**62 + 1} at index 1, smallest {2**62}," in summary
    assert summary.endswith(f"  {2**62} {2**62 + 1}\n")

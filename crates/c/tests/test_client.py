"""One C++ program, linked against ONNX Runtime, prints the same on both libraries."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).parent / "client").glob("*.cpp"))
CASES = [name for it in SOURCES for name in re.findall(r"^CASE\((\w+)\)", it.read_text(), re.M)]


@pytest.fixture(scope="module")
def client(tmp_path_factory, headers, real_library, model_folder):
    """Runs the program on a library, and returns what it prints."""
    folder = tmp_path_factory.mktemp("client")

    def compile_one(source):
        command = ["g++", "-std=c++17", "-Wall", "-Werror", "-isystem", headers, "-c", source]
        subprocess.run(command, cwd=folder, check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_one, SOURCES))
    program = folder / "client"
    subprocess.run(["g++", *folder.glob("*.o"), real_library, "-o", program], check=True)

    def run(library, cases, under=()):
        installed = tmp_path_factory.mktemp("lib")
        (installed / "libonnxruntime.so.1").symlink_to(library)
        variables = {"LD_LIBRARY_PATH": str(installed), "ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(
            [*under, program, *cases],
            cwd=model_folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        assert "panicked" not in done.stderr
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize("case", CASES)
def test_it_prints_what_it_does_on_onnx_runtime(client, library, real_library, case):
    expected = client(real_library, [case])
    assert expected
    assert client(library, [case]) == expected


def test_valgrind_finds_no_error_and_no_leak(client, library, real_library):
    # The thread pool is never torn down, so its threads' memory counts as possibly lost.
    leaks = ["--leak-check=full", "--errors-for-leak-kinds=definite,indirect"]
    valgrind = ["valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes", *leaks]
    assert client(library, CASES, valgrind) == client(real_library, CASES)

"""A short run of the fuzzer. docs/testing.md says how to make a long one."""

import os
import re
import subprocess
import sys
from pathlib import Path

from cases import PROGRAM


def test_mutated_files_cause_no_panic_hang_or_runaway_allocation(tmp_path):
    (tmp_path / "test_abs").mkdir()  # As an earlier run leaves it.
    # As the manual has it: a script, without the path on which CI has the Python package.
    script = [sys.executable, Path(__file__).with_name("fuzz_corpus.py"), tmp_path]
    subprocess.run(script, env=os.environ | {"PYTHONPATH": ""}, check=True)
    fuzzer = Path(PROGRAM).with_name("bayplan-fuzz")
    command = [fuzzer, tmp_path, "--count", "20000", "--patience", "120"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert int(re.search(r"(\d+) models run", run.stdout)[1]) > 2000, "too few get as far as a run"

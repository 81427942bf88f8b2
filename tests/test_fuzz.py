"""A short run of the fuzzer. docs/testing.md says how to make a long one."""

import re
import subprocess
from pathlib import Path

from cases import PROGRAM
from fuzz_corpus import write_corpus


def test_mutated_files_cause_no_panic_hang_or_runaway_allocation(tmp_path):
    write_corpus(tmp_path)
    fuzzer = Path(PROGRAM).with_name("bayplan-fuzz")
    command = [fuzzer, tmp_path, "--count", "20000", "--patience", "120"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert int(re.search(r"(\d+) models run", run.stdout)[1]) > 2000, "too few get as far as a run"

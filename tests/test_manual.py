"""The Python examples of the README and the manual run as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_examples_run(page, tmp_path):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (REPOSITORY / page).read_text("utf-8"), re.M | re.S
    )
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    assert blocks
    subprocess.run([sys.executable, "-c", "".join(blocks)], cwd=tmp_path, check=True)

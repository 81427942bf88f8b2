"""The examples of the README and the manual run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image

from cases import PROGRAM
from rasters import run_padded

REPOSITORY = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_examples_run(page, tmp_path):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (REPOSITORY / page).read_text("utf-8"), re.M | re.S
    )
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    assert blocks
    subprocess.run([sys.executable, "-c", "".join(blocks)], cwd=tmp_path, check=True)


def test_the_example_of_tiles_ends_with_its_picture(tmp_path):
    page = (REPOSITORY / "docs/large-data.md").read_text("utf-8")
    script = re.search(r"^```sh\n(.*?)^```", page, re.M | re.S)[1]
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    folders = [Path(PROGRAM).absolute().parent, Path(sys.executable).parent, os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)

    image = np.moveaxis(tifffile.imread(tmp_path / "tissue.tif"), -1, 0) / 255
    expected = run_padded(onnx.load(REPOSITORY / "examples/stains/stains.onnx"), image, multiple=4)
    found = np.moveaxis(np.asarray(Image.open(tmp_path / "stains.png")), -1, 0)
    np.testing.assert_allclose(found, 255 * expected.clip(0, 1), atol=0.51)

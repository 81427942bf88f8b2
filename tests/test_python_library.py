"""RapidOCR, a published library on ONNX Runtime, with only that import swapped."""

import json
import subprocess
import sys

import pytest
from PIL import Image, ImageDraw, ImageFont

LINES = ["Every byte has its place", "Bay 17, row 4"]
READ = """
import importlib, json, sys
sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
from rapidocr_onnxruntime import RapidOCR
print(json.dumps(RapidOCR(det_limit_side_len=160)(sys.argv[2])[0]))
"""


def test_rapidocr_reads_the_same(tmp_path):
    image, path = Image.new("RGB", (480, 160), "white"), tmp_path / "text.png"
    font = ImageFont.load_default(34)
    ImageDraw.Draw(image).text((20, 20), "\n".join(LINES), "black", font, spacing=30)
    image.save(path)
    ours, theirs = (
        json.loads(subprocess.check_output([sys.executable, "-c", READ, engine, path]))
        for engine in ["bayplan", "onnxruntime"]
    )
    assert [text.replace(" ", "") for _, text, _ in ours] == [it.replace(" ", "") for it in LINES]
    assert ours == [[box, text, pytest.approx(score, abs=1e-4)] for box, text, score in theirs]

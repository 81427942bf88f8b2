#!/usr/bin/env python3
"""Writes the fuzzer's corpus: ONNX's operator tests, our own models, and tensor files."""

import json
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from cases import to_proto, write_case
from nets import RECIPES, Net
from published_cases import frozen, has_only_tensors, published_cases

SEEDS_PER_RECIPE = 12


def write_corpus(root):
    for case in published_cases():
        # The expanded forms of a case are all alike, and would crowd the rest out.
        is_crowd = "_expanded" in case.name and len(case.name) % 4 > 0
        if has_only_tensors(case) and not is_crowd:
            write_case(root / case.name, case.model, case.data_sets)
            write_case(root / f"{case.name}_frozen", *frozen(case))
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        # Other tests may need the Python package, which the fuzzer does not.
        if "@recipe" in path.read_text():
            __import__(path.stem)
    for build, lengths in RECIPES:
        for seed in range(SEEDS_PER_RECIPE):
            net = Net(seed)
            model = net.model(build(net))
            name = f"{build.__module__}_{build.__name__}_{seed}"
            write_case(root / name, model, [(net.feed(lengths).values(), [])])
    write_tensor_files(root)


def write_tensor_files(root):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 255, (5, 6, 4))
    for index, dtype in enumerate(["<f4", ">f8", "<i8", "u1", "?", "<f2"]):
        array = values.astype(dtype, order="CF"[index % 2])
        with (root / f"{index}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
        native = array.astype(array.dtype.newbyteorder("="))
        (root / f"{index}.pb").write_bytes(to_proto(native).SerializeToString())
    np.savez(root / "plain.npz", a=values, b=values[0])
    np.savez_compressed(root / "compressed.npz", a=values, b=values[0])

    entry = {"dtype": "I64", "shape": values.shape, "data_offsets": [0, values.nbytes]}
    header = json.dumps({"a": entry}).encode()
    (root / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + values.tobytes())

    image = Image.fromarray(values.astype(np.uint8))
    for mode in ("RGBA", "L", "P"):
        image.convert(mode).save(root / f"{mode}.png")
    image.convert("RGB").save(root / "plain.jpg")
    image.convert("L").save(root / "progressive.jpg", progressive=True)


if __name__ == "__main__":
    # `write_case` refuses a name that is taken, and an earlier corpus has taken them all.
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder))
        shutil.copytree(folder, sys.argv[1], dirs_exist_ok=True)

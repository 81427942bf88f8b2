#!/usr/bin/env python3
"""Writes the inputs of a data set in ONNX's test layout as one .npz file."""

import argparse
from pathlib import Path

import numpy as np
import onnx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", type=Path)
    parser.add_argument("archive", type=Path)
    args = parser.parse_args()
    tensors = map(onnx.load_tensor, args.data_set.glob("input_*.pb"))
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    np.savez(args.archive, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()

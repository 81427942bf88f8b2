#!/usr/bin/env python3
"""Writes stains.onnx, which paints the nuclei of stained tissue blue and its DAB orange."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

# The optical densities of haematoxylin, eosin and DAB, by Ruifrok and Johnston.
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
COLOURS = np.array([[0.2, 0.8, 1.8], [0.0, 0.0, 0.0], [0.8, 0.4, 0.0]])

# As in a U-Net, a coarse path joins a fine one, so the sides must be multiples of 4.
GRAPH = """<ir_version: 9, opset_import: ["": 18]>
stains (float[batch, 3, height, width] image) => (float[batch, 3, height, width] picture) {
    lit = Max(image, darkest)
    logarithm = Log(lit)
    amounts = Conv(logarithm, unmixing)
    fine = Relu(amounts)
    small = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(fine)
    coarse = Resize<mode = "linear">(small, , scales)
    smooth = Mean(fine, coarse)
    picture = Conv(smooth, painting)
}"""


def main() -> None:
    weights = {
        "darkest": np.array(1 / 255),
        "unmixing": -np.linalg.inv(STAINS).T.reshape(3, 3, 1, 1),
        "scales": np.array([1, 1, 4, 4]),
        "painting": COLOURS.T.reshape(3, 3, 1, 1),
    }
    model = parser.parse_model(GRAPH)
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.checker.check_model(model)
    onnx.save(model, Path(__file__).with_name("stains.onnx"))


if __name__ == "__main__":
    main()

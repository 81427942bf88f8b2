"""Random generators: their distributions, and what seeds do."""

import math
import subprocess

import numpy as np
import pytest

from cases import PROGRAM
from nets import Net

COUNT = 20_000

# By the Dvoretzky-Kiefer-Wolfowitz inequality, a fair sample is this close but once in a million.
CLOSE = math.sqrt(math.log(2e6) / (2 * COUNT))


def run(folder, net, outputs, *flags):
    (folder / "model.onnx").write_bytes(net.model(outputs).SerializeToString())
    subprocess.run([PROGRAM, "run", "model.onnx", "-o", "out.npz", *flags], cwd=folder, check=True)
    with np.load(folder / "out.npz") as saved:
        return [saved[name] for name in outputs]


def distance(sample, cumulative):
    chances = np.array([cumulative(value) for value in np.sort(sample.ravel())])
    return np.abs(chances - np.arange(1, COUNT + 1) / COUNT).max()


def test_each_generator_has_its_distribution(tmp_path):
    net = Net(0)
    like = net.Expand(0.3, [COUNT])
    outputs = [
        net.RandomUniform(shape=[COUNT], low=-1.0, high=3.0),
        net.RandomNormalLike(like, mean=2.0, scale=0.5),
        net.Bernoulli(like),
        net.Multinomial(np.log([[0.1, 0.6, 0.3]]) + 5, sample_size=COUNT),
        net.RandomUniformLike(like, dtype=10),
    ]
    uniform, normal, hits, classes, halves = run(tmp_path, net, outputs, "--seed", "1")
    assert distance(uniform, lambda x: (x + 1) / 4) < CLOSE
    assert distance(normal, lambda x: (1 + math.erf((x - 2) / 0.5 / math.sqrt(2))) / 2) < CLOSE
    assert hits.mean() == pytest.approx(0.3, abs=CLOSE)
    assert np.bincount(classes[0]) / COUNT == pytest.approx([0.1, 0.6, 0.3], abs=2 * CLOSE)
    assert (halves.dtype, halves.max() < 1) == (np.float16, True)
    assert abs(np.corrcoef(uniform, halves)[0, 1]) < 5 / math.sqrt(COUNT)


def test_a_seed_repeats_the_numbers_on_every_target(tmp_path):
    net = Net(0)
    outputs = [net.RandomNormal(shape=[8]), net.RandomNormal(shape=[8], seed=4.0)]
    flags = ["--seed 1", "--seed 1 --target reference", "--seed 2", "", ""]
    runs = [run(tmp_path, net, outputs, *words.split()) for words in flags]
    free, fixed = ([results[index].tobytes() for results in runs] for index in (0, 1))
    assert (free[0] == free[1], len(set(free)), len(set(fixed))) == (True, 4, 1)

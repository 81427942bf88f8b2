"""Writes a model's seeded inputs, and ONNX Runtime's outputs for them in ONNX's test layout."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from catalog import INPUTS_FILE, MODEL_FILE, Model, Sizes

Tensors = dict[str, NDArray[Any]]

# Ordinary words in the vocabulary of every text model here.
TOKEN_ID_RANGE = (1_000, 30_000)


def write_reference_data(model: Model, folder: Path) -> None:
    session = _open(folder)
    all_sizes = enumerate((model.benchmark, *model.further_tests))
    feeds = [_make_inputs(session, sizes, np.random.default_rng(seed)) for seed, sizes in all_sizes]
    np.savez(folder / INPUTS_FILE, allow_pickle=False, **feeds[0])
    write_data_sets(folder, feeds)


def write_data_sets(folder: Path, feeds: list[Tensors]) -> None:
    session = _open(folder)
    for index, feed in enumerate(feeds):
        inputs = {declared.name: feed[declared.name] for declared in session.get_inputs()}
        data_set = folder / f"test_data_set_{index}"
        data_set.mkdir()
        _write_tensors(data_set, "input", inputs)
        _write_tensors(data_set, "output", _run(session, inputs))


def _open(folder: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(folder / MODEL_FILE, providers=["CPUExecutionProvider"])


def _run(session: onnxruntime.InferenceSession, inputs: Tensors) -> Tensors:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def _make_inputs(
    session: onnxruntime.InferenceSession, sizes: Sizes, random: np.random.Generator
) -> Tensors:
    inputs = {
        declared.name: _make_input(declared.name, declared.shape, sizes, random)
        for declared in session.get_inputs()
    }
    if sizes.past:
        # The past comes from a real prefill: with a random one, the model amplifies rounding
        # until correct engines disagree by more than the tolerance.
        prompt = _make_inputs(session, Sizes(sizes.batch, tokens=sizes.past), random)
        for name, value in _run(session, prompt).items():
            if name.startswith("present."):
                inputs[name.replace("present", "past_key_values")] = value
    return inputs


def _make_input(
    name: str, declared_shape: list[Any], sizes: Sizes, random: np.random.Generator
) -> NDArray[Any]:
    token_shape = (sizes.batch, sizes.tokens)
    total = sizes.past + sizes.tokens
    match name.split(".")[0]:
        case "input" | "pixel_values":
            return random.standard_normal((sizes.batch, *declared_shape[1:]), dtype=np.float32)
        case "input_ids":
            return random.integers(*TOKEN_ID_RANGE, size=token_shape, dtype=np.int64)
        case "token_type_ids":
            return np.zeros(token_shape, dtype=np.int64)
        case "position_ids":
            return np.tile(np.arange(sizes.past, total, dtype=np.int64), (sizes.batch, 1))
        case "attention_mask":
            # The first row is full, and each later row ends in more padding.
            lengths = np.ceil(total / np.arange(1, sizes.batch + 1))
            return (np.arange(total) < lengths[:, None]).astype(np.int64)
        case "past_key_values":
            _, heads, _, head_size = declared_shape
            return np.empty((sizes.batch, heads, 0, head_size), dtype=np.float32)
        case _:
            raise ValueError(f"no rule makes up a value for input `{name}`")


def _write_tensors(data_set: Path, role: str, tensors: Tensors) -> None:
    for index, (name, array) in enumerate(tensors.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data_set / f"{role}_{index}.pb")

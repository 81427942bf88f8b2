#!/usr/bin/env python3
"""Trains the digit classifier, and writes it beside this file with samples and their outputs."""

import os
from pathlib import Path

# ONNX Runtime reads this as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

FOLDER = Path(__file__).resolve().parent
MODEL_PATH = FOLDER / "digits.onnx"
SEED = 0
CLASSES = 10
FULL_INK = 16
HELD_OUT_SHARE = 0.2
EPOCHS = 30
BATCH_SIZE = 32


def to_grey_levels(ink: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Dark ink on a white background, as the PNG files hold it."""
    return np.asarray(np.rint(255 * (1 - ink / FULL_INK)), dtype=np.uint8)


def to_model_input(grey_levels: NDArray[np.uint8]) -> NDArray[np.float32]:
    return grey_levels[:, np.newaxis].astype(np.float32) / np.float32(255)


def conv_block(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]


def train(images: NDArray[np.float32], labels: NDArray[np.int64]) -> nn.Module:
    network = nn.Sequential(
        *conv_block(1, 16), *conv_block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, CLASSES)
    )
    examples = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.from_numpy(labels))
    batches = torch.utils.data.DataLoader(examples, BATCH_SIZE, shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, EPOCHS * len(batches))
    # Smoothed labels keep the logits small enough for 16-bit fixed point.
    loss = nn.CrossEntropyLoss(label_smoothing=0.02)
    for _ in range(EPOCHS):
        for batch_images, batch_labels in batches:
            optimizer.zero_grad()
            loss(network(batch_images), batch_labels).backward()
            optimizer.step()
            schedule.step()
    return network


def export(network: nn.Module) -> None:
    torch.onnx.export(
        nn.Sequential(*network, nn.Softmax(dim=1)).eval(),
        (torch.zeros(1, 1, 8, 8),),
        MODEL_PATH,
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        # The dynamo exporter would store stack traces, with local paths, in the file.
        dynamo=False,
    )


def classify(grey_levels: NDArray[np.uint8]) -> NDArray[np.float32]:
    session = onnxruntime.InferenceSession(MODEL_PATH, providers=["CPUExecutionProvider"])
    (probabilities,) = session.run(None, {"image": to_model_input(grey_levels)})
    return np.asarray(probabilities)


def main() -> None:
    torch.manual_seed(SEED)
    # The order of floating-point sums, and so the weights, would vary with the thread count.
    torch.set_num_threads(1)

    digits = load_digits()
    train_images, held_out_images, train_labels, held_out_labels = train_test_split(
        to_grey_levels(digits.images),
        digits.target,
        test_size=HELD_OUT_SHARE,
        stratify=digits.target,
        random_state=SEED,
    )
    export(train(to_model_input(train_images), train_labels))

    correct = classify(held_out_images).argmax(axis=1) == held_out_labels
    print(f"held-out accuracy: {correct.mean():.1%} ({correct.sum()} of {correct.size})")

    samples = np.stack([held_out_images[held_out_labels == label][0] for label in range(CLASSES)])
    for label, sample in enumerate(samples):
        Image.fromarray(sample).save(FOLDER / f"{label}.png")
    np.save(FOLDER / "expected.npy", classify(samples))


if __name__ == "__main__":
    main()

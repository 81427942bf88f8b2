#!/usr/bin/env python3
"""Compares the strategies on convolutional networks over large images, in arena and in time."""

import argparse
import json
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, Literal

import timm
import torch
from torch import Tensor, nn

import engines

STRATEGIES = ("local-isolated", "local-vars", "auto")


Padding = Literal["zeros", "reflect"]


def convolutions(*channels: int, padding: Padding = "zeros") -> nn.Sequential:
    layers = [
        (nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode=padding), nn.ReLU())
        for inputs, outputs in pairwise(channels)
    ]
    return nn.Sequential(*(layer for pair in layers for layer in pair))


class UNetLevel(nn.Module):
    """A level of a U-Net, with all the coarser ones inside it."""

    def __init__(self, inputs: int, channels: int, levels: int, *, smooth: bool = False) -> None:
        """A `smooth` one pads by reflection, and enlarges bilinearly."""
        super().__init__()
        padding: Padding = "reflect" if smooth else "zeros"
        self.before = convolutions(inputs, channels, channels, padding=padding)
        self.inner = nn.Sequential(
            nn.MaxPool2d(2),
            UNetLevel(channels, 2 * channels, levels - 1, smooth=smooth)
            if levels > 1
            else convolutions(channels, 2 * channels, 2 * channels, padding=padding),
            nn.Sequential(
                nn.Conv2d(2 * channels, channels, 1), nn.Upsample(scale_factor=2, mode="bilinear")
            )
            if smooth
            else nn.ConvTranspose2d(2 * channels, channels, 2, stride=2),
        )
        self.after = convolutions(2 * channels, channels, channels, padding=padding)

    def forward(self, image: Tensor) -> Tensor:
        skipped = self.before(image)
        result: Tensor = self.after(torch.cat([skipped, self.inner(skipped)], dim=1))
        return result


def networks() -> dict[str, nn.Module]:
    torch.manual_seed(0)
    return {
        "resnet18": timm.create_model("resnet18"),
        "mobilenetv2": timm.create_model("mobilenetv2_100"),
        "denoiser": convolutions(3, 32, 32, 32, 32, 3),
        "u-net": nn.Sequential(UNetLevel(3, 16, 3), nn.Conv2d(16, 2, 1)),
        "smooth u-net": nn.Sequential(UNetLevel(3, 16, 3, smooth=True), nn.Conv2d(16, 2, 1)),
    }


def export(network: nn.Module, path: Path, channels: int = 3) -> None:
    free = {"image": {0: "batch", 2: "height", 3: "width"}}
    example = (torch.zeros(1, channels, 64, 64),)
    torch.onnx.export(
        network.eval(), example, path, input_names=["image"], dynamic_axes=free, dynamo=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="of the image (default: 1024)")
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each (default: 5)")
    parser.add_argument("--bayplan", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    program = args.bayplan or engines.build_bayplan()
    flags = ["--json", f"--threads={args.threads}", "--dim=batch=1"]
    flags += [f"--dim={axis}={args.side}" for axis in ("height", "width")]

    def call(command: str, model: Path, strategy: str, *more: str) -> dict[str, Any]:
        line = [program, command, model, "--strategy", strategy, *flags, *more]
        return dict(json.loads(subprocess.check_output(line)))

    print(f"| Model | {' | '.join(f'{name}, MiB | ms' for name in STRATEGIES)} |")
    print(f"|---|{'--:|--:|' * len(STRATEGIES)}")
    with tempfile.TemporaryDirectory() as folder:
        for name, network in networks().items():
            export(network, model := Path(folder) / f"{name}.onnx")
            times: dict[str, list[float]] = {strategy: [] for strategy in STRATEGIES}
            for strategy in STRATEGIES * args.rounds:
                times[strategy].append(call("bench", model, strategy, "--seconds=1")["median_ms"])
            cells = [
                f"{call('plan', model, strategy)['arena_bytes'] / 2**20:.1f} | {median(own):.0f}"
                for strategy, own in times.items()
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""The networks that are timed on a GPU. Their seeded weights cost the same as trained ones."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from torch import nn

TYPES = {"f32": torch.float32, "f16": torch.float16}
MODEL_FILE, WEIGHTS_FILE = "model.onnx", "weights.pt"


@dataclass(frozen=True)
class Network:
    module: nn.Module
    # The named inputs for a batch, with any floats in f32.
    example: Callable[[int], dict[str, torch.Tensor]]

    def inputs(self, batch: int) -> dict[str, torch.Tensor]:
        dtype = next(self.module.parameters()).dtype
        inputs = self.example(batch).items()
        return {name: it.to(dtype) if it.is_floating_point() else it for name, it in inputs}

    def seed_weights(self) -> None:
        # Biases begin as zeros, which would hide a kernel that leaves them out.
        for parameter in self.module.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.02 * torch.randn_like(parameter)
        # With the initial statistics, activations grow until the output would hide a wrong kernel.
        torch.optim.swa_utils.update_bn([list(self.example(8).values())], self.module)

    def export(self, path: Path) -> None:
        # The exporter freezes an axis that it sees at size 1.
        example = self.inputs(2)
        torch.onnx.export(
            self.module,
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=["output"],
            dynamic_shapes=[{0: "batch"}] * len(example),
            opset_version=20,
            dynamo=True,
            verbose=False,
        )


class EncoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.last_norm = (nn.LayerNorm(width, eps=1e-12) for _ in range(2))

    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        parts = self.query, self.key, self.value
        heads = [part(x).unflatten(-1, (-1, Encoder.HEAD_SIZE)).transpose(1, 2) for part in parts]
        attended = nn.functional.scaled_dot_product_attention(*heads, attn_mask=bias)
        x = self.first_norm(x + self.out(attended.transpose(1, 2).flatten(2)))
        return self.last_norm(x + self.narrow(nn.functional.gelu(self.widen(x))))


class Encoder(nn.Module):
    """BERT. That of transformers waits for the GPU to look at its mask, and changes by release."""

    HEAD_SIZE = 32

    def __init__(self, words: int, width: int, layers: int) -> None:
        super().__init__()
        self.words, self.types = nn.Embedding(words, width), nn.Embedding(2, width)
        self.positions = nn.Parameter(torch.randn(512, width))
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.layers = nn.ModuleList(EncoderLayer(width) for _ in range(layers))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(ids) + self.types(types) + self.positions[: ids.shape[1]])
        bias = (1.0 - mask[:, None, None, :].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, bias)
        return x


def images(side: int) -> Callable[[int], dict[str, torch.Tensor]]:
    return lambda batch: {"input": torch.randn(batch, 3, side, side)}


def resnet50(is_small: bool) -> Network:
    sizes = {"layers": (1, 1, 1, 1), "channels": (8, 8, 8, 8)} if is_small else {}
    module = timm.create_model("resnet50", zero_init_last=False, **sizes)
    return Network(module, images(64 if is_small else 224))


def minilm(is_small: bool) -> Network:
    """With the sizes of all-MiniLM-L6-v2."""
    words, width, layers, tokens = (100, 64, 1, 24) if is_small else (30_522, 384, 6, 128)

    def example(batch: int) -> dict[str, torch.Tensor]:
        ids = torch.randint(words, (batch, tokens))
        return {"ids": ids, "mask": torch.ones_like(ids), "types": torch.zeros_like(ids)}

    return Network(Encoder(words, width, layers), example)


def vit_base(is_small: bool) -> Network:
    sizes = {"img_size": 64, "embed_dim": 64, "depth": 1, "num_heads": 2} if is_small else {}
    module = timm.create_model("vit_base_patch16_224", **sizes)
    return Network(module, images(64 if is_small else 224))


NETWORKS = {"resnet50": resnet50, "minilm-128": minilm, "vit-base": vit_base}


def load(name: str, element: str, is_small: bool, folder: Path) -> Network:
    """The network that `main` has written to `folder`."""
    network = NETWORKS[name](is_small)
    network.module.eval().to(TYPES[element]).load_state_dict(torch.load(folder / WEIGHTS_FILE))
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("element", choices=TYPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="few and narrow layers")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network = NETWORKS[arguments.name](arguments.small)
    network.seed_weights()
    network.module.eval().to(TYPES[arguments.element])
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.save(network.module.state_dict(), arguments.folder / WEIGHTS_FILE)
    network.export(arguments.folder / MODEL_FILE)


if __name__ == "__main__":
    main()

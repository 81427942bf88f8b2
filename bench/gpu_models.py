"""The models that are timed on a GPU, with seeded weights, which cost the same as trained ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from transformers import BertConfig, BertModel

TOKENS = 128


@dataclass(frozen=True)
class Network:
    module: torch.nn.Module
    # The named inputs for a batch.
    inputs: Callable[[int], dict[str, torch.Tensor]]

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


class Encoder(torch.nn.Module):
    """all-MiniLM-L6-v2's architecture, with plain tensors in and out."""

    def __init__(self) -> None:
        super().__init__()
        sizes = BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.model = BertModel(sizes, add_pooling_layer=False)
        # Biases begin as zeros, which would hide a kernel that leaves them out.
        for parameter in self.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        # The whole model would wait for the GPU to see if the mask is all ones.
        added = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        embedded = self.model.embeddings(input_ids=ids, token_type_ids=types)
        return self.model.encoder(embedded, attention_mask=added).last_hidden_state


def resnet50() -> Network:
    module = timm.create_model("resnet50", zero_init_last=False)
    # With the initial statistics, activations grow until the output would hide a wrong kernel.
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], module)
    return Network(module.eval(), lambda batch: {"input": torch.randn(batch, 3, 224, 224)})


def minilm() -> Network:
    def inputs(batch: int) -> dict[str, torch.Tensor]:
        ids = torch.randint(30_000, (batch, TOKENS))
        return {"ids": ids, "mask": torch.ones_like(ids), "types": torch.zeros_like(ids)}

    return Network(Encoder().eval(), inputs)


NETWORKS = {"resnet50": resnet50, "minilm-128": minilm}

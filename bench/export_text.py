"""Fetches the text encoders, and exports the decoders with their key-value caches."""

import shutil
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, DynamicCache

MINILM_REPO = "Xenova/all-MiniLM-L6-v2"
TOKEN_AXES = {0: "batch", 1: "sequence"}
MASK_AXES = {0: "batch", 1: "total_sequence"}
PAST_AXES = {0: "batch", 2: "past_sequence"}
PRESENT_AXES = {0: "batch", 2: "total_sequence"}
TOKEN_INPUTS = {"input_ids": TOKEN_AXES, "attention_mask": MASK_AXES, "position_ids": TOKEN_AXES}


def minilm(path: Path) -> None:
    shutil.copyfile(hf_hub_download(MINILM_REPO, "onnx/model.onnx"), path)


def minilm_int8(path: Path) -> None:
    shutil.copyfile(hf_hub_download(MINILM_REPO, "onnx/model_quantized.onnx"), path)


def distilgpt2(path: Path) -> None:
    decoder = Decoder("distilbert/distilgpt2").eval()
    inputs = TOKEN_INPUTS | dict.fromkeys(decoder.cache_names("past_key_values"), PAST_AXES)
    outputs = {"logits": TOKEN_AXES} | dict.fromkeys(decoder.cache_names("present"), PRESENT_AXES)
    torch.onnx.export(
        decoder,
        decoder.example_inputs(),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes=inputs | outputs,
        opset_version=17,
        dynamo=False,
    )


def smollm2(path: Path) -> None:
    decoder = Decoder("HuggingFaceTB/SmolLM2-135M-Instruct").eval()
    past_names = decoder.cache_names("past_key_values")
    torch.onnx.export(
        decoder,
        decoder.example_inputs(),
        path,
        input_names=[*TOKEN_INPUTS, *past_names],
        output_names=["logits", *decoder.cache_names("present")],
        dynamic_shapes=(*TOKEN_INPUTS.values(), [PAST_AXES] * len(past_names)),
        opset_version=20,
        dynamo=True,
        external_data=True,
        verbose=False,
    )


class Decoder(torch.nn.Module):
    """A causal language model whose cache goes in and comes out as plain tensors."""

    def __init__(self, repo: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        position_ids: torch.Tensor,
        past: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(past[0::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        logits = self.model(
            input_ids=input_ids,
            attention_mask=_causal_mask(attention_mask, input_ids.shape[1]),
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    def cache_names(self, prefix: str) -> list[str]:
        layers = range(self.model.config.num_hidden_layers)
        return [f"{prefix}.{layer}.{part}" for layer in layers for part in ("key", "value")]

    def example_inputs(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, list[torch.Tensor]]:
        # Distinct sizes above 1, so that the exporter neither freezes an axis nor merges two.
        batch, tokens, past = 2, 5, 7
        config = self.model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        past_shape = (batch, heads, past, config.hidden_size // config.num_attention_heads)
        return (
            torch.zeros(batch, tokens, dtype=torch.int64),
            torch.ones(batch, past + tokens, dtype=torch.int64),
            torch.arange(past, past + tokens).repeat(batch, 1),
            [torch.zeros(past_shape) for _ in range(2 * config.num_hidden_layers)],
        )


def _causal_mask(attention_mask: torch.Tensor, tokens: int) -> torch.Tensor:
    """The additive [batch, 1, tokens, total] mask. TorchScript cannot trace transformers' own."""
    total = attention_mask.shape[1]
    keys = torch.arange(total)
    queries = torch.arange(tokens) + (total - tokens)
    visible = (keys[None, :] <= queries[:, None]) & (attention_mask[:, None, None, :] != 0)
    return torch.where(visible, 0.0, torch.finfo(torch.float32).min)

"""Exports the image classifiers, each with a free batch axis."""

from pathlib import Path

import timm
import torch
from transformers import ViTForImageClassification

IMAGE_SHAPE = (3, 224, 224)


def resnet18(path: Path) -> None:
    _export_with_torchscript(timm.create_model("resnet18.a1_in1k", pretrained=True), path)


def resnet50(path: Path) -> None:
    _export_with_dynamo(timm.create_model("resnet50.a1_in1k", pretrained=True), path, "input")


def mobilenetv2(path: Path) -> None:
    """Uses seeded random weights, which cost the same to run as trained ones."""
    torch.manual_seed(0)
    model = timm.create_model("mobilenetv2_100", pretrained=False)
    # With the initial batch-norm statistics, activations fade to nothing within a few blocks,
    # and the output would not show a wrong kernel.
    torch.optim.swa_utils.update_bn([torch.randn(16, *IMAGE_SHAPE) for _ in range(2)], model)
    _export_with_torchscript(model, path)


def vit_base(path: Path) -> None:
    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    _export_with_dynamo(model, path, "pixel_values")


def _export_with_torchscript(model: torch.nn.Module, path: Path) -> None:
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, *IMAGE_SHAPE),),
        path,
        input_names=["input"],
        output_names=["logits"],
        dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def _export_with_dynamo(model: torch.nn.Module, path: Path, input_name: str) -> None:
    torch.onnx.export(
        model.eval(),
        # This exporter freezes an axis that it sees at size 1.
        (torch.zeros(2, *IMAGE_SHAPE),),
        path,
        input_names=[input_name],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=20,
        dynamo=True,
        external_data=True,
        verbose=False,
    )
